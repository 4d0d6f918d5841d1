"""What an expansion is given, and how it is found."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import onnx_ir as ir

from whynx.interpreter import Scope
from whynx.ops.operands import filled
from whynx.ops.registry import MICROSOFT
from whynx.ops.signatures import attribute_value
from whynx.rewrites.repairs.editing import Editor
from whynx.shapes import DType, Info


class Site(NamedTuple):
    """`operator` is the node's definition, which holds its attributes with their defaults."""

    scope: Scope
    node: ir.Node
    operator: Any

    def operands(self, count: int) -> list[Any]:
        return filled(self.node.inputs, count)

    def info(self, index: int) -> Info:
        return self.scope.info(self.operands(index + 1)[index])

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        return self.scope.info(self.node.outputs[0]).dtype

    def attributes(self, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """Those that the node has, less any whose name starts with one of `without`."""
        given = self.node.attributes.items()
        return {name: attribute_value(item) for name, item in given if not name.startswith(without)}


Expansion = TypeVar("Expansion", bound=Callable[[Editor, Site], Any])
EXPANSIONS: dict[tuple[str, str], Callable[[Editor, Site], Any]] = {}


def expands(*op_types: str, domain: str = MICROSOFT) -> Callable[[Expansion], Expansion]:
    """An expansion gives a new value for the node's result, or a list of them."""

    def register(expansion: Expansion) -> Expansion:
        EXPANSIONS.update({(domain, op_type): expansion for op_type in op_types})
        return expansion

    return register
