"""Norms with a scale for each channel, as reductions and elementwise operators, which keep any layout."""

from __future__ import annotations

import onnx_ir as ir

from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.typed import TypedGraph
from whynx.shapes import FLOAT32, INT64, onnx_type


def _fits_float32(graph: TypedGraph, node: ir.Node) -> bool:
    return all(info.dtype.itemsize <= FLOAT32.itemsize for info in graph.operands(node) if info is not None)


def _widened(graph: TypedGraph, value: ir.Value | None) -> ir.Value:
    assert value is not None
    return value if graph.info(value).dtype == FLOAT32 else graph.add("Cast", value, to=ir.DataType.FLOAT)


def _narrowed(graph: TypedGraph, result: ir.Value, node: ir.Node) -> ir.Value:
    dtype = graph.info(node.outputs[0]).dtype
    return result if dtype == FLOAT32 else graph.add("Cast", result, to=onnx_type(dtype))


def _parameters(graph: TypedGraph, node: ir.Node, rank: int) -> list[ir.Value]:
    """The operands after the first, shaped to broadcast along axis 1."""
    axes = graph.new_weight(range(1, rank - 1), INT64)
    wide = [_widened(graph, value) for value in node.inputs[1:]]
    return [graph.add("Unsqueeze", value, axes) for value in wide] if rank > 2 else wide


def _factor(graph: TypedGraph, scale: ir.Value, variance: ir.Value, epsilon: float) -> ir.Value:
    deviation = graph.add("Sqrt", graph.add("Add", variance, graph.new_weight(epsilon, FLOAT32)))
    return graph.add("Div", scale, deviation)


@rule(Stage.CANONICAL, "BatchNormalization")
def split_batch_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """It then joins the epilogue of the kernel before it."""
    norm, rank = graph.operator(node), len(graph.shape(node.outputs[0]))
    if norm.is_training or not norm.spatial or rank < 2 or not _fits_float32(graph, node):
        return None
    scale, bias, centre, variance = _parameters(graph, node, rank)
    centred = graph.add("Sub", _widened(graph, node.inputs[0]), centre)
    scaled = graph.add("Mul", centred, _factor(graph, scale, variance, norm.epsilon))
    return _narrowed(graph, graph.add("Add", scaled, bias), node)


@rule(Stage.CANONICAL, "InstanceNormalization")
def split_instance_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    rank = len(graph.shape(node.outputs[0]))
    if rank < 3 or not _fits_float32(graph, node):
        return None
    x, axes = _widened(graph, node.inputs[0]), graph.new_weight(range(2, rank), INT64)
    scale, bias = _parameters(graph, node, rank)
    centred = graph.add("Sub", x, graph.add("ReduceMean", x, axes))
    variance = graph.add("ReduceMean", graph.add("Mul", centred, centred), axes)
    scaled = graph.add("Mul", centred, _factor(graph, scale, variance, graph.operator(node).epsilon))
    return _narrowed(graph, graph.add("Add", scaled, bias), node)
