"""Operators with no kernel of their own, spelled in those that have one."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from whynx.rewrites.arithmetic import operand, operands
from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.spelling import as_type, ints, real
from whynx.rewrites.typed import TypedGraph, is_plain
from whynx.shapes import FLOAT32, INT64


@rule(Stage.CANONICAL, "OneHot")
def one_hot_by_comparison(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    one_hot, result, (indices, _, values) = (
        graph.operator(node),
        graph.info(node.outputs[0]),
        operands(node, 3),
    )
    if not is_plain(result) or not isinstance(count := result.shape[one_hot.axis], int):
        return None
    axis = one_hot.axis % result.ndim
    chosen = graph.add("Unsqueeze", as_type(graph, indices, INT64), ints(graph, axis))
    if one_hot.version >= 11:
        from_end = graph.add("Add", chosen, ints(graph, count))
        chosen = graph.add("Where", graph.add("Less", chosen, ints(graph, 0)), from_end, chosen)
    bounds = (graph.new_weight(each, INT64) for each in (0, count, 1))
    along_axis = ints(graph, -1, *[1] * (result.ndim - 1 - axis))
    classes = graph.add("Reshape", graph.add("Range", *bounds), along_axis)
    pair = graph.add("Reshape", values, ints(graph, 2))
    off, on = graph.add_node("Split", [pair], 2, num_outputs=2).outputs
    return graph.add("Where", graph.add("Equal", chosen, classes), on, off)


@rule(Stage.CANONICAL, "ReduceLogSumExp")
def split_log_sum_exp(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    reduction, x = graph.operator(node), operand(node)
    reduced = reduction.reduced_axes(*graph.operands(node))
    if graph.info(x).dtype != FLOAT32 or not reduced:
        return None
    axes = ints(graph, *reduced)
    peak = graph.add("ReduceMax", x, axes)
    is_finite = graph.add("Less", graph.add("Abs", peak), real(graph, np.inf))
    shift = graph.add("Where", is_finite, peak, real(graph, 0))
    total = graph.add("ReduceLogSum", graph.add("Exp", graph.add("Sub", x, shift)), axes)
    result = graph.add("Add", total, shift)
    return result if reduction.keepdims else graph.add("Squeeze", result, axes)


@rule(Stage.CANONICAL, "LpNormalization")
def split_lp_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    settings, x, zero = graph.operator(node), operand(node), real(graph, 0)
    if graph.info(x).dtype != FLOAT32:
        return None
    norm = graph.add(f"ReduceL{settings.p}", x, ints(graph, settings.axis))
    return graph.add("Where", graph.add("Equal", norm, zero), zero, graph.add("Div", x, norm))
