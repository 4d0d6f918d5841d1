"""Rotary positions, and attention that keeps its own cache."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from whynx import codegen as cg
from whynx.engine.copies import copied
from whynx.engine.formulas import scalar_of
from whynx.engine.lowering.elementwise import compute
from whynx.engine.sites import Site, lowers
from whynx.engine.tensors import Tensor, dense_strides
from whynx.engine.values import Unsupported
from whynx.kernels.attention import MAX_HEAD_SIZE, attention
from whynx.kernels.caches import extend_cache, place_tokens
from whynx.kernels.expressions import cast, operand
from whynx.kernels.rotary import rotate
from whynx.shapes import FLOAT32, Dim, DType, Shape, maximum, select_equal

_INT64 = np.dtype(np.int64)
_ZERO = np.zeros(1, _INT64)
_TOKENS_BEFORE_HEADS = (0, 2, 1, 3)


def _converted(site: Site, tensor: Tensor, dtype: DType = FLOAT32) -> Tensor:
    """These operators compute 16-bit floats in float32."""
    if tensor.dtype == dtype:
        return tensor
    result = site.builder.allocate(dtype, tensor.dims, tensor.order)
    compute(site.builder, result, cast(operand(0, scalar_of(tensor.dtype)), scalar_of(dtype)), [tensor])
    return result


def _require_floats(site: Site) -> None:
    if site.scalar(0).computed_as != cg.f32:
        site.require_type(FLOAT32)


def _words(site: Site, tensor: Tensor, dims: Shape | None = None) -> tuple[Tensor, Dim, Dim, Dim]:
    """A tensor, broadcast to `dims`, as a kernel's `Heads`."""
    tensor, dims = _converted(site, tensor), dims or tensor.dims
    if tensor.broadcast_to(dims).strides[3] != 1 and dims[3] != 1:
        tensor = copied(site.builder, tensor.broadcast_to((*tensor.dims[:-1], dims[3])))
    tensor = tensor.broadcast_to(dims)
    return tensor, tensor.strides[0], tensor.strides[1], tensor.strides[2]


def _split_heads(tensor: Tensor, heads: int) -> Tensor:
    if tensor.ndim == 4:
        return tensor
    (batch, tokens, width), (batch_stride, token_stride, stride) = tensor.dims, tensor.strides
    size = width // heads
    return replace(
        tensor, dims=(batch, heads, tokens, size), strides=(batch_stride, size * stride, token_stride, stride)
    )


def _as_result(site: Site, heads: Tensor) -> Tensor:
    """For heads that lie side by side."""
    dims = site.results[0].shape
    merged = heads if len(dims) == 4 else replace(heads, dims=dims, strides=dense_strides(dims))
    return _converted(site, merged, site.results[0].dtype)


def _rotated(
    site: Site, x: Tensor, tables: list[Any], pairs: Dim, positions: Any, interleaved: bool, apart: Dim = 0
) -> Tensor:
    out = site.builder.allocate(FLOAT32, x.dims, _TOKENS_BEFORE_HEADS)
    kernel, angles = (
        rotate.specialise(interleaved=interleaved, tables=scalar_of(tables[0][0].dtype)),
        (*tables, pairs, apart),
    )
    site.call(kernel, _words(site, x), _words(site, out), angles, positions, x.dims, flops=3 * x.size)
    return out


def _tables(site: Site, first: int) -> list[Any]:
    """Matrices of cosines and sines, with a row for each position."""
    tables = [site.dense(index) for index in (first, first + 1)]
    return [(table, 0, 0, table.dims[1]) for table in tables]


def _listed(site: Site, index: int, x: Tensor, rows: Dim) -> tuple[Any, ...]:
    """Positions for each token, or for the first one alone."""
    if site.operands[index].ndim < 2:
        return site.dense(index), 0, 0, 1, rows
    positions = site.tensor(index).broadcast_to((x.dims[0], x.dims[2]))
    return positions, *positions.strides, 0, rows


@lowers("ai.whynx.RotateHalves")
def rotate_halves(site: Site) -> Tensor:
    x = site.tensor(0)
    tables, pairs = [_words(site, site.tensor(index), x.dims) for index in (1, 2)], x.dims[3] // 2
    return _rotated(site, x, tables, pairs, (_ZERO, 0, 0, 1, x.dims[2]), False, pairs)


