"""Merges the products that project one tensor into heads, such as Q, K and V, into one wider product."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from whynx.interpreter.provenance import set_sources
from whynx.rewrites.arithmetic import either_order, operand
from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.typed import TypedGraph, is_a
from whynx.shapes import FLOAT32, Array

_MOST_USERS = 16  # each of them looks at all the others


class _Projection(NamedTuple):
    product: ir.Node
    last: ir.Node  # the product, or the Add of its bias
    bias: Array


@rule(Stage.MERGE, "MatMul")
def merge_projections(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """Applies where the results are only reshaped, so that none loses its epilogue."""
    x, own = operand(node), _projection(graph, node)
    if own is None or len(x.consumers()) > _MOST_USERS:
        return None
    others = (user for user in x.consumers() if user is not node and user.graph is graph.graph)
    siblings = [own, *filter(None, (_projection(graph, user) for user in others))]
    if len(siblings) == 1:
        return None
    merged = graph.add("ai.whynx.Projections", x, *(operand(each.product, 1) for each in siblings))
    nodes = [part for each in siblings for part in (each.product, each.last)]
    set_sources(graph.added[-1], [source for part in nodes for source in part.meta.get("sources", ())])
    if any(each.last is not each.product for each in siblings):
        merged = graph.add("Add", merged, graph.new_weight(np.concatenate([each.bias for each in siblings])))
    widths = graph.new_weight([each.bias.size for each in siblings], np.int64)
    parts = graph.add_node("Split", (merged, widths), len(siblings), axis=-1).outputs
    for each, part in zip(siblings, parts):
        each.last.outputs[0].replace_all_uses_with(part)
    for unused in reversed(dict.fromkeys(nodes)):
        if unused is not node:
            graph.remove(unused)
    return parts[0]


def _projection(graph: TypedGraph, node: ir.Node) -> _Projection | None:
    if not is_a(node, "MatMul") or node in graph.pinned or graph.weight(node.inputs[1]) is None:
        return None
    weights = graph.info(operand(node, 1))
    if weights.ndim != 2 or weights.dtype != FLOAT32:
        return None
    found = _Projection(
        node, node, np.full(int(weights.shape[1]), -0.0, FLOAT32)
    )  # adding -0 changes nothing
    add = graph.consumer(node.outputs[0], "Add")
    for _, term in either_order(add) if add and add not in graph.pinned else ():
        if add and graph.shape(term) == weights.shape[1:] and (bias := graph.constant(term)) is not None:
            found = _Projection(node, add, bias)
    return found if graph.consumer(found.last.outputs[0], "Reshape") else None
