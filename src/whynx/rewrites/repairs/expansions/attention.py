"""Attention whose mask says which keys are padding."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import onnx_ir as ir

from whynx.rewrites.repairs.editing import CannotRepair, Editor
from whynx.rewrites.repairs.expansions.layers import plus, times
from whynx.rewrites.repairs.expansions.quantised import real_product
from whynx.rewrites.repairs.expansions.site import Site, expands
from whynx.shapes import INT64, Dim, Undecidable

_finfo: Any = ml_dtypes.finfo


def _number(dim: Dim) -> int:
    if not isinstance(dim, int):
        raise Undecidable("the size of a head")
    return dim


def _heads(new: Editor, site: Site, x: ir.Value, width: int) -> Any:
    count = site.operator.num_heads
    return new.Transpose(new.reshape(x, [0, 0, count, width // count]), perm=[0, 2, 1, 3])


def _visible(new: Editor, site: Site, mask: ir.Value, query: ir.Value, places: ir.Value) -> Any:
    """Whether each key counts, in a shape that broadcasts over the scores."""
    rank, numbers = site.scope.info(mask).ndim, new.cast(mask, INT64)
    if rank > 1:
        return new.along("Unsqueeze", new.Greater(numbers, new.constant(0)), [1] if rank == 3 else [1, 2])
    # Each sequence's end, then its start if the mask is twice as long as the batch.
    batch = new.size(query, 0)
    rows, length = new.count(batch), new.size(mask, 0)
    has_starts = new.cast(new.Equal(length, new.Add(batch, batch)), INT64)
    starts = new.Mul(new.Gather(numbers, new.Add(rows, new.Mul(batch, has_starts))), has_starts)
    before_end, before_start = (
        new.Less(places, new.reshape(bound, [-1, 1, 1, 1])) for bound in (new.Gather(numbers, rows), starts)
    )
    return new.And(before_end, new.Not(before_start))


def _attend(
    new: Editor, site: Site, heads: list[Any], widths: list[int], mask: ir.Value | None, bias: ir.Value | None
) -> Any:
    (query, key, value), dtype, fused = heads, site.dtype, site.operator
    scale = fused.scale or (widths[0] // fused.num_heads) ** -0.5
    scores = plus(
        new, times(new, new.MatMul(query, new.Transpose(key, perm=[0, 1, 3, 2])), scale, dtype), bias
    )
    keys, lowest = new.size(key, 2), float(_finfo(dtype).min)
    places = new.count(keys)
    if mask is not None:
        lowering = (new.constant(item, dtype) for item in (0, max(fused.mask_filter_value, lowest)))
        scores = new.Add(scores, new.Where(_visible(new, site, mask, query, places), *lowering))
    if fused.unidirectional:
        own = new.Range(new.Sub(keys, new.size(query, 2)), keys, new.constant(1))
        scores = new.Where(
            new.Greater(places, new.reshape(own, [-1, 1])), new.constant(lowest, dtype), scores
        )
    merged = new.Transpose(new.MatMul(new.Softmax(scores, axis=3), value), perm=[0, 2, 1, 3])
    return new.reshape(merged, [0, 0, widths[2]])


@expands("Attention", "QAttention")
def projected_attention(new: Editor, site: Site) -> Any:
    x, weights, bias, mask, past, attention_bias = site.operator.parts(*site.node.inputs)
    if site.node.op_type == "QAttention":
        _, _, _, x_scale, scale, _, x_zero, zero = site.operands(8)
        projected = plus(new, real_product(new, x, weights, x_scale, scale, x_zero, zero), bias)
    else:
        projected = plus(new, new.MatMul(x, weights), bias)
    widths = list(site.operator.qkv_hidden_sizes or [_number(site.info(1).shape[1]) // 3] * 3)
    heads = [
        _heads(new, site, new.cut(projected, 2, sum(widths[:i]), sum(widths[: i + 1])), widths[i])
        for i in range(3)
    ]
    if past is not None:
        heads[1:] = (new.Concat(new.Gather(past, new.constant(i)), heads[i + 1], axis=2) for i in (0, 1))
    present = new.Concat(*(new.along("Unsqueeze", part, [0]) for part in heads[1:]), axis=0)
    return [_attend(new, site, heads, widths, mask, attention_bias), present]


@expands("MultiHeadAttention")
def multi_head_attention(new: Editor, site: Site) -> Any:
    *parts, bias, mask, attention_bias, past_key, past_value = site.operands(8)
    if None in parts or any(site.info(i).ndim != 3 for i in range(3)):
        raise CannotRepair("whynx spells it out only for queries, keys and values of three axes")
    widths = [_number(site.info(i).shape[2]) for i in range(3)]
    heads = []
    for i, (part, past) in enumerate(zip(parts, (None, past_key, past_value))):
        shifted = plus(new, part, bias and new.cut(bias, 0, sum(widths[:i]), sum(widths[: i + 1])))
        split = _heads(new, site, shifted, widths[i])
        heads.append(split if past is None else new.Concat(past, split, axis=2))
    return [_attend(new, site, heads, widths, mask, attention_bias), *heads[1:]]
