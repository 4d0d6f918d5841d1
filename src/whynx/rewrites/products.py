"""One spelling for matrix products: a float32 MatMul, with the rest left to elementwise operators."""

from __future__ import annotations

import onnx_ir as ir

from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.typed import TypedGraph
from whynx.shapes import FLOAT32, onnx_type


@rule(Stage.CANONICAL, "MatMul", "Gemm")
def widen_product(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """A product of 16-bit floats is summed in float32 and rounded once."""
    dtype = graph.info(node.outputs[0]).dtype
    if dtype.name not in ("float16", "bfloat16"):
        return None
    wide = [value and graph.add("Cast", value, to=ir.DataType.FLOAT) for value in node.inputs]
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    return graph.add("Cast", graph.add(node.op_type, *wide, **attributes), to=onnx_type(dtype))


@rule(Stage.CANONICAL, "Gemm")
def split_gemm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    if graph.info(node.outputs[0]).dtype != FLOAT32:
        return None
    gemm, (a, b, c) = graph.operator(node), (*node.inputs, None)[:3]

    def scaled(value: ir.Value, factor: float) -> ir.Value:
        return value if factor == 1 else graph.add("Mul", value, graph.new_weight(factor, FLOAT32))

    def transposed(value: ir.Value | None) -> ir.Value:
        assert value is not None
        rank = graph.info(value).ndim
        return (
            value if rank < 2 else graph.add("Transpose", value, perm=[*range(rank - 2), rank - 1, rank - 2])
        )

    a, b = (transposed(x) if flipped else x for x, flipped in ((a, gemm.transA), (b, gemm.transB)))
    result = scaled(graph.add("MatMul", a, b), gemm.alpha)
    return result if c is None or gemm.beta == 0 else graph.add("Add", result, scaled(c, gemm.beta))
