"""(a - a's zero points) @ (b - b's zero points) on bytes, exactly, in int32.

The bytes are multiplied as they are. Sums of a's rows and of b's columns then account for the zero points.
"""

from __future__ import annotations

from typing import NamedTuple

from whynx import codegen as cg
from whynx.codegen import Int, Int32s, Pointer, Scalar, Value, kernel, loop
from whynx.kernels.epilogues import Epilogue, EpilogueOperands
from whynx.kernels.expressions import operand
from whynx.kernels.matmul import BLOCK_COLUMNS, Grid, finish
from whynx.kernels.quantised.integer_weights import Dot
from whynx.kernels.tiles import Tile, bands, product_tile
from whynx.kernels.walking import vectors

INTEGER_SUMS = Epilogue(operand(0, cg.i32))
_BLOCK_ROWS = 132


class Rows(NamedTuple):
    """The left operand, as `Dot.left` and in whole words."""

    words: Int32s
    stride: Int  # in words
    zeros: Pointer  # as the model gives them
    zero_stride: Int
    totals: Int32s  # needed only if the weights have zeros


class Columns(NamedTuple):
    """The arrays of `IntegerWeights`. Without zeros, that pointer is null."""

    codes: Pointer
    totals: Int32s
    zeros: Int32s


def _shift(source: Scalar, dot: Dot) -> int:
    """What staging adds to each code."""
    return {(cg.u8, cg.i8): -128, (cg.i8, cg.u8): 128}.get((source, dot.left), 0)


@kernel
def stage_rows(
    a: Pointer, out: Int32s, totals: Int32s, rows: Int, depth: Int, *, source: Scalar, dot: Dot
) -> None:
    """Dense rows of bytes as `dot.left`, each in whole words, and the sum of each row as staged."""
    words, lanes = cg.ceil_div(depth, dot.group), 2 * cg.lanes()
    for start, stop in cg.parallel_ranges(rows, cycles=rows * depth // 8):
        for row in loop(start, stop):
            staged, total = (out + row * words).of(dot.left), cg.Variable(cg.zeros(cg.i32, lanes))
            for k, count in vectors(depth, lanes):
                codes = a.of(source).load(row * depth + k, lanes=lanes, count=count).to(cg.i16)
                staged.store(k, (codes + _shift(source, dot)).to(dot.left), count=count)
                total.value += codes.to(cg.i32)
            totals[row] = cg.sum_lanes(total.value) + (depth * _shift(source, dot)).to(cg.i32)


@kernel
def integer_matmul(
    a: Rows,
    b: Columns,
    out: Pointer,
    rows: Int,
    words: Int,
    columns: Int,
    operands: EpilogueOperands,
    *,
    source: Scalar,
    dot: Dot,
    epilogue: Epilogue = INTEGER_SUMS,
) -> None:
    """out[rows, columns] = epilogue(the product), where out is dense. a had the type `source` before staging."""
    grid, width = Grid(1, rows, 2 * words, columns, _BLOCK_ROWS), product_tile().width
    for task in cg.parallel(grid.blocks, cycles=grid.cycles):
        block, sums = grid.block(task), cg.scratch(cg.i32, _BLOCK_ROWS * BLOCK_COLUMNS)
        left = a._replace(
            words=a.words + block.row * a.stride,
            zeros=a.zeros + block.row * a.zero_stride,
            totals=a.totals + block.row,
        )
        for j in loop(0, block.columns, width):
            column = block.column + j
            zeros = cg.select_pointer(b.zeros.address == 0, b.zeros, b.zeros + column)
            panel = Columns(b.codes + column * words * dot.group, b.totals + column, zeros)
            _multiply_panel.specialise(source=source, dot=dot).call(left, panel, sums + j, block.rows, words)
        finish(sums, block, out, columns, epilogue, operands)


@kernel
def _multiply_panel(
    a: Rows, b: Columns, sums: Int32s, rows: Int, words: Int, *, source: Scalar, dot: Dot
) -> None:
    """The next panel is fetched meanwhile."""
    tile, lanes = product_tile(), cg.lanes()
    step = tile.width * dot.group
    pace, ahead = cg.ceil_div(step, cg.ceil_div(rows, tile.rows)), cg.Variable(words * step)
    for row, height in bands(rows, tile):
        out = sums + row * BLOCK_COLUMNS
        for case in cg.switch(height, range(1, tile.rows + 1)):
            starts = [a.words + (row + i) * a.stride for i in range(case)]
            products = _multiply_tile(starts, b.codes, words, dot, (b.codes + ahead.value, pace))
            for i, j in products:
                zero = a.zeros.of(source)[(row + i) * a.zero_stride].to(cg.i32) + _shift(source, dot)
                out.store(i * BLOCK_COLUMNS + j * lanes, products[i, j] - zero * b.totals.load(j * lanes))
        ahead.value += pace * words
    with cg.when(b.zeros.address != 0):
        for row in loop(rows):
            out = sums + row * BLOCK_COLUMNS
            out.store(0, out.load(lanes=tile.width) - a.totals[row] * b.zeros.load(lanes=tile.width))


def _multiply_tile(
    rows: list[Pointer], panel: Pointer, words: Value, dot: Dot, prefetch: tuple[Pointer, Value]
) -> cg.Registers:
    tile, each = Tile(len(rows), product_tile().vectors), cg.lanes() * dot.group
    sums, (ahead, pace) = cg.zeroed_registers(*tile, cg.i32), prefetch
    for copy, k in enumerate(loop(words, unroll=2 if tile.rows > 3 else 1)):
        weights = [
            panel.of(cg.i8).load((k * tile.vectors + j) * each, lanes=each) for j in range(tile.vectors)
        ]
        weights = [weight.to(cg.SIGNED[dot.left.size]) for weight in weights]
        if copy % 2 == 0:
            ahead.prefetch(k * pace, level=2)
        for i, row in enumerate(rows):
            codes = cg.splat(row[k]).view(dot.left)
            for j, weight in enumerate(weights):
                sums[i, j] = cg.add_dot_products(sums[i, j], codes, weight, small_weights=dot.small_weights)
    return sums
