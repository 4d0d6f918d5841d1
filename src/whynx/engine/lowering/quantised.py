"""Products with quantised weights, and the operators around them."""

from __future__ import annotations

from typing import Any

import numpy as np

from whynx import codegen as cg
from whynx.engine.epilogues import take_epilogue
from whynx.engine.formulas import scalar_of
from whynx.engine.lowering.products import rows_of
from whynx.engine.sites import Site, lowers
from whynx.engine.tensors import Tensor
from whynx.engine.values import Unsupported
from whynx.formats import Weight
from whynx.kernels.epilogues import Extent
from whynx.kernels.packing import pack_weights, unpack_weights
from whynx.kernels.quantised.block_products import block_matmul
from whynx.kernels.quantised.blocks import Coding
from whynx.kernels.quantised.dynamic import quantise_dynamically
from whynx.kernels.quantised.integer_products import INTEGER_SUMS, integer_matmul, stage_columns, stage_rows
from whynx.kernels.quantised.integer_weights import Dot, IntegerWeights, pack_integers
from whynx.kernels.quantised.rounded_rows import gains_from_rounding, round_rows
from whynx.kernels.quantised.tables import gather_blocks
from whynx.kernels.tiles import product_tile
from whynx.ops.quantization import UINT8
from whynx.rewrites.dequantised_products import BLOCK_SIZES
from whynx.shapes import FLOAT32, INT32, Array, Dim, ceil_div, is_integer, product

_ZERO = np.zeros(1, UINT8)
_INT8_LEVEL = 4


def _weights(site: Site, *indices: int) -> list[Weight]:
    """Those of these operands that are present, all of which must be constant."""
    weights = [site.graph.weight(site.value(index)) for index in indices if site.has(index)]
    if None in weights:
        raise Unsupported("its quantised operand is no constant")
    return [weight for weight in weights if weight is not None]


@lowers("DynamicQuantizeLinear")
def dynamic_quantisation(site: Site) -> list[Tensor]:
    x, results = site.dense(0), [site.new_result(index) for index in range(len(site.results))]
    site.call(quantise_dynamically.specialise(), x, *results, x.size)
    return results


@lowers("MatMulInteger")
def integer_product(site: Site) -> Tensor:
    left, right = site.operands[:2]
    if right.ndim < 2 or right.shape[:-2] not in ((), left.shape[:-2]):
        raise Unsupported("its operands broadcast")
    (depth, columns), matrices, source = right.shape[-2:], product(right.shape[:-2]), site.scalar(0)
    all_rows = product(left.shape[:-1])
    rows = all_rows if right.ndim == 2 else left.shape[-2]
    zeros, zero_stride = _row_zero_points(site)
    is_constant = all(site.graph.weight(site.value(index)) is not None for index in (1, 3) if site.has(index))
    dot, b = _packed_columns(site) if is_constant and right.ndim == 2 else _staged_columns(site, matrices)
    a, words, totals = site.dense(0), ceil_div(depth, dot.group), None
    needs_row_sums = b[-1] is not None  # which account for the columns' zero points
    if source != dot.left or words * dot.group != depth or needs_row_sums:
        staged, totals = (site.builder.allocate(INT32, dims) for dims in ((all_rows, words), (all_rows,)))
        site.call(stage_rows.specialise(source=source, dot=dot), a, staged, totals, all_rows, depth)
        a = staged
    extents: tuple[Extent, ...] = ("scalar", "column", "full")
    epilogue, operands = take_epilogue(
        site, INTEGER_SUMS, extents=(*extents, "row") if matrices == 1 else extents
    )
    result, kernel = site.new_result(), integer_matmul.specialise(source=source, dot=dot, epilogue=epilogue)
    sizes, flops = (matrices, rows, words, columns), 2 * result.size * depth
    site.call(kernel, (a, words, zeros, zero_stride, totals), b, result, *sizes, operands, flops=flops)
    return result


def _packed_columns(site: Site) -> tuple[Dot, tuple[Any, ...]]:
    matrix, *zero_points = _weights(site, 1, 3)
    points, slabs = zero_points[0].numpy() if zero_points else None, site.builder.weights.slabs
    b: IntegerWeights = site.builder.weights.packed(
        [matrix],
        ("bytes", None if points is None else points.tobytes()),
        lambda codes: pack_integers(codes, points, slabs),
        lambda packed, _: packed.unpacked(),
    )
    return b.dot, (b.codes, b.repeats, b.totals, b.zeros)


def _staged_columns(site: Site, matrices: Dim) -> tuple[Dot, tuple[Any, ...]]:
    if site.has(3) and site.operands[3].size != 1:
        raise Unsupported("its right operand is no constant, and has several zero points")
    (depth, columns), width = site.operands[1].shape[-2:], product_tile().width
    dot, padded = Dot(cg.dot_operand(narrow=False)), matrices * ceil_div(columns, width) * width
    source, zero = site.dense(1), site.dense(3) if site.has(3) else _ZERO
    codes = site.builder.allocate(UINT8, (padded, ceil_div(depth, dot.group), dot.group))
    b = codes, (None, None, None), *(site.builder.allocate(INT32, (padded,)) for _ in range(2))
    site.call(
        stage_columns.specialise(source=site.scalar(1), dot=dot), source, zero, b, matrices, depth, columns
    )
    return dot, b


