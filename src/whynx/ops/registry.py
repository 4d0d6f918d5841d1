"""Finds the definition of a node's operator."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import TypeVar

import onnx
import onnx_ir as ir

import whynx.ops
from whynx.diagnostics.faults import UnknownOperator
from whynx.ops.base import Operator
from whynx.ops.signatures import attribute_value, signature_of

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"
PRIVATE = "ai.whynx"  # the operators that rewrites make

NEWEST_OPSETS = {"": onnx.defs.onnx_opset_version(), ML: onnx.defs.onnx_ml_opset_version()}

Definition = TypeVar("Definition", bound=type[Operator])
_definitions: dict[tuple[str, str], dict[int, type[Operator]]] = {}


def operator(op_type: str, *, since: int = 1, domain: str = "") -> Callable[[Definition], Definition]:
    """Register a definition. It holds from opset `since` until the next one of that name."""

    def register(definition: Definition) -> Definition:
        _definitions.setdefault((domain, op_type), {})[since] = definition
        return definition

    return register


@cache
def definitions() -> Mapping[tuple[str, str], Mapping[int, type[Operator]]]:
    """Every definition, by domain and name, then by its first opset."""
    for module in pkgutil.walk_packages(whynx.ops.__path__, "whynx.ops."):
        importlib.import_module(module.name)
    return _definitions


def definition_of(domain: str, op_type: str, opset: int | None) -> type[Operator] | None:
    if opset is None or opset > NEWEST_OPSETS.get(domain, opset):
        return None
    versions = definitions().get((domain, op_type), {})
    return versions.get(max((since for since in versions if since <= opset), default=-1))


def instantiate(node: ir.Node, opset: int | None, attributes: Iterable[ir.Attr] | None = None) -> Operator:
    """The operator of `node`. `attributes` replace its own where those refer to a function's."""
    definition = definition_of(node.domain, node.op_type, opset)
    if definition is None or opset is None:
        raise UnknownOperator(node.domain, node.op_type, opset)
    values = {
        item.name: item.value if item.name in definition.unconverted else attribute_value(item)
        for item in (node.attributes.values() if attributes is None else attributes)
    }
    return definition(signature_of(node.domain, node.op_type, opset), values, len(node.outputs))
