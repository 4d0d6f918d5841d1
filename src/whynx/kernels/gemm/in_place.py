"""A few rows times a matrix that is read where it lies: they would not repay packing it.

The sums lie as [blocks of columns, rows, BLOCK_COLUMNS].
"""

from __future__ import annotations

from typing import Literal, TypeAlias

import whynx.codegen as cg
from whynx.codegen import Floats, Int, Value, kernel, loop
from whynx.kernels.gemm.blocking import BLOCK_COLUMNS
from whynx.kernels.gemm.tile_loops import RUN, Matrix
from whynx.kernels.loops import vectors

# What is dense: the right operand's rows, or else its columns and the left operand's rows.
DenseLines: TypeAlias = Literal["rows", "columns"]

MOST_SUMS = 16 << 10
_COLUMNS = 4
_SHORTEST_DOT = 16  # vectors; a shorter one does not repay adding up its lanes


def suits_in_place(dense: DenseLines, rows: Value, depth: Value, columns: Value) -> Value:
    is_few = rows <= cg.tuning().few_rows
    if dense == "rows":
        return (rows == 1) | (is_few & (columns >= BLOCK_COLUMNS))
    return (rows == 1) | (columns <= _COLUMNS) | (is_few & (depth >= _SHORTEST_DOT * cg.lanes()))


def _place(row: cg.Index, column: Value, rows: Value) -> Value:
    return (column // BLOCK_COLUMNS * rows + row) * BLOCK_COLUMNS + column % BLOCK_COLUMNS


@kernel
def add_rows(a: Matrix, b: Matrix, sums: Floats, rows: Int, depth: Int, columns: Int) -> None:
    """Each sum is taken in the order of a packed matmul's."""
    a, b = (each._replace(data=each.data.of(cg.f32)) for each in (a, b))
    run, size = cg.scratch(cg.f32, MOST_SUMS), cg.ceil_div(columns, BLOCK_COLUMNS) * rows * BLOCK_COLUMNS
    for at in loop(0, size, cg.lanes()):
        for each in (sums, run):
            each.store(at, cg.zeros())
    # Rows that stream side by side, two vectors of each, in half of the registers.
    steps, wide = cg.target().registers // 4, 2 * cg.lanes()
    whole = columns & -wide
    for first in loop(0, depth, RUN):
        stop = cg.smaller(first + RUN, depth)
        for k in loop(first, stop & -steps, steps):
            with cg.when(rows == 1):  # its factors stay in registers
                factors = [a.moved(0, k + step).data[0] for step in range(steps)]
                for column in loop(0, whole, wide):
                    total = run.load(column, lanes=wide)
                    for step, factor in enumerate(factors):
                        total = cg.fma(factor, b.moved(k + step, 0).data.load(column, lanes=wide), total)
                    run.store(column, total)
            with cg.otherwise():
                for column in loop(0, whole, wide):
                    lines = [b.moved(k + step, 0).data.load(column, lanes=wide) for step in range(steps)]
                    _add_steps(a, k, lines, run + _place(0, column, rows), rows)
        for k in loop(first, stop):
            for column in loop(cg.select(k < stop & -steps, whole, 0), columns, cg.lanes()):
                line = b.moved(k, 0).data.load(column, count=columns - column)
                _add_steps(a, k, [line], run + _place(0, column, rows), rows)
        for at in loop(0, size, cg.lanes()):
            sums.store(at, sums.load(at) + run.load(at))
            run.store(at, cg.zeros())


def _add_steps(a: Matrix, k: Value, lines: list[Value], sums: Floats, rows: Value) -> None:
    for i in loop(rows):
        total = sums.load(i * BLOCK_COLUMNS, lanes=lines[0].lanes)
        for step, line in enumerate(lines):
            total = cg.fma(a.moved(i, k).data[step * a.column_stride], line, total)
        sums.store(i * BLOCK_COLUMNS, total)


@kernel
def dot_columns(a: Matrix, b: Matrix, sums: Floats, rows: Int, depth: Int, columns: Int) -> None:
    a, b = (each._replace(data=each.data.of(cg.f32)) for each in (a, b))
    tallest, run = cg.target().registers // 8, RUN * cg.lanes()
    for at in loop(0, cg.ceil_div(columns, BLOCK_COLUMNS) * rows * BLOCK_COLUMNS, cg.lanes()):
        sums.store(at, cg.zeros())
    for column in loop(0, columns, _COLUMNS):
        lines = [b.data + cg.smaller(column + j, columns - 1) * b.column_stride for j in range(_COLUMNS)]
        for is_single in cg.both_ways(rows == 1):
            height = 1 if is_single else tallest
            for top in loop(0, rows, height):
                starts = [a.data + cg.smaller(top + i, rows - 1) * a.row_stride for i in range(height)]
                for first in loop(0, depth, run):
                    totals = cg.zeroed_registers(height, _COLUMNS)
                    for k, count in vectors(cg.smaller(depth - first, run)):
                        left, right = (
                            [(x + first).load(k, count=count) for x in xs] for xs in (starts, lines)
                        )
                        for line in () if is_single else lines:
                            (line + first).prefetch(_COLUMNS * b.column_stride + k, level=2)
                        for i, j in totals:
                            totals[i, j] = cg.fma(left[i], right[j], totals[i, j])
                    for i in range(height):
                        with cg.when(top + i < rows):
                            out = sums + _place(top + i, column, rows)
                            found = _sum_each([totals[i, j] for j in range(_COLUMNS)])
                            out.store(0, out.load(lanes=_COLUMNS) + found)


def _sum_each(parts: list[Value]) -> Value:
    """The sum of each vector's lanes, side by side."""
    size = len(parts)
    short = [sum((pieces := cg.split(part, part.lanes // size))[1:], pieces[0]) for part in parts]
    first, *rest = cg.transpose(short)
    return sum(rest, first)
