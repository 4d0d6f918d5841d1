"""Computes once what a graph computes several times."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from whynx.rewrites.typed import TypedGraph, is_a

_SIMPLE = frozenset(
    ir.AttributeType[name] for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS")
)


def merge_duplicates(root: TypedGraph) -> None:
    seen: dict[Hashable, ir.Node] = {}
    for graph, node in root.nodes():
        if node in graph.pinned or is_a(node, "ai.whynx.Output") or graph.operator(node).is_random:
            continue
        if all(attribute.type in _SIMPLE for attribute in node.attributes.values()):
            attributes = repr([(name, attribute.value) for name, attribute in node.attributes.items()])
            operands = tuple(
                value and (graph.scope.info(value).content_key() or value) for value in node.inputs
            )
            key = (graph, node.domain, node.op_type, node.version, len(node.outputs), attributes, operands)
            first = seen.setdefault(key, node)
            if first is not node and first.graph is not None:
                graph.added = []
                graph.replace(node, first.outputs)
