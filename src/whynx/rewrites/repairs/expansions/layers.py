"""Activations, products and norms with their neighbours folded in."""

from __future__ import annotations

import math
from typing import Any

import onnx
import onnx_ir as ir

from whynx.ops.gates import Activation
from whynx.rewrites.repairs.editing import CannotRepair, Editor
from whynx.rewrites.repairs.expansions.site import Site, expands
from whynx.shapes import FLOAT32, INT32, DType


def plus(new: Editor, value: ir.Value, *addends: ir.Value | None) -> ir.Value:
    for addend in addends:
        value = value if addend is None else new.Add(value, addend)
    return value


def times(new: Editor, value: ir.Value, factor: float, dtype: DType) -> Any:
    return value if factor == 1 else new.Mul(value, new.constant(factor, dtype))


def activated(new: Editor, x: ir.Value, activation: Activation | None, dtype: DType) -> Any:
    if activation is None:
        return x
    name, parameters = activation
    match name:
        case "Clip":
            return new.Clip(x, *(new.constant(bound, dtype) for bound in parameters))
        case "HardSwish":
            return new.Mul(x, new.HardSigmoid(x, alpha=1 / 6, beta=0.5))
        case "Affine":
            return new.Add(times(new, x, parameters[0], dtype), new.constant(parameters[1], dtype))
        case "ScaledTanh" | "ParametricSoftplus":
            curve = new.Tanh if name == "ScaledTanh" else new.Softplus
            return times(new, curve(times(new, x, parameters[1], dtype)), parameters[0], dtype)
    names = ("alpha", "gamma" if name == "Selu" else "beta")
    return new.node(name, [x], **dict(zip(names, map(float, parameters))))[0]


@expands("Affine", "ScaledTanh", "ParametricSoftplus", domain="")
def early_activation(new: Editor, site: Site) -> Any:
    activation = Activation(site.node.op_type, (site.operator.alpha, site.operator.beta))
    return activated(new, site.operands(1)[0], activation, site.dtype)


@expands("Scale", "ImageScaler", domain="")
def scaler(new: Editor, site: Site) -> Any:
    scaled = new.Mul(site.operands(1)[0], new.constant(site.operator.scale, site.dtype))
    bias = getattr(site.operator, "bias", ())
    return new.Add(scaled, new.constant([[[item]] for item in bias], site.dtype)) if bias else scaled


@expands("Crop", domain="")
def crop(new: Editor, site: Site) -> Any:
    (left, top, right, bottom), kept = site.operator.border, site.operator.scale
    ends = (top + kept[0], left + kept[1]) if kept else (-bottom or 2**62, -right or 2**62)
    return new.Slice(site.operands(1)[0], *map(new.constant, ((top, left), ends, (2, 3))))


@expands("Gelu", "BiasGelu", "FastGelu")
def gelu(new: Editor, site: Site) -> Any:
    x, dtype = plus(new, *site.operands(2)), site.dtype
    if site.operator.by_tanh:
        cubic = new.Add(x, times(new, new.Mul(x, new.Mul(x, x)), 0.044715, dtype))
        curve = new.Tanh(times(new, cubic, math.sqrt(2 / math.pi), dtype))
    else:
        curve = new.Erf(new.Div(x, new.constant(math.sqrt(2), dtype)))
    return times(new, new.Mul(x, new.Add(curve, new.constant(1, dtype))), 0.5, dtype)


@expands("QuickGelu")
def quick_gelu(new: Editor, site: Site) -> Any:
    (x,) = site.operands(1)
    return new.Mul(x, new.Sigmoid(times(new, x, site.operator.alpha, site.dtype)))


@expands("FusedConv")
def fused_conv(new: Editor, site: Site) -> Any:
    *operands, residual = site.operands(4)
    filtered = new.Conv(*operands, **site.attributes(without=("activation",)))
    return activated(new, plus(new, filtered, residual), site.operator.finish, site.dtype)


