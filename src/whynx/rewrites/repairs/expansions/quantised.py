"""Quantised products, and operators on codes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from whynx.rewrites.repairs.editing import CannotRepair, Editor
from whynx.rewrites.repairs.expansions.layers import plus, times
from whynx.rewrites.repairs.expansions.site import Site, expands
from whynx.shapes import FLOAT32


def real_product(
    new: Editor, a: ir.Value, b: ir.Value, a_scale: ir.Value, b_scale: ir.Value, *zeros: ir.Value | None
) -> Any:
    return new.Mul(new.cast(new.MatMulInteger(a, b, *zeros), FLOAT32), new.Mul(a_scale, b_scale))


def _require_float32(site: Site) -> None:
    if site.dtype != FLOAT32:
        raise CannotRepair("whynx spells it out only for float32")


@expands("MatMulIntegerToFloat")
def integer_product(new: Editor, site: Site) -> Any:
    _require_float32(site)
    *operands, bias = site.operands(7)
    if site.info(2).ndim == 1 and site.info(3).size != 1:  # a scale for each row
        operands[2] = new.reshape(operands[2], [-1, 1])
    return plus(new, real_product(new, *operands), bias)


@expands("DynamicQuantizeMatMul")
def dynamic_product(new: Editor, site: Site) -> Any:
    a, b, b_scale, b_zero, bias = site.operands(5)
    codes, scale, zero = new.node("DynamicQuantizeLinear", [a], 3)
    return plus(new, real_product(new, codes, b, scale, b_scale, zero, b_zero), bias)


@expands("QGemm")
def quantised_gemm(new: Editor, site: Site) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero, addend, scale, zero = site.operands(9)
    a, b = (new.Transpose(x) if t else x for x, t in ((a, site.operator.transA), (b, site.operator.transB)))
    sums = new.cast(plus(new, new.MatMulInteger(a, b, a_zero, b_zero), addend), FLOAT32)
    real = new.Mul(sums, new.Mul(times(new, a_scale, site.operator.alpha, FLOAT32), b_scale))
    return real if zero is None else new.QuantizeLinear(real, scale, zero)


@expands("MatMulNBits")
def block_product(new: Editor, site: Site) -> Any:
    """The weights are stored as floats, so the file grows."""
    a, *packed, bias = site.operands(6)
    tensors = [value and ir.convenience.get_const_tensor(value) for value in packed]
    if any(value is not None and tensor is None for value, tensor in zip(packed, tensors)):
        raise CannotRepair("its weights are not constant")
    weights = site.operator.weights(*(None if tensor is None else tensor.numpy() for tensor in tensors))
    return plus(new, new.MatMul(a, new.constant(np.ascontiguousarray(weights.T), site.dtype)), bias)


def _channels_first(new: Editor, site: Site, apply: Callable[[ir.Value], Any]) -> Any:
    x = site.operands(1)[0]
    if not getattr(site.operator, "channels_last", 0):
        return apply(x)
    rank = site.info(0).ndim
    result = apply(new.Transpose(x, perm=[0, rank - 1, *range(1, rank - 1)]))
    return new.Transpose(result, perm=[0, *range(2, rank), 1])


def _encoded(new: Editor, site: Site, real: ir.Value, scale: ir.Value, zero: ir.Value | None) -> Any:
    return new.QuantizeLinear(real, scale, zero or new.constant(0, site.dtype))


@expands("QLinearConv", "NhwcMaxPool")
def channels_last(new: Editor, site: Site) -> Any:
    op_type, attributes = site.node.op_type.removeprefix("Nhwc"), site.attributes(without=("channels_last",))
    return _channels_first(
        new, site, lambda x: new.node(op_type, [x, *site.node.inputs[1:]], **attributes)[0]
    )


@expands("QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax")
@expands("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearReduceMean")
def on_codes(new: Editor, site: Site) -> Any:
    op_type, count = site.node.op_type.removeprefix("QLinear"), 3 * site.operator.arity
    attributes = site.attributes(without=("channels_last", "opset"))

    def apply(first: ir.Value) -> Any:
        operands = [first, *site.operands(count + 2)[1:]]
        reals = [new.DequantizeLinear(*operands[i : i + 3]) for i in range(0, count, 3)]
        if op_type == "Softmax":
            real = _softmax(new, site, reals[0])
        elif op_type == "ReduceMean" and attributes.get("axes"):
            real = new.along(op_type, reals[0], **attributes)
        else:
            real = new.node(op_type, reals, **attributes)[0]
        return _encoded(new, site, real, *operands[count:])

    return _channels_first(new, site, apply)


def _softmax(new: Editor, site: Site, x: ir.Value) -> Any:
    rank = site.info(0).ndim
    axis = site.operator.axis % rank
    if axis == rank - 1 or (site.operator.opset >= 13) == (new.opset >= 13):
        return new.Softmax(x, axis=axis)
    axes = [axis] if site.operator.opset >= 13 else range(axis, rank)
    powers = new.Exp(new.Sub(x, new.along("ReduceMax", x, axes)))
    return new.Div(powers, new.along("ReduceSum", powers, axes))


@expands("QLinearConcat")
def concat(new: Editor, site: Site) -> Any:
    scale, zero, *parts = site.operands(len(site.node.inputs))
    reals = map(new.DequantizeLinear, parts[::3], parts[1::3], parts[2::3])
    return _encoded(new, site, new.Concat(*reals, axis=site.operator.axis), scale, zero)


@expands("QLinearWhere")
def where(new: Editor, site: Site) -> Any:
    condition, *parts, scale, zero = site.operands(9)
    real = new.Where(condition, new.DequantizeLinear(*parts[:3]), new.DequantizeLinear(*parts[3:]))
    return _encoded(new, site, real, scale, zero)
