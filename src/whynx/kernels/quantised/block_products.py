"""float32 rows times weights that are quantised in blocks.

One row meets the codes in registers. More rows share a slice of a panel that is expanded in the cache.
"""

from __future__ import annotations

from collections.abc import Iterator

from whynx import codegen as cg
from whynx.codegen import Floats, Int, Pointer, Value, kernel, loop
from whynx.kernels.epilogues import PLAIN, Epilogue, EpilogueOperands
from whynx.kernels.matmul import BLOCK_COLUMNS, Grid, finish
from whynx.kernels.quantised.blocks import Blocks, Coding
from whynx.kernels.quantised.rounded_rows import RoundedRows, multiply_rounded
from whynx.kernels.tiles import multiply_cached_panel, product_tile

_BLOCK_ROWS = 132
_SLICE = 384  # steps of depth that are expanded at a time
_MANTISSA, _EXPONENT, _BIAS = 23, 0x7F800000, 127


@kernel
def block_matmul(
    a: Floats,
    a_stride: Int,
    rounded: RoundedRows,
    b: Blocks,
    out: Pointer,
    rows: Int,
    depth: Int,
    columns: Int,
    operands: EpilogueOperands,
    *,
    coding: Coding,
    in_bytes: bool = False,
    epilogue: Epilogue = PLAIN,
) -> None:
    """out[rows, columns] = epilogue(a[rows, depth] @ b), where out is dense and depth is at least 1.

    If `in_bytes`, the product is of `rounded`, which `round_rows` made of a.
    """
    grid, width = Grid(1, rows, depth, columns, _BLOCK_ROWS), product_tile().width
    blocks = cg.ceil_div(depth, coding.block)
    for task in cg.parallel(grid.blocks, cycles=grid.cycles):
        block, sums = grid.block(task), cg.scratch(cg.f32, _BLOCK_ROWS * BLOCK_COLUMNS)
        left, codes = a + block.row * a_stride, rounded.moved(block.row * blocks, coding)
        for j in loop(0, block.columns, width):
            panel = b.moved((block.column + j) * blocks, coding)
            multiply = _multiply_panel.specialise(coding=coding, in_bytes=in_bytes)
            multiply.call(left, a_stride, codes, panel, sums + j, block.rows, depth)
        finish(sums, block, out, columns, epilogue, operands)


@kernel
def _multiply_panel(
    a: Floats,
    a_stride: Int,
    rounded: RoundedRows,
    b: Blocks,
    sums: Floats,
    rows: Int,
    depth: Int,
    *,
    coding: Coding,
    in_bytes: bool,
) -> None:
    """The quick ways scale a block's sum, not its weights, so they leave infinities and NaN to the plain one."""
    tile, blocks = product_tile(), cg.ceil_div(depth, coding.block)
    b = b.moved(0, coding)
    if in_bytes:
        multiply_rounded(rounded, b, sums, rows, blocks, coding)
        cg.return_if(_are_finite(sums, rows))
    else:
        with cg.when((rows == 1) & (depth % coding.block == 0)):
            sums.store(0, _multiply_row(a, b, blocks, coding))
            cg.return_if(_are_finite(sums, 1))
    steps = max(_SLICE // coding.block, 1) * coding.block
    expanded = cg.scratch(cg.f32, steps * tile.width)
    multiply = multiply_cached_panel.specialise(tile=tile, dense_rows=True)
    for k in loop(0, depth, steps):
        count = cg.smaller(depth - k, steps)
        _expand(
            expanded,
            b.moved(k // coding.block * tile.width, coding),
            cg.ceil_div(count, coding.block),
            coding,
        )
        multiply.call((a + k, a_stride, 1), expanded, (sums, BLOCK_COLUMNS, k), rows, count)


def _are_finite(sums: Pointer, rows: cg.Index) -> Value:
    poison = cg.Variable(cg.zeros(lanes=product_tile().width))
    for row in loop(rows):
        poison.value += sums.load(row * BLOCK_COLUMNS, lanes=poison.value.lanes) * 0.0
    return ~cg.any_lane(cg.is_nan(poison.value))


def _multiply_row(a: Pointer, panel: Blocks, blocks: Value, coding: Coding) -> Value:
    width = product_tile().width
    total = cg.Variable(cg.zeros(lanes=width))
    for number in loop(blocks):
        block = panel.moved(number * width, coding)
        sums = [cg.Variable(cg.zeros(lanes=width)) for _ in range(2)]
        for first, place, codes in _centred_codes(block, coding):
            partial = sums[place % len(sums)]
            partial.value = cg.fma((a + number * coding.block + first)[place], codes, partial.value)
        total.value = cg.fma(sums[0].value + sums[1].value, block.scale(coding), total.value)
    return total.value


def _expand(out: Pointer, panel: Blocks, blocks: Value, coding: Coding) -> None:
    width = product_tile().width
    for number in loop(blocks):
        block = panel.moved(number * width, coding)
        scales = block.scale(coding)
        for first, place, codes in _centred_codes(block, coding):
            (out + (number * coding.block + first) * width).store(place * width, codes * scales)


def _centred_codes(block: Blocks, coding: Coding) -> Iterator[tuple[Value, int, Value]]:
    """Each row of a block less its zero points, exactly. Its step of depth is a word's first, plus a place.

    A code stays where it lies in a float's mantissa, under an exponent that makes its last bit worth 1.
    So one mask and one subtraction convert it.
    """
    bits, zeros = coding.bits, block.zero_points(coding)
    for word in loop(coding.words):
        packed = block.word(word)
        for half in (0, 16):
            floats = packed >> half | _EXPONENT
            for shift in range(0, 16, bits):
                mask = (_BIAS + _MANTISSA - shift) << _MANTISSA | (2**bits - 1) << shift
                raised, unit = (floats & mask).view(cg.f32), 2.0 ** (_MANTISSA - shift)
                centred = raised - unit - zeros if coding.zeros == "real" else raised - (zeros + unit)
                yield word * coding.per_word, (half + shift) // bits, centred