@lowers("RotaryEmbedding")
def rotary_embedding(site: Site) -> Tensor:
    _require_floats(site)
    x, cos = _split_heads(site.tensor(0), site.operator.num_heads), site.operands[1]
    if site.has(3):
        tables, positions = _tables(site, 1), _listed(site, 3, x, cos.shape[0])
    else:
        dims, positions = (*x.dims[:3], cos.shape[2]), (_ZERO, 0, 0, 1, x.dims[2])
        tables = [_words(site, _split_heads(site.tensor(index), 1), dims) for index in (1, 2)]
    result = _rotated(site, x, tables, cos.shape[-1], positions, bool(site.operator.interleaved))
    return _as_result(site, result)


@lowers("com.microsoft.RotaryEmbedding")
def contributed_rotary_embedding(site: Site) -> Tensor:
    _require_floats(site)
    settings, (source, _, cos, _) = site.operator, site.operands
    x = _split_heads(site.tensor(0), settings.head_count(source, cos) if source.ndim == 3 else 0)
    pairs, positions = settings.rotary_embedding_dim // 2 or cos.shape[1], _listed(site, 1, x, cos.shape[0])
    return _as_result(site, _rotated(site, x, _tables(site, 2), pairs, positions, bool(settings.interleaved)))


@lowers("com.microsoft.GroupQueryAttention")
def group_query_attention(site: Site) -> list[Tensor]:
    _require_floats(site)
    settings, builder = site.operator, site.builder
    if settings.softcap > 0 or settings.smooth_softmax == 1 or any(map(site.has, range(11, 17))):
        raise Unsupported("no kernel for soft caps, sinks or normalised heads")
    if any(value.uses() for value in site.node.outputs[3:]) or site.has(3) != site.has(4):
        raise Unsupported("its scores are wanted, or half of its past is missing")
    q, k, v = _projections(site)
    (batch, heads, tokens, size), keys = q.dims, site.integer(6)
    if not 0 < int(size) <= MAX_HEAD_SIZE or tokens == 0:
        raise Unsupported(f"no kernel for {tokens} tokens in heads of {size}")
    builder.require(tokens - 1)
    cached = site.operands[3].shape[2] if site.has(3) else 0
    lengths, room = (batch, tokens, cached, keys), maximum(keys, cached)

    # A prompt's tokens all line up with their keys, so one row of the mask serves them.
    rows = tokens if settings.local_window_size >= 0 else select_equal(tokens, keys, 1, tokens)
    starts, mask = builder.allocate(_INT64, (batch,)), builder.allocate(FLOAT32, (batch, 1, rows, keys))
    kernel = place_tokens.specialise(causal=bool(settings.causal))
    site.call(kernel, site.dense(5), starts, mask, lengths, rows, settings.local_window_size)
    if settings.do_rotary:
        limit, pairs = site.operands[7].shape
        positions = _listed(site, 9, q, limit) if site.has(9) else (starts, 1, 0, 1, limit)
        tables, interleaved = _tables(site, 7), bool(settings.rotary_interleaved)
        q, k = (_rotated(site, x, tables, pairs, positions, interleaved) for x in (q, k))
    present = [builder.allocate(FLOAT32, (*k.dims[:2], room, size)) for _ in range(2)]
    for index, new, cache in zip((3, 4), (k, v), present):
        past = _converted(site, site.dense(index)) if site.has(index) else None
        site.call(
            extend_cache.specialise(), past, _words(site, new), cache, starts, lengths, k.dims[1], room, size
        )

    masks = [site.tensor(10).sliced(3, 0, keys), mask] if site.has(10) else [mask]
    kernel = attention.specialise(
        mask_kinds=("add", "replace")[-len(masks) :], causal=bool(settings.causal), zeroed="masked"
    )
    result = builder.allocate(FLOAT32, q.dims, _TOKENS_BEFORE_HEADS)
    site.call(
        kernel,
        *(_words(site, x) for x in (q, *present)),
        [_words(site, each, (batch, heads, tokens, keys)) for each in masks],
        _words(site, result),
        (batch, heads, k.dims[1], tokens, keys, size, size),
        settings.scale or 1 / math.sqrt(size),
        keys - tokens,
        flops=4 * q.size * keys,
    )
    return [_as_result(site, result), *(_converted(site, x, site.results[0].dtype) for x in present)][
        : len(site.results)
    ]


def _projections(site: Site) -> list[Tensor]:
    """The queries, keys and values, as heads. The first operand may hold them all."""
    heads, shared = site.operator.num_heads, site.operator.kv_num_heads
    if site.has(1) and site.has(2):
        return [
            _split_heads(site.tensor(index), count) for index, count in enumerate((heads, shared, shared))
        ]
    packed = _split_heads(site.tensor(0), heads + 2 * shared)
    return [packed.sliced(1, *part) for part in ((0, heads), (heads, shared), (heads + shared, shared))]
