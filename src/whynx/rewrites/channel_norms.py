"""Norms over or along channels, as reductions and elementwise operators, which keep any layout."""

from __future__ import annotations

import onnx_ir as ir

from whynx.rewrites.arithmetic import operand, operands
from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.spelling import as_type, ints, real, times
from whynx.rewrites.typed import TypedGraph
from whynx.shapes import FLOAT32

_WIDEST_RESPONSE = 16  # channels, each an operand of one loop


def _fits_float32(graph: TypedGraph, node: ir.Node) -> bool:
    return all(info.dtype.itemsize <= FLOAT32.itemsize for info in graph.operands(node) if info is not None)


def _parameters(graph: TypedGraph, node: ir.Node, rank: int) -> list[ir.Value]:
    """The operands after the first, in float32 and shaped to broadcast along axis 1."""
    axes = ints(graph, *range(1, rank - 1))
    wide = [as_type(graph, value) for value in filter(None, node.inputs[1:])]
    return [graph.add("Unsqueeze", value, axes) for value in wide] if rank > 2 else wide


def _rescaled(
    graph: TypedGraph, centred: ir.Value, variance: ir.Value, scale: ir.Value, bias: ir.Value, epsilon: float
) -> ir.Value:
    deviation = graph.add("Sqrt", graph.add("Add", variance, real(graph, epsilon)))
    return graph.add("Add", graph.add("Mul", centred, graph.add("Div", scale, deviation)), bias)


def _standardised(
    graph: TypedGraph, x: ir.Value, scale: ir.Value, bias: ir.Value, epsilon: float
) -> ir.Value:
    """Over the axes after the first two."""
    axes = ints(graph, *range(2, graph.info(x).ndim))
    centred = graph.add("Sub", x, graph.add("ReduceMean", x, axes))
    variance = graph.add("ReduceMean", graph.add("Mul", centred, centred), axes)
    return _rescaled(graph, centred, variance, scale, bias, epsilon)


@rule(Stage.CANONICAL, "BatchNormalization")
def split_batch_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """It then joins the epilogue of the kernel before it."""
    norm, result = graph.operator(node), graph.info(node.outputs[0])
    if norm.is_training or not norm.spatial or result.ndim < 2 or not _fits_float32(graph, node):
        return None
    scale, bias, mean, variance = _parameters(graph, node, result.ndim)
    centred = graph.add("Sub", as_type(graph, operand(node)), mean)
    return as_type(graph, _rescaled(graph, centred, variance, scale, bias, norm.epsilon), result.dtype)


@rule(Stage.CANONICAL, "InstanceNormalization")
def split_instance_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    norm, result = graph.operator(node), graph.info(node.outputs[0])
    if result.ndim < 3 or not _fits_float32(graph, node):
        return None
    x, (scale, bias) = as_type(graph, operand(node)), _parameters(graph, node, result.ndim)
    return as_type(graph, _standardised(graph, x, scale, bias, norm.epsilon), result.dtype)


@rule(Stage.CANONICAL, "GroupNormalization")
def split_group_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """Only the channels' axis is split, which is a view in any layout."""
    norm, (x, *parameters) = graph.operator(node), operands(node, 3)
    _, channels, *spatial = graph.shape(x)
    if graph.info(x).dtype != FLOAT32 or not isinstance(channels, int) or not channels:
        return None

    def with_channels(value: ir.Value, *sizes: int) -> ir.Value:
        parts = graph.add("Shape", x, end=1), ints(graph, *sizes), graph.add("Shape", x, start=2)
        return graph.add("Reshape", value, graph.add("Concat", *parts, axis=0), allowzero=1)

    grouped = with_channels(x, norm.num_groups, channels // norm.num_groups)
    by_group = ints(graph, norm.num_groups, -1, *[1] * len(spatial))
    scale, bias = (graph.add("Reshape", value, by_group) for value in parameters)
    return with_channels(_standardised(graph, grouped, scale, bias, norm.epsilon), channels)


@rule(Stage.CANONICAL, "LRN")
def split_response_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    norm, x = graph.operator(node), operand(node)
    channels = graph.shape(x)[1]
    if graph.info(x).dtype != FLOAT32 or not isinstance(channels, int) or norm.size > _WIDEST_RESPONSE:
        return None
    widths, axis = ints(graph, (norm.size - 1) // 2, norm.size // 2), ints(graph, 1)
    squares = graph.add("Pad", graph.add("Mul", x, x), widths, None, axis)
    shifted = (
        graph.add("Slice", squares, ints(graph, first), ints(graph, first + channels), axis)
        for first in range(norm.size)
    )
    energy = times(graph, graph.add("Sum", *shifted), norm.alpha / norm.size)
    base = graph.add("Add", real(graph, norm.bias), energy)
    if norm.beta != 0.75:
        return graph.add("Div", x, graph.add("Pow", base, real(graph, norm.beta)))
    root = graph.add("Sqrt", base)  # the usual power needs no call of pow for each element
    return graph.add("Div", x, graph.add("Mul", root, graph.add("Sqrt", root)))
