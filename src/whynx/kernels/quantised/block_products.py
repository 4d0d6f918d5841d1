"""float32 rows times weights of 2, 4 or 8 bits, which have a scale and a zero point for each block of depth.

One row meets the codes in registers. More rows share a slice of a panel that is expanded in the cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from whynx import codegen as cg
from whynx.codegen import Floats, Int, Int32s, Pointer, Scalar, Value, kernel, loop
from whynx.kernels.epilogues import PLAIN, Epilogue, EpilogueOperands
from whynx.kernels.matmul import BLOCK_COLUMNS, Grid, finish
from whynx.kernels.tiles import multiply_cached_panel, product_tile

_BLOCK_ROWS = 132
_SLICE = 192  # steps of depth that are expanded at a time
_BYTES_AHEAD = 2048
_MANTISSA, _EXPONENT, _BIAS = 23, 0x7F800000, 127


class Coding(NamedTuple):
    bits: int
    block: int  # steps of depth, which fill whole words
    scales: Scalar = cg.f32
    zeros: Literal["middle", "integer", "real"] = "middle"  # the middle code, or stored as uint8 or float32

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def words(self) -> int:
        return self.block // self.per_word


class Blocks(NamedTuple):
    """Each is a matrix in the panels of `pack_weights`: [blocks * coding.words, columns] or [blocks, columns]."""

    codes: Int32s
    scales: Pointer
    zeros: Pointer

    def moved(self, places: cg.Index, coding: Coding) -> Blocks:
        """That many scales further on."""
        zeros = self.zeros.of(cg.f32 if coding.zeros == "real" else cg.u8)
        return Blocks(
            self.codes + places * coding.words, self.scales.of(coding.scales) + places, zeros + places
        )


@kernel
def block_matmul(
    a: Floats,
    a_stride: Int,
    b: Blocks,
    out: Pointer,
    rows: Int,
    depth: Int,
    columns: Int,
    operands: EpilogueOperands,
    *,
    coding: Coding,
    epilogue: Epilogue = PLAIN,
) -> None:
    """out[rows, columns] = epilogue(a[rows, depth] @ b), where out is dense and depth is at least 1."""
    grid = Grid(1, rows, depth, columns, _BLOCK_ROWS)
    for task in cg.parallel(grid.blocks, cycles=grid.cycles):
        block, sums = grid.block(task), cg.scratch(cg.f32, _BLOCK_ROWS * BLOCK_COLUMNS)
        panels = b.moved(block.column * cg.ceil_div(depth, coding.block), coding)
        _multiply_block.specialise(coding=coding).call(
            a + block.row * a_stride, a_stride, panels, sums, block.rows, depth, block.columns
        )
        finish(sums, block, out, columns, epilogue, operands)


@kernel
def _multiply_block(
    a: Floats, a_stride: Int, b: Blocks, sums: Floats, rows: Int, depth: Int, columns: Int, *, coding: Coding
) -> None:
    tile, blocks = product_tile(), cg.ceil_div(depth, coding.block)
    with cg.when((rows == 1) & (depth % coding.block == 0)):
        poison = cg.Variable(cg.zeros(lanes=tile.width))
        for j in loop(0, columns, tile.width):
            total = _multiply_row(a, b.moved(j * blocks, coding), blocks, coding)
            sums.store(j, total)
            poison.value += total * 0.0
        # Scaling a block's sum, not its weights, could change which results are infinite or NaN.
        cg.return_if(~cg.any_lane(cg.is_nan(poison.value)))

    steps = max(_SLICE // coding.block, 1) * coding.block
    expanded = cg.scratch(cg.f32, steps * tile.width)
    multiply = multiply_cached_panel.specialise(tile=tile, dense_rows=True)
    for j in loop(0, columns, tile.width):
        for k in loop(0, depth, steps):
            count = cg.smaller(depth - k, steps)
            part = b.moved(j * blocks + k // coding.block * tile.width, coding)
            _expand(expanded, part, cg.ceil_div(count, coding.block), coding)
            multiply.call((a + k, a_stride, 1), expanded, (sums + j, BLOCK_COLUMNS, k), rows, count)


def _multiply_row(a: Pointer, panel: Blocks, blocks: Value, coding: Coding) -> Value:
    width = product_tile().width
    total = cg.Variable(cg.zeros(lanes=width))
    for number in loop(blocks):
        block = panel.moved(number * width, coding)
        sums = [cg.Variable(cg.zeros(lanes=width)) for _ in range(2)]
        for first, place, codes in _centred_codes(block, coding):
            partial = sums[place % len(sums)]
            partial.value = cg.fma((a + number * coding.block + first)[place], codes, partial.value)
        total.value = cg.fma(sums[0].value + sums[1].value, block.scales.load(lanes=width), total.value)
    return total.value


def _expand(out: Pointer, panel: Blocks, blocks: Value, coding: Coding) -> None:
    width = product_tile().width
    for number in loop(blocks):
        block = panel.moved(number * width, coding)
        scales = block.scales.load(lanes=width)
        for first, place, codes in _centred_codes(block, coding):
            (out + (number * coding.block + first) * width).store(place * width, codes * scales)


def _centred_codes(block: Blocks, coding: Coding) -> Iterator[tuple[Value, int, Value]]:
    """Each row of a block less its zero points, exactly. Its step of depth is a word's first, plus a place.

    A code stays where it lies in a float's mantissa, under an exponent that makes its last bit worth 1.
    So one mask and one subtraction convert it.
    """
    width, bits = product_tile().width, coding.bits
    zeros = cg.splat(2.0 ** (bits - 1), width) if coding.zeros == "middle" else block.zeros.load(lanes=width)
    block.scales.prefetch(_BYTES_AHEAD // 4 // coding.words)
    for word in loop(coding.words):
        for line in range(0, 4 * width, cg.CACHE_LINE):
            (block.codes + word * width).of(cg.u8).prefetch(_BYTES_AHEAD + line)
        packed = block.codes.load(word * width, lanes=width)
        for half in (0, 16):
            floats = packed.view(cg.u32) >> half | _EXPONENT
            for shift in range(0, 16, bits):
                mask = (_BIAS + _MANTISSA - shift) << _MANTISSA | (2**bits - 1) << shift
                raised, unit = (floats & mask).view(cg.f32), 2.0 ** (_MANTISSA - shift)
                centred = (
                    raised - unit - zeros if coding.zeros == "real" else raised - (zeros.to(cg.f32) + unit)
                )
                yield word * coding.per_word, (half + shift) // bits, centred
