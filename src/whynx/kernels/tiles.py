"""The inner loop of every float32 product: a few rows times one panel of columns, in registers.

Each sum is taken in the same order, whatever tile it falls in. The kernels here are compiled once for all
who call them.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from whynx import codegen as cg
from whynx.codegen import Floats, Index, Int, Pointer, Scalar, Value, kernel, loop

_RUN = 192  # terms summed in a register. Runs are then added up, which rounds far less than one long sum.
_VECTORS_FOR_ONE_ROW = 8  # one row has too few sums in a panel to hide the latency of an FMA


class Tile(NamedTuple):
    rows: int
    vectors: int

    @property
    def width(self) -> int:
        return self.vectors * cg.lanes()


def product_tile() -> Tile:
    """As many sums as fit beside a row of the panel and one broadcast value."""
    return Tile(6, 4 if cg.target().registers >= 32 else 2)


class Matrix(NamedTuple):
    """Strides count elements."""

    data: Pointer
    row_stride: Int
    column_stride: Int

    def moved(self, row: Index, column: Index) -> Matrix:
        return self._replace(data=self.data + row * self.row_stride + column * self.column_stride)


class Panels(NamedTuple):
    """Dense matrices of `tile.width` columns each, `stride` elements apart."""

    data: Pointer
    panels: Int
    stride: Int


class Sums(NamedTuple):
    data: Floats
    row_stride: Int
    accumulate: Int  # 0 to overwrite them

    def moved(self, row: Index, column: Index) -> Sums:
        return self._replace(data=self.data + row * self.row_stride + column)


class Upcoming(NamedTuple):
    """Memory that the caller needs next, to fetch while the FMA units are busy. Any addresses will do."""

    panel: Pointer
    results: Floats  # with an element for each sum
    residual: Floats  # likewise
    row_stride: Int


@kernel
def multiply_panels(
    a: Floats,
    a_stride: Int,
    b: Panels,
    sums: Sums,
    rows: Int,
    depth: Int,
    upcoming: Upcoming,
    *,
    tile: Tile,
    weights: Scalar = cg.f32,
) -> None:
    """sums[rows, b.panels * tile.width] = a[rows, depth] @ b, for weights that stream in from memory.

    Each panel is prefetched during the one before it, and the upcoming one during the last.
    """
    left, data = Matrix(a, a_stride, cg.as_value(1)), b.data.of(weights)
    done, together = cg.Variable(0), _VECTORS_FOR_ONE_ROW // tile.vectors
    with cg.when(rows == 1):
        for first in loop(0, b.panels - (together - 1), together):
            panels = [data + (first + each) * b.stride for each in range(together)]
            _multiply_tile(left, panels, sums.moved(0, first * tile.width), depth, Tile(1, tile.vectors))
            done.value = first + together

    pace = cg.ceil_div(tile.width * weights.size, cg.ceil_div(rows, tile.rows))
    for number in loop(done.value, b.panels):
        panel, column = data + number * b.stride, number * tile.width
        ahead = cg.Variable(
            cg.select(number + 1 < b.panels, (panel + b.stride).address, upcoming.panel.address)
        )
        for row, height in bands(rows, tile):
            for i in loop(row, row + height):
                for j, block in product(
                    range(0, tile.width, cg.CACHE_LINE // 4), (upcoming.results, upcoming.residual)
                ):
                    block.prefetch(i * upcoming.row_stride + column + j, level=2)
            prefetch = Pointer.at(ahead.value), pace
            for case in cg.switch(height, range(1, tile.rows + 1)):
                _multiply_tile(
                    left.moved(row, 0),
                    [panel],
                    sums.moved(row, column),
                    depth,
                    Tile(case, tile.vectors),
                    prefetch,
                )
            ahead.value += pace * depth


@kernel
def multiply_cached_panel(
    a: Matrix, panel: Floats, sums: Sums, rows: Int, depth: Int, *, tile: Tile, dense_rows: bool = False
) -> None:
    """sums[rows, tile.width] = a[rows, depth] @ panel, for a panel that was just written.

    `dense_rows` promises that a's column stride is 1.
    """
    a = Matrix(a.data.of(cg.f32), a.row_stride, cg.as_value(1) if dense_rows else a.column_stride)
    for row, height in bands(rows, tile):
        for case in cg.switch(height, range(1, tile.rows + 1)):
            _multiply_tile(a.moved(row, 0), [panel], sums.moved(row, 0), depth, Tile(case, tile.vectors))


def bands(rows: Value, tile: Tile) -> Iterator[tuple[Value, Value]]:
    """Each tile's first row and height. Two middling tiles keep the FMA units busy; a thin one cannot."""
    row = cg.Variable(0)
    with cg.while_loop(lambda: row.value < rows):
        left = rows - row.value
        height = cg.select(left <= tile.rows, left, cg.smaller((left + 1) // 2, tile.rows))
        yield row.value, height
        row.value += height


def _unrolling(tile: Tile) -> int:
    """Thin tiles wait for latency or memory anyway. In a long body of wide ones, LLVM spills the sums."""
    return 1 if tile.rows < 4 else 2 if tile.vectors > 2 else 8 if tile.rows == 6 else 4


def _multiply_tile(
    a: Matrix,
    panels: list[Pointer],
    out: Sums,
    depth: Value,
    tile: Tile,
    prefetch: tuple[Pointer, Value] | None = None,
) -> None:
    """A series of rank-1 updates. `prefetch` is where to start, and how many bytes to move on each step."""
    lanes, rows = cg.lanes(), [a.data + i * a.row_stride for i in range(tile.rows)]
    for first in loop(0, cg.larger(depth, 1), _RUN):
        sums = cg.zeroed_registers(tile.rows, tile.vectors * len(panels))
        steps = loop(first, cg.smaller(first + _RUN, depth), unroll=_unrolling(tile))
        for copy, k in enumerate(steps):
            weights = [
                (panel + k * tile.width).load(j * lanes) for panel in panels for j in range(tile.vectors)
            ]
            if prefetch and (copy % 2 == 0 or tile.width > 16):
                start, pace = prefetch
                start.prefetch(k * pace, level=2)
                if tile.width > 32:
                    start.prefetch(k * pace + pace // 2, level=2)
            for i, row in enumerate(rows):
                value = cg.splat(row[k * a.column_stride])
                for j, weight in enumerate(weights):
                    sums[i, j] = cg.fma(value, weight, sums[i, j])
        with cg.when((out.accumulate | first) != 0):
            for i, j in sums:
                sums[i, j] += out.data.load(i * out.row_stride + j * lanes)
        for i, j in sums:
            out.data.store(i * out.row_stride + j * lanes, sums[i, j])
