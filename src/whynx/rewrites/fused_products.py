"""onnxruntime's fused matrix products as the standard operators, which our own fusions then find."""

from __future__ import annotations

import onnx_ir as ir

from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.typed import TypedGraph
from whynx.shapes import FLOAT32

_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


@rule(Stage.CANONICAL, "com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def split_fused_matmul(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    if graph.info(node.outputs[0]).dtype != FLOAT32:
        return None
    fused, operands = graph.operator(node), list(filter(None, node.inputs))
    a, b = (
        value if order == sorted(order) else graph.add("Transpose", value, perm=tuple(order))
        for value, order in zip(operands, fused.orders(*map(graph.info, operands)))
    )
    product = graph.add("MatMul", a, b)
    return product if fused.alpha == 1 else graph.add("Mul", product, graph.new_weight(fused.alpha, FLOAT32))


@rule(Stage.CANONICAL, "com.microsoft.FusedGemm")
def split_fused_gemm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    fused = graph.operator(node)
    if graph.info(node.outputs[0]).dtype != FLOAT32 or fused.activation not in _PARAMETERS:
        return None
    settings = {name: getattr(fused, name) for name in ("alpha", "beta", "transA", "transB")}
    given = {name: getattr(fused, f"activation_{name}") for name in _PARAMETERS[fused.activation]}
    parameters = {name: value for name, value in given.items() if value is not None}
    return graph.add(fused.activation, graph.add("Gemm", *node.inputs, **settings), **parameters)
