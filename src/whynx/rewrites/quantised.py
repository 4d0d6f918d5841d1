"""One spelling for quantised arithmetic: MatMulInteger or MatMulNBits, and elementwise operators around them.

Each rule keeps the order in which its operator rounds.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from whynx.rewrites.arithmetic import either_order, operand, operands
from whynx.rewrites.packaged_attention import attend_to_projection
from whynx.rewrites.packaged_layers import embedding, plus
from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.typed import TypedGraph
from whynx.shapes import FLOAT32, DType, onnx_type

_CODE_TYPES = ("int8", "uint8", "int16", "uint16")


def as_type(graph: TypedGraph, value: ir.Value, dtype: DType = FLOAT32) -> ir.Value:
    return value if graph.info(value).dtype == dtype else graph.add("Cast", value, to=onnx_type(dtype))


def along(graph: TypedGraph, parameter: ir.Value, later_axes: int = 0) -> ir.Value:
    """A scale or a zero point in float32: a scalar, or along an axis that has that many after it."""
    if (number := graph.scalar(parameter)) is not None:  # the usual case needs no nodes to fold
        return graph.new_weight(number, FLOAT32)
    info = graph.info(parameter)
    if info.ndim and (info.size == 1 or (info.ndim == 1 and later_axes)):
        sizes = [] if info.size == 1 else [-1, *[1] * later_axes]
        parameter = graph.add("Reshape", parameter, graph.new_weight(sizes, np.int64))
    return as_type(graph, parameter)


def encoded(graph: TypedGraph, steps: ir.Value, zero: ir.Value | None, dtype: DType) -> ir.Value:
    """The codes for values that are already divided by their scale."""
    return graph.add("ai.whynx.Encode", steps, zero, to=dtype)


def _linear_parameters(graph: TypedGraph, node: ir.Node) -> tuple[ir.Value, ir.Value | None] | None:
    x, scale, zero = operands(node, 3)
    settings = graph.operator(node)
    if settings.granularity(graph.info(scale)) == "block":
        return None
    later = 0 if graph.info(scale).size == 1 else -(settings.axis + 1) % graph.info(x).ndim
    return along(graph, scale, later), zero and along(graph, zero, later)


@rule(Stage.CANONICAL, "QuantizeLinear", "com.microsoft.QuantizeLinear")
def spell_out_quantisation(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    dtype = graph.info(node.outputs[0]).dtype
    if dtype.name not in _CODE_TYPES or graph.info(operand(node, 1)).dtype != FLOAT32:
        return None
    if graph.operator(node).precision or (parameters := _linear_parameters(graph, node)) is None:
        return None
    scale, zero = parameters
    return encoded(graph, graph.add("Div", as_type(graph, operand(node)), scale), zero, dtype)


@rule(Stage.CANONICAL, "DequantizeLinear", "com.microsoft.DequantizeLinear")
def spell_out_dequantisation(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    if graph.info(operand(node)).dtype.name not in (*_CODE_TYPES, "int32"):
        return None
    if (
        graph.info(operand(node, 1)).dtype.itemsize == 1
        or (parameters := _linear_parameters(graph, node)) is None
    ):
        return None
    (scale, zero), values = parameters, as_type(graph, operand(node))
    centred = values if zero is None else graph.add("Sub", values, zero)
    return as_type(graph, graph.add("Mul", centred, scale), graph.info(node.outputs[0]).dtype)


def _is_integer_product(graph: TypedGraph, a: ir.Value, b: ir.Value) -> bool:
    are_bytes = all(graph.info(x).dtype.name in ("int8", "uint8") for x in (a, b))
    return are_bytes and graph.info(a).ndim > 1 and graph.info(b).ndim > 1


def scaled_product(graph: TypedGraph, factor: ir.Value, *product: ir.Value | None) -> ir.Value:
    return graph.add("Mul", as_type(graph, graph.add("MatMulInteger", *product)), factor)


@rule(Stage.CANONICAL, "QLinearMatMul")
def spell_out_linear_product(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands(node, 8)
    if not _is_integer_product(graph, a, b) or graph.info(zero).dtype.name not in _CODE_TYPES:
        return None
    factor = graph.add("Mul", along(graph, a_scale, 1), along(graph, b_scale))
    factor, offset = graph.add("Div", factor, along(graph, scale)), along(graph, zero)
    return encoded(graph, scaled_product(graph, factor, a, b, a_zero, b_zero), offset, graph.info(zero).dtype)


@rule(Stage.CANONICAL, "com.microsoft.MatMulIntegerToFloat")
def spell_out_real_product(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = operands(node, 7)
    if not _is_integer_product(graph, a, b):
        return None
    if graph.info(b_scale).size == 1 and graph.info(a_scale).ndim == 1:
        a_scale, b_scale = b_scale, a_scale
    factor, bias = (
        graph.add("Mul", along(graph, a_scale, 1), along(graph, b_scale)),
        bias and as_type(graph, bias),
    )
    result = plus(graph, scaled_product(graph, factor, a, b, a_zero, b_zero), bias)
    return as_type(graph, result, graph.info(node.outputs[0]).dtype)


@rule(Stage.CANONICAL, "com.microsoft.DynamicQuantizeMatMul")
def spell_out_dynamic_product(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    x, b, b_scale, b_zero, bias = operands(node, 5)
    made = (
        user for user in x.consumers() if user.op_type == "DynamicQuantizeLinear" and "spelled" in user.meta
    )
    quantiser = next((user for user in made if user.graph is graph.graph), None)  # siblings share one
    quantiser = quantiser or graph.add_node("DynamicQuantizeLinear", [x], 3)
    quantiser.meta["spelled"] = True
    a, a_scale, a_zero = quantiser.outputs
    if not _is_integer_product(graph, a, b):
        return None
    factor = graph.add("Mul", a_scale, along(graph, b_scale))
    return plus(graph, scaled_product(graph, factor, a, b, a_zero, b_zero), bias)


@rule(Stage.CANONICAL, "com.microsoft.QGemm")
def spell_out_linear_gemm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    a, a_scale, a_zero, b, b_scale, b_zero, addend, scale, zero = operands(node, 9)
    gemm = graph.operator(node)
    a, b = (
        graph.add("Transpose", x) if flipped else x for x, flipped in ((a, gemm.transA), (b, gemm.transB))
    )
    factor = graph.add("Mul", graph.new_weight(gemm.alpha, FLOAT32), along(graph, a_scale))
    factor = graph.add("Mul", factor, along(graph, b_scale))
    if zero is not None:
        factor = graph.add("Div", factor, along(graph, scale))
    offset = zero and along(graph, zero)
    sums = plus(graph, graph.add("MatMulInteger", a, b, a_zero, b_zero), addend)
    steps = graph.add("Mul", as_type(graph, sums), factor)
    return steps if zero is None else encoded(graph, steps, offset, graph.info(zero).dtype)


@rule(Stage.CANONICAL, "com.microsoft.QAttention")
def spell_out_quantised_attention(graph: TypedGraph, node: ir.Node) -> list[ir.Value | None] | None:
    x, weights, bias, x_scale, scale, mask, x_zero, zero, past = operands(node, 9)
    if past is not None or graph.info(x_scale).dtype != FLOAT32:
        return None
    factor = graph.add("Mul", along(graph, x_scale), along(graph, scale))
    projected = plus(graph, scaled_product(graph, factor, x, weights, x_zero, zero), bias)
    return attend_to_projection(graph, node, projected, mask, None)


@rule(Stage.CANONICAL, "com.microsoft.QEmbedLayerNormalization")
def spell_out_quantised_embedding(graph: TypedGraph, node: ir.Node) -> list[ir.Value | None] | None:
    """Only the rows that are gathered are dequantised."""
    inputs = operands(node, 18)

    def decoded(index: int, codes: ir.Value) -> ir.Value:
        centred = graph.add("Sub", as_type(graph, codes), along(graph, inputs[index + 11]))
        return graph.add("Mul", centred, along(graph, inputs[index + 6]))

    return embedding(graph, node, [*inputs[:8], None], decoded)


@rule(Stage.MERGE, "Mul")
def scale_before_multiplying(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """Moves an integer product after the node that makes its scale, so that its kernel can apply that."""
    for sums, factor in either_order(node):
        cast = graph.producer(sums, "Cast")
        product = graph.producer(operand(cast), "MatMulInteger") if cast else None
        if product is not None and graph.info(sums).dtype == FLOAT32 and "moved" not in product.meta:
            result = scaled_product(graph, factor, *product.inputs)
            graph.added[0].meta["moved"] = True
            return result
    return None


@rule(Stage.CANONICAL, "com.microsoft.MatMulNBits")
def plain_block_product(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """A float32 product, with the bias and narrower types left to elementwise operators."""
    a, *weights, bias = operands(node, 6)
    dtype, settings = graph.info(a).dtype, graph.operator(node)
    if dtype == FLOAT32 and bias is None:
        return None
    attributes = {
        name: getattr(settings, name) for name in ("K", "N", "bits", "block_size", "accuracy_level")
    }
    result = graph.add("com.microsoft.MatMulNBits", as_type(graph, a), *weights, **attributes)
    return as_type(graph, plus(graph, result, bias and as_type(graph, bias)), dtype)