@expands("FusedGemm")
def fused_gemm(new: Editor, site: Site) -> Any:
    product = new.Gemm(*site.operands(3), **site.attributes(without=("activation",)))
    return activated(new, product, site.operator.finish, site.dtype)


@expands("FusedMatMul", "TransposeMatMul")
def fused_matmul(new: Editor, site: Site) -> Any:
    operands, fused = site.operands(2), site.operator
    if fused.transA or fused.transB or fused.transBatchA or fused.transBatchB:
        orders = fused.orders(site.info(0), site.info(1))
        operands = [x if p == sorted(p) else new.Transpose(x, perm=p) for x, p in zip(operands, orders)]
    return times(new, new.MatMul(*operands), fused.alpha, site.dtype)


def normalised(
    new: Editor,
    site: Site,
    x: ir.Value,
    scale: ir.Value,
    shift: ir.Value | None,
    *,
    centred: bool = True,
    axis: int = -1,
) -> Any:
    """Over the axes from `axis`, which is negative. A 16-bit type's statistics are taken in float32."""
    epsilon, whole = site.operator.epsilon, "LayerNormalization" if centred else "RMSNormalization"
    if onnx.defs.has(whole, new.opset):
        return new.node(whole, [x, scale, shift], axis=axis, epsilon=float(epsilon))[0]
    axes, is_narrow = range(axis, 0), site.dtype.itemsize < 4
    x = new.cast(x, FLOAT32) if is_narrow else x
    x = new.Sub(x, new.along("ReduceMean", x, axes)) if centred else x
    variance = new.along("ReduceMean", new.Mul(x, x), axes)
    x = new.Div(x, new.Sqrt(new.Add(variance, new.constant(epsilon, FLOAT32 if is_narrow else site.dtype))))
    return plus(new, new.Mul(new.cast(x, site.dtype) if is_narrow else x, scale), shift)


@expands("LayerNormalization", "SimplifiedLayerNormalization", domain="")
def layer_norm(new: Editor, site: Site) -> Any:
    if onnx.defs.has(site.node.op_type, new.opset):
        raise CannotRepair("it is a standard operator already")
    axis = site.operator.axis if site.operator.axis < 0 else site.operator.axis - site.info(0).ndim
    return normalised(new, site, *site.operands(3), centred=site.operator.centred, axis=axis)


@expands("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_layer_norm(new: Editor, site: Site) -> Any:
    x, skip, *vectors = site.node.inputs
    scale, shift, bias = site.operator.vectors(*vectors)
    total = plus(new, new.Add(x, skip), bias)
    return [normalised(new, site, total, scale, shift, centred=site.operator.centred), None, None, total]


@expands("EmbedLayerNormalization")
def embed_layer_norm(new: Editor, site: Site) -> Any:
    ids, segments, words, places, kinds, scale, shift, mask, positions = site.operands(9)
    total = new.Add(new.Gather(words, ids), new.Gather(places, positions or new.count(new.size(ids, 1))))
    total = plus(new, total, segments and kinds and new.Gather(kinds, segments))
    ones = new.Sub(ids, ids) if mask is None else new.Equal(mask, new.constant(1, site.info(7).dtype))
    lengths = new.along("ReduceSum", new.cast(ones, INT32), [1], keepdims=0)
    return [normalised(new, site, total, scale, shift), lengths, total]


@expands("LSTM", "GRU", "RNN", domain="")
def batch_first(new: Editor, site: Site) -> Any:
    if not site.attributes().get("layout"):
        raise CannotRepair("whynx has no other spelling for it")
    with_batch = (0, 5, 6)  # X, initial_h and initial_c
    operands = [
        new.Transpose(value, perm=[1, 0, 2]) if value is not None and index in with_batch else value
        for index, value in enumerate(site.node.inputs)
    ]
    attributes = site.attributes(without=("layout",))
    every, *last = new.node(site.node.op_type, operands, len(site.node.outputs), **attributes)
    return [new.Transpose(every, perm=[2, 0, 1, 3]), *(new.Transpose(x, perm=[1, 0, 2]) for x in last)]