def _row_zero_points(site: Site) -> tuple[Tensor, Dim]:
    if not site.has(2):
        return site.builder.constant(_ZERO), 0
    count = site.operands[2].size
    if count != 1 and count != product(site.operands[0].shape[:-1]):
        raise Unsupported("its matrices share their rows' zero points")
    return site.dense(2), 0 if count == 1 else 1


@lowers("com.microsoft.MatMulNBits")
def block_product(site: Site) -> Tensor:
    """The operand stays float32, unless the node's `accuracy_level` asks for int8."""
    site.require_type(FLOAT32)
    settings = site.operator
    if site.has(4) or site.has(5) or site.operands[1].size == 0:
        raise Unsupported("no kernel for blocks that g_idx lists, or for empty weights")
    if settings.block_size not in BLOCK_SIZES:
        raise Unsupported(f"no kernel for blocks of {settings.block_size}")
    codes, scales, *zero_points = _weights(site, 1, 2, 3)
    zeros: Any = "middle" if not site.has(3) else "integer" if is_integer(site.operands[3].dtype) else "real"
    coding = Coding(settings.bits, settings.block_size, scalar_of(site.operands[2].dtype), zeros)
    b = (
        _by_columns(site, codes, INT32),
        _by_columns(site, scales, site.operands[2].dtype),
        _zero_point_panels(site, zero_points[0], coding) if zero_points else None,
    )
    (a, a_stride), rows = rows_of(site, 0), product(site.operands[0].shape[:-1])
    in_bytes = (
        settings.accuracy_level == _INT8_LEVEL
        and settings.K % coding.block == 0
        and gains_from_rounding(coding)
    )
    rounded: tuple[Tensor | None, ...] = None, None
    if in_bytes:
        rounded = tuple(
            site.builder.allocate(FLOAT32, (rows, settings.blocks, words)) for words in (coding.block // 4, 2)
        )
        site.call(round_rows.specialise(coding=coding), a, a_stride, rounded, rows, settings.blocks)
    epilogue, operands = take_epilogue(site)
    kernel = block_matmul.specialise(coding=coding, in_bytes=in_bytes, epilogue=epilogue)
    result = site.new_result()
    sizes = rows, settings.K, settings.N
    site.call(kernel, a, a_stride, rounded, b, result, *sizes, operands, flops=2 * product(sizes))
    return result


def _by_columns(site: Site, weight: Weight, unit: np.dtype[Any]) -> Array:
    """A weight that lists each column's items in turn, as panels of those items."""
    columns, slabs = site.operator.N, site.builder.weights.slabs
    dtype, shape = weight.dtype.numpy(), weight.shape.numpy()
    return site.builder.weights.packed(
        [weight],
        ("columns", columns),
        lambda array: pack_weights(
            np.ascontiguousarray(array).reshape(columns, -1).view(unit).T, slabs=slabs
        ),
        lambda packed, _: unpack_weights(packed, columns).T.copy().view(dtype).reshape(shape),
    )


def _zero_point_panels(site: Site, weight: Weight, coding: Coding) -> Array:
    offsets, dtype = site.operator.offsets, FLOAT32 if coding.zeros == "real" else UINT8
    return site.builder.weights.packed(
        [weight],
        ("zero points", site.operator.N, site.operator.blocks, coding),
        lambda points: pack_weights(offsets(points).astype(dtype).T),
    )


@lowers("com.microsoft.GatherBlockQuantized")
def gather_quantised(site: Site) -> Tensor:
    site.require_type(UINT8)
    settings, (data, _, scales, *_) = site.operator, site.operands
    if data.ndim != 2 or (settings.gather_axis % 2, settings.quantize_axis % 2) != (0, 1):
        raise Unsupported("it gathers no rows of a matrix whose blocks lie along them")
    rows, length = data.shape[0], data.shape[1] * (8 // settings.bits)
    block = settings.block_size or length
    if length == 0 or scales.shape != (rows, ceil_div(length, block)):
        raise Unsupported("its blocks share scales")
    table = site.dense(0), site.dense(2), site.dense(3) if site.has(3) else None, rows, length, block
    indices, result = site.dense(1), site.new_result()
    kernel = gather_blocks.specialise(
        bits=settings.bits,
        has_zeros=site.has(3),
        index=scalar_of(indices.dtype),
        scalar=scalar_of(result.dtype),
    )
    site.call(kernel, table, indices, result, indices.size, traffic=result.size * result.dtype.itemsize)
    return result
