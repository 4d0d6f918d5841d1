"""Finds softmax(masks(scale * q @ kᵀ)) @ v, wherever the scale was put and however the masks are applied."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from whynx.rewrites.arithmetic import either_order, is_floating, operand, with_constant
from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.spelling import as_type, ints, transposed
from whynx.rewrites.typed import TypedGraph, is_a
from whynx.shapes import Shape

LARGEST_HEAD = 1024  # past this, the two products dwarf the scores and fusing gains nothing
_MOST_MASKS = 4


class Mask(NamedTuple):
    kind: str  # "add" or "replace"
    value: ir.Value


def attention(
    graph: TypedGraph,
    q: ir.Value,
    k: ir.Value,
    v: ir.Value,
    masks: Sequence[Mask],
    scale: float,
    zeroed: str = "none",
    causal: str = "none",
) -> ir.Value | None:
    """On [batch, head, row, column] tensors, in float32. None where that is no gain, or less exact."""
    dtype, depths = graph.info(q).dtype, (graph.shape(q)[3], graph.shape(v)[3])
    if dtype.itemsize > 4 or not all(isinstance(depth, int) and depth <= LARGEST_HEAD for depth in depths):
        return None
    operands = [as_type(graph, value) for value in (q, k, v, *(mask.value for mask in masks))]
    kinds = tuple(mask.kind for mask in masks)
    result = graph.add(
        "ai.whynx.Attention", *operands, scale=scale, mask_kinds=kinds, zeroed=zeroed, causal=causal
    )
    return as_type(graph, result, dtype)


def hiding(graph: TypedGraph, condition: ir.Value, fill: ir.Value, *, when: bool) -> Mask:
    """A mask that puts `fill` in place of the scores where the condition is as given."""
    keep = graph.new_weight(np.nan, graph.info(fill).dtype)
    return Mask("replace", graph.add("Where", condition, *((fill, keep) if when else (keep, fill))))


@rule(Stage.PATTERNS, "MatMul")
def find_attention(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """Holds where nothing else uses the scores, and neither the masks nor k and v broadcast the queries."""
    softmax, zeroed = _softmax_behind(graph, operand(node))
    if softmax is None or not is_floating(graph, operand(node)):
        return None
    shape = graph.shape(operand(softmax))
    if graph.operator(softmax).reduced_axes(*graph.operands(softmax)) != (len(shape) - 1,) or len(shape) > 4:
        return None
    found = _masked_product(graph, operand(softmax), _MOST_MASKS)
    if found is None or graph.shape(found.product.outputs[0]) != shape:
        return None
    (q, q_scale), (kt, k_scale) = (_unscaled(graph, operand(found.product, index)) for index in (0, 1))
    v, scale = operand(node, 1), found.scale * q_scale * k_scale
    if any(graph.info(x).ndim < 2 for x in (q, kt, v)) or not 1e-6 < abs(scale) < 1e6:
        return None
    if not graph.shape(q)[:-1] == shape[:-1] == graph.shape(node.outputs[0])[:-1]:
        return None
    q, k, v = (_with_four_axes(graph, x) for x in (q, _untransposed(graph, kt), v))
    if graph.shape(k)[1] != graph.shape(v)[1]:
        return None
    if graph.shape(_ungrouped(graph, k))[1] == graph.shape(_ungrouped(graph, v))[1]:
        k, v = _ungrouped(graph, k), _ungrouped(graph, v)
    result = attention(graph, q, k, v, found.masks, scale, zeroed)
    if result is None or len(shape) == 4:
        return result
    return graph.add("Squeeze", result, ints(graph, *range(4 - len(shape))))


def _softmax_behind(graph: TypedGraph, weights: ir.Value) -> tuple[ir.Node | None, str]:
    """PyTorch follows its softmax with `Where(IsNaN(p), 0, p)`."""
    where = graph.producer(weights, "Where")
    if where is None:
        return graph.producer(weights, "Softmax"), "none"
    test, zero, p = (operand(where, index) for index in range(3))
    is_nan = graph.producer(test, "IsNaN")
    if is_nan is None or operand(is_nan) is not p or len(p.consumers()) != 2 or graph.scalar(zero) != 0:
        return None, "none"
    same_shape = graph.shape(weights) == graph.shape(p)
    return graph.producer(p, "Softmax", shared=True) if same_shape else None, "undefined"


class _Scores(NamedTuple):
    product: ir.Node
    scale: float
    masks: tuple[Mask, ...]


def _masked_product(graph: TypedGraph, scores: ir.Value, masks_left: int) -> _Scores | None:
    node = graph.producer(scores, "Add", "Where") if masks_left else None
    if node is None:
        scores, scale = _without_factors(graph, scores)
        product = graph.producer(scores, "MatMul")
        return None if product is None else _Scores(product, scale, ())
    is_added = is_a(node, "Add")
    a, b = operand(node, -2), operand(node, -1)
    for inner, other in either_order(node) if is_added else ((a, b), (b, a)):
        fill = graph.scalar(other)
        if inner is other or (not is_added and (fill is None or math.isnan(fill))):
            continue
        if found := _masked_product(graph, inner, masks_left - 1):
            mask = Mask("add", other) if is_added else hiding(graph, operand(node), other, when=other is a)
            return found._replace(masks=(*found.masks, mask))
    return None


def _without_factors(graph: TypedGraph, value: ir.Value) -> tuple[ir.Value, float]:
    scale = 1.0
    while (node := graph.producer(value, "Mul", "Div")) and (found := with_constant(graph, node)):
        value, scale = found[0], scale * found[1]
    return value, scale


def _unscaled(graph: TypedGraph, value: ir.Value, views: int = 4) -> tuple[ir.Value, float]:
    """The value without its constant factors, even those applied before it was split into heads."""
    value, scale = _without_factors(graph, value)
    view = graph.producer(value, "Transpose", "Reshape") if views else None
    if view is None:
        return value, scale
    inner, inner_scale = _unscaled(graph, operand(view), views - 1)
    if inner is operand(view) or (is_a(view, "Reshape") and len(view.inputs) == 1):
        return value, scale
    operator = graph.operator(view)
    attributes = {"perm": operator.perm} if is_a(view, "Transpose") else {"allowzero": operator.allowzero}
    return graph.add(view.op_type, inner, *view.inputs[1:], **attributes), scale * inner_scale


def _swapped(axes: Sequence[int] | Shape) -> Shape:
    return (*axes[:-2], axes[-1], axes[-2])


def _untransposed(graph: TypedGraph, kt: ir.Value) -> ir.Value:
    """k itself where there is one. PyTorch swaps its last axes between two Reshapes of the leading ones."""
    shape = graph.shape(kt)
    outer = graph.producer(kt, "Reshape", shared=True)
    swap = graph.producer(operand(outer) if outer else kt, "Transpose", shared=True)
    if swap is not None and graph.shape(swap.outputs[0])[-2:] == shape[-2:]:
        order = graph.operator(swap).order(*graph.operands(swap))
        inner = graph.producer(operand(swap), "Reshape", shared=True) if outer else swap
        if inner and order == _swapped(range(len(order))) and graph.shape(operand(inner)) == _swapped(shape):
            return operand(inner)
    return transposed(graph, kt)


def _with_four_axes(graph: TypedGraph, value: ir.Value) -> ir.Value:
    missing = 4 - graph.info(value).ndim
    return graph.add("Unsqueeze", value, ints(graph, *range(missing))) if missing else value


def _ungrouped(graph: TypedGraph, value: ir.Value) -> ir.Value:
    """The heads before each was repeated for a run of query heads."""
    reshape = graph.producer(value, "Reshape", shared=True)
    repeat = graph.producer(operand(reshape) if reshape else None, "Expand", shared=True)
    spread = graph.producer(operand(repeat) if repeat else None, "Unsqueeze", "Reshape", shared=True)
    if repeat is None or spread is None or graph.info(operand(spread)).ndim != 4:
        return value
    batch, heads, *matrix = graph.shape(operand(spread))
    before, after = graph.shape(spread.outputs[0]), graph.shape(repeat.outputs[0])
    if before != (batch, heads, 1, *matrix) or (*after[:2], 1, *after[3:]) != before:
        return value
    return operand(spread) if graph.shape(value) == (batch, heads * after[2], *matrix) else value
