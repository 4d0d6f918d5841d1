"""Operators with no kernel of their own, spelled in those that have one."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from whynx.rewrites.arithmetic import operand, operands
from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.typed import TypedGraph, is_plain
from whynx.shapes import FLOAT32, INT64

_WIDEST_RESPONSE = 16  # channels, each an operand of one loop
_COMPUTED_IN_FLOAT32 = (
    "Einsum",
    "GRU",
    "GridSample",
    "GroupNormalization",
    "LRN",
    "LSTM",
    "LpNormalization",
    "RNN",
    "ReduceLogSumExp",
    "Resize",
)


@rule(Stage.CANONICAL, *_COMPUTED_IN_FLOAT32)
def widen(graph: TypedGraph, node: ir.Node) -> list[ir.Value] | None:
    """16-bit floats are rounded once, at the end."""
    narrow = graph.info(node.outputs[0]).element_type
    if narrow is None or narrow.name not in ("float16", "bfloat16"):
        return None
    inputs = [
        graph.add("Cast", value, to=ir.DataType.FLOAT)
        if value is not None and graph.info(value).element_type == narrow
        else value
        for value in node.inputs
    ]
    to = ir.DataType.from_numpy(narrow)
    return [graph.add("Cast", value, to=to) for value in graph.add_like(node, inputs).outputs]


@rule(Stage.CANONICAL, "OneHot")
def one_hot_by_comparison(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    one_hot, result, (indices, _, values) = graph.operator(node), graph.info(node.outputs[0]), node.inputs
    if not is_plain(result) or not isinstance(count := result.shape[one_hot.axis], int):
        return None
    axis = one_hot.axis % result.ndim
    chosen = graph.add("Unsqueeze", graph.add("Cast", indices, to=ir.DataType.INT64), _ints(graph, axis))
    if one_hot.version >= 11:
        from_end = graph.add("Add", chosen, _ints(graph, count))
        chosen = graph.add("Where", graph.add("Less", chosen, _ints(graph, 0)), from_end, chosen)
    bounds = (graph.new_weight(each, INT64) for each in (0, count, 1))
    along_axis = _ints(graph, -1, *[1] * (result.ndim - 1 - axis))
    classes = graph.add("Reshape", graph.add("Range", *bounds), along_axis)
    off, on = graph.add_node(
        "Split", [graph.add("Reshape", values, _ints(graph, 2))], 2, num_outputs=2
    ).outputs
    return graph.add("Where", graph.add("Equal", chosen, classes), on, off)


@rule(Stage.CANONICAL, "ReduceLogSumExp")
def split_log_sum_exp(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    reduction, x = graph.operator(node), operand(node)
    reduced = reduction.reduced_axes(*graph.operands(node))
    if graph.info(x).dtype != FLOAT32 or not reduced:
        return None
    axes = _ints(graph, *reduced)
    peak = graph.add("ReduceMax", x, axes)
    is_finite = graph.add("Less", graph.add("Abs", peak), graph.new_weight(np.inf, FLOAT32))
    shift = graph.add("Where", is_finite, peak, graph.new_weight(0, FLOAT32))
    total = graph.add("ReduceLogSum", graph.add("Exp", graph.add("Sub", x, shift)), axes)
    result = graph.add("Add", total, shift)
    return result if reduction.keepdims else graph.add("Squeeze", result, axes)


@rule(Stage.CANONICAL, "LpNormalization")
def split_lp_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    settings, x, zero = graph.operator(node), operand(node), graph.new_weight(0, FLOAT32)
    if graph.info(x).dtype != FLOAT32:
        return None
    norm = graph.add(f"ReduceL{settings.p}", x, _ints(graph, settings.axis))
    return graph.add("Where", graph.add("Equal", norm, zero), zero, graph.add("Div", x, norm))


@rule(Stage.CANONICAL, "GroupNormalization")
def split_group_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """Only the channels' axis is split, which is a view in any layout."""
    norm, (x, *factors) = graph.operator(node), operands(node, 3)
    _, channels, *spatial = graph.shape(x)
    if graph.info(x).dtype != FLOAT32 or not isinstance(channels, int) or not channels:
        return None

    def with_channels(*sizes: int) -> ir.Value:
        parts = graph.add("Shape", x, end=1), _ints(graph, *sizes), graph.add("Shape", x, start=2)
        return graph.add("Concat", *parts, axis=0)

    grouped = graph.add(
        "Reshape", x, with_channels(norm.num_groups, channels // norm.num_groups), allowzero=1
    )
    axes, each_group = _ints(graph, *range(2, 3 + len(spatial))), [norm.num_groups, -1, *[1] * len(spatial)]
    scale, bias = (graph.add("Reshape", value, _ints(graph, *each_group)) for value in factors)
    centred = graph.add("Sub", grouped, graph.add("ReduceMean", grouped, axes))
    variance = graph.add("ReduceMean", graph.add("Mul", centred, centred), axes)
    deviation = graph.add("Sqrt", graph.add("Add", variance, graph.new_weight(norm.epsilon, FLOAT32)))
    result = graph.add("Add", graph.add("Mul", centred, graph.add("Div", scale, deviation)), bias)
    return graph.add("Reshape", result, with_channels(channels), allowzero=1)


@rule(Stage.CANONICAL, "LRN")
def split_response_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    norm, x = graph.operator(node), operand(node)
    channels = graph.shape(x)[1]
    if graph.info(x).dtype != FLOAT32 or not isinstance(channels, int) or norm.size > _WIDEST_RESPONSE:
        return None
    widths, axis = _ints(graph, (norm.size - 1) // 2, norm.size // 2), _ints(graph, 1)
    squares = graph.add("Pad", graph.add("Mul", x, x), widths, None, axis)
    shifted = (
        graph.add("Slice", squares, _ints(graph, first), _ints(graph, first + channels), axis)
        for first in range(norm.size)
    )
    bias, factor, power = (
        graph.new_weight(each, FLOAT32) for each in (norm.bias, norm.alpha / norm.size, norm.beta)
    )
    base = graph.add("Add", bias, graph.add("Mul", factor, graph.add("Sum", *shifted)))
    if norm.beta != 0.75:
        return graph.add("Div", x, graph.add("Pow", base, power))
    root = graph.add("Sqrt", base)  # the usual power needs no call of pow for each element
    return graph.add("Div", x, graph.add("Mul", root, graph.add("Sqrt", root)))


def _ints(graph: TypedGraph, *numbers: int) -> ir.Value:
    return graph.new_weight(numbers, INT64)
