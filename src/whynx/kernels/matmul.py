"""Matrix products: by packed weights, and of two run-time operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from whynx import codegen as cg
from whynx.codegen import Floats, Int, Pointer, Scalar, Value, kernel, loop
from whynx.kernels.epilogues import PLAIN, Epilogue, EpilogueOperands
from whynx.kernels.packing import pack_panel
from whynx.kernels.tiles import (
    Matrix,
    Panels,
    Sums,
    Upcoming,
    multiply_cached_panel,
    multiply_panels,
    product_tile,
)
from whynx.kernels.walking import PerAxis, interleaved, offset, product, unravel

# A task's block of the result. Its sums, its rows of `a` and two panels share the L2 cache.
_BLOCK_ROWS = 66
BLOCK_COLUMNS = 64
_BLOCK_DEPTH = 1536
_PACKING_ROWS = 264  # a task that packs its own panels needs more rows to repay it


class Batch(NamedTuple):
    """Matrices along `rank` leading axes. Strides count elements, and are 0 on an axis that is broadcast."""

    data: Floats
    strides: PerAxis
    row_stride: Int
    column_stride: Int


class Block(NamedTuple):
    row: Value
    rows: Value
    column: Value
    columns: Value


class Grid:
    """Results cut into blocks of even height, numbered along their rows. They narrow to feed all threads."""

    def __init__(self, matrices: cg.Index, rows: Value, depth: Value, columns: Value, tallest: int) -> None:
        self._rows, self._columns, tile = rows, columns, product_tile()
        self.cycles = matrices * product_cycles(rows, depth, columns)
        self._height = cg.ceil_div(rows, cg.ceil_div(rows, tallest) * tile.rows) * tile.rows
        down, helpers = cg.ceil_div(rows, self._height), cg.useful_threads(self.cycles)
        too_few = matrices * down * cg.ceil_div(columns, BLOCK_COLUMNS) < 2 * helpers - 1
        self._width = cg.select(too_few, tile.width, BLOCK_COLUMNS)
        self._across = cg.ceil_div(columns, self._width)
        self.blocks = cg.select(rows > 0, down * self._across, 0)

    def block(self, number: Value) -> Block:
        down, across = cg.divide_toward_zero(number, self._across)
        row, column = down * self._height, across * self._width
        rows = cg.smaller(self._rows - row, self._height)
        return Block(row, rows, column, cg.smaller(self._columns - column, self._width))


def product_cycles(rows: Value, depth: Value, columns: Value) -> Value:
    """With few rows, the time goes to reading the other operand."""
    return cg.larger(rows, 4) * (depth + 16) * columns // (2 * cg.lanes())


@kernel
def matmul(
    a: Floats,
    a_stride: Int,
    packed: Pointer,
    out: Pointer,
    out_stride: Int,
    rows: Int,
    depth: Int,
    columns: Int,
    operands: EpilogueOperands,
    *,
    epilogue: Epilogue = PLAIN,
    weights: Scalar = cg.f32,
) -> None:
    """out[rows, columns] = epilogue(a[rows, depth] @ b), where `packed` is `pack_weights(b)`.

    The strides are those of rows. out may be one of the epilogue's "full" operands.
    """
    tile, grid = product_tile(), Grid(1, rows, depth, columns, _BLOCK_ROWS)
    multiply = multiply_panels.specialise(tile=tile, weights=weights)
    full = dict(zip(epilogue.operands, operands)).get("full", out)
    for task in cg.parallel(grid.blocks, cycles=grid.cycles):
        block = grid.block(task)
        sums = cg.scratch(cg.f32, _BLOCK_ROWS * BLOCK_COLUMNS)
        first = packed.of(weights) + block.column * depth
        results, residual = (each.of(cg.f32) + block.row * out_stride + block.column for each in (out, full))
        step = cg.select(rows == 1, cg.larger(depth, 1), _BLOCK_DEPTH)
        for k in loop(0, cg.larger(depth, 1), step):
            part = a + block.row * a_stride + k
            panels = Panels(
                first + k * tile.width, cg.ceil_div(block.columns, tile.width), depth * tile.width
            )
            following = cg.select(k + step < depth, (k + step) * tile.width, block.columns * depth)
            upcoming = Upcoming(first + following, results, residual, out_stride)
            multiply.call(
                part,
                a_stride,
                panels,
                (sums, BLOCK_COLUMNS, k),
                block.rows,
                cg.smaller(depth - k, step),
                upcoming,
            )
        finish(sums, block, out, out_stride, epilogue, operands)


@kernel
def batched_matmul(
    a: Batch,
    b: Batch,
    out: Pointer,
    batch: PerAxis,
    rows: Int,
    depth: Int,
    columns: Int,
    operands: EpilogueOperands,
    *,
    rank: int,
    epilogue: Epilogue = PLAIN,
) -> None:
    """out[*batch, rows, columns] = epilogue(a @ b), where out is dense. `rank` may be 0.

    The epilogue's "row" and "column" operands are the same for every matrix.
    """
    tile, matrices = product_tile(), product(batch)
    grid = Grid(matrices, rows, depth, columns, _PACKING_ROWS)
    multiply = multiply_cached_panel.specialise(tile=tile)
    for task in cg.parallel(matrices * grid.blocks, cycles=grid.cycles):
        matrix, number = cg.divide_toward_zero(task, grid.blocks)
        position, block = unravel(matrix, batch), grid.block(number)
        left = a.data + offset(position, a.strides) + block.row * a.row_stride
        right = b.data + offset(position, b.strides) + block.column * b.column_stride
        sums = cg.scratch(cg.f32, _PACKING_ROWS * BLOCK_COLUMNS)
        panel = cg.scratch(cg.f32, _BLOCK_DEPTH * tile.width)
        for k in loop(0, cg.larger(depth, 1), _BLOCK_DEPTH):
            steps = cg.smaller(depth - k, _BLOCK_DEPTH)
            for j in loop(0, block.columns, tile.width):
                source = Matrix(right + k * b.row_stride + j * b.column_stride, b.row_stride, b.column_stride)
                pack_panel.specialise(width=tile.width).call(source, panel, steps, block.columns - j)
                part = Matrix(left + k * a.column_stride, a.row_stride, a.column_stride)
                target = Sums(sums + j, cg.as_value(BLOCK_COLUMNS), k)
                multiply.call(part, panel, target, block.rows, steps)
        finish(sums, block, out, columns, epilogue, operands, matrix * rows * columns)


def finish(
    sums: Pointer,
    block: Block,
    out: Pointer,
    out_stride: Value,
    epilogue: Epilogue,
    operands: Sequence[Pointer],
    origin: cg.Index = 0,
) -> None:
    for i in loop(block.rows):
        row = block.row + i
        for j, lanes, count in interleaved(block.columns, cg.lanes(), epilogue.expression.cycles):
            column = block.column + j
            element = origin + row * out_stride + column
            total = sums.load(i * BLOCK_COLUMNS + j, lanes=lanes)
            result = epilogue.finish(total, operands, row=row, column=column, element=element, count=count)
            out.of(epilogue.expression.scalar).store(element, result, count=count)
