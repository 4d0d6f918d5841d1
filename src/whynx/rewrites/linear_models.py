"""The linear models and scalers of ai.onnx.ml as ordinary operators, for float32 rows."""

from __future__ import annotations

import onnx_ir as ir

from whynx.ops.ml.attributes import table
from whynx.rewrites.arithmetic import operand
from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.spelling import ints, real
from whynx.rewrites.trees import TRANSFORMS, labelled, transformed
from whynx.rewrites.typed import TypedGraph
from whynx.shapes import FLOAT32


def _takes_rows(graph: TypedGraph, node: ir.Node) -> bool:
    x = graph.info(operand(node))
    return x.dtype == FLOAT32 and x.ndim == 2


def _scores(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    model = graph.operator(node)
    if not _takes_rows(graph, node) or model.post_transform not in TRANSFORMS:
        return None
    product = graph.add("MatMul", operand(node), graph.new_weight(model.weights.T, FLOAT32))
    return graph.add("Add", product, graph.new_weight(model.offsets))


@rule(Stage.CANONICAL, "ai.onnx.ml.LinearRegressor")
def split_linear_regressor(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    scores = _scores(graph, node)
    return scores and transformed(graph, scores, graph.operator(node).post_transform)


@rule(Stage.CANONICAL, "ai.onnx.ml.LinearClassifier")
def split_linear_classifier(graph: TypedGraph, node: ir.Node) -> list[ir.Value] | None:
    """Holds where each class has coefficients of its own."""
    model, scores = graph.operator(node), _scores(graph, node)
    if scores is None or len(model.weights) != len(model.labels):
        return None
    winners = graph.add("ArgMax", scores, axis=1, keepdims=0)
    return [labelled(graph, winners, model.labels), transformed(graph, scores, model.post_transform)]


@rule(Stage.CANONICAL, "ai.onnx.ml.Scaler")
def split_scaler(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    if not _takes_rows(graph, node):
        return None
    offset, scale = (
        graph.new_weight(table(graph.operator(node), name), FLOAT32) for name in ("offset", "scale")
    )
    return graph.add("Mul", graph.add("Sub", operand(node), offset), scale)


@rule(Stage.CANONICAL, "ai.onnx.ml.Normalizer")
def split_normalizer(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    if not _takes_rows(graph, node):
        return None
    reduction = {"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[graph.operator(node).norm]
    norm = graph.add(reduction, operand(node), ints(graph, 1))
    zero, one = (real(graph, number) for number in (0, 1))
    return graph.add("Div", operand(node), graph.add("Where", graph.add("Equal", norm, zero), one, norm))
