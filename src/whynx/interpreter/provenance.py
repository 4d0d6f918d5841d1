"""Which of the user's nodes a rewritten node stands for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import onnx_ir as ir

Source: TypeAlias = tuple[ir.Node, ...]  # the function calls that lead to a node, then the node


def sources_of(node: ir.Node) -> tuple[Source, ...]:
    sources: tuple[Source, ...] = node.meta.get("sources") or ((node,),)
    return sources


def set_sources(node: ir.Node, sources: Iterable[Source]) -> None:
    node.meta["sources"] = tuple(dict.fromkeys(sources))
