"""3×3 convolution by Winograd's F(4×4, 3×3): 36 products for a patch of 16 outputs, in place of 144.

It reads the same packed filters as the direct form, and transforms a block of them just before use. So
they cross the memory bus at a quarter of their transformed size, and either form can be chosen at run time.
"""

# Machine loops are traced once, so their closures are called at once.
# ruff: noqa: B023

from __future__ import annotations

from collections.abc import Callable, Sequence

from whynx import codegen as cg
from whynx.codegen import Floats, Int, Value, fma, kernel, loop
from whynx.kernels.convolution.direct import convolve
from whynx.kernels.convolution.filters import Filters
from whynx.kernels.convolution.products import accumulate, even_tiles, prefetch_row, store_finished
from whynx.kernels.convolution.windows import Image, Result, Table, locate_rows, locate_taps
from whynx.kernels.epilogues import PLAIN, Epilogue, EpilogueOperands
from whynx.kernels.tiles import Tile, product_tile
from whynx.kernels.walking import vectors

FEWEST_CHANNELS, MOST_INPUTS = 24, 2048

# Polynomials are evaluated at 0, ±_A, ±_B and infinity. These round several times less than ±1 and ±2.
_A, _B = 0.625, 1.5
_POINTS = (0.0, _A, -_A, _B, -_B)
_SPAN, _PATCH = 6, 4
_PRODUCTS = _SPAN * _SPAN

_MOST_PATCHES = 54
_FEWEST_ROWS = 4
_DEPTH = 32  # inputs at a time, so that a line of transformed filters stays in the L1 cache
_PLANE_FLOATS = 32 << 10  # a task's transformed pixels, for each of the products


def _pixels_transform(d: Sequence[Value]) -> list[Value]:
    def end(x: Sequence[Value]) -> Value:
        return fma(x[0], (_A * _B) ** 2, fma(x[2], -(_A**2 + _B**2), x[4]))

    def pair(point: float, other: float) -> list[Value]:
        even, odd = fma(d[2], -(other**2), d[4]), fma(d[1], -(other**2), d[3])
        return [fma(odd, point, even), fma(odd, -point, even)]

    return [end(d), *pair(_A, _B), *pair(_B, _A), end(d[1:])]


def _filter_transform(g: Sequence[Value]) -> list[Value]:
    def pair(point: float) -> list[Value]:
        even = fma(g[2], point**2, g[0])
        return [fma(g[1], point, even), fma(g[1], -point, even)]

    return [g[0], *pair(_A), *pair(_B), g[2]]


def _products_transform(m: Sequence[Value]) -> list[Value]:
    """Lagrange's denominators are applied here, where there are fewest values to scale."""
    at_a, at_b = 1 / (2 * _A**2 * (_A**2 - _B**2)), 1 / (2 * _B**2 * (_B**2 - _A**2))
    even, odd = (m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])

    def power(k: int, rest: Value | None = None) -> Value:
        a, b = odd if k % 2 else even
        scale = at_b * _B**k
        return fma(a, at_a * _A**k, b * scale if rest is None else fma(b, scale, rest))

    return [power(0, m[0] * (_A * _B) ** -2), power(1), power(2), power(3, m[5])]


def _along_both_axes(
    transform: Callable[[Sequence[Value]], list[Value]],
    size: int,
    read: Callable[[int, Value], Value],
    write: Callable[[Value, int, Value], None],
) -> None:
    """Transform a 6×6 square into one of `size`, by way of the stack: it would not fit the registers."""
    lanes = cg.lanes()
    halfway = cg.local(cg.f32, _PRODUCTS * lanes)
    for x in loop(_SPAN):
        for y, value in enumerate(transform([read(y, x) for y in range(_SPAN)])):
            (halfway + x * lanes).store(y * _SPAN * lanes, value)
    for line in loop(size):
        row = halfway + line * (_SPAN * lanes)
        for column, value in enumerate(transform([row.load(x * lanes) for x in range(_SPAN)])):
            write(line, column, value)


def _plane(patches: Value, width: int) -> Value:
    """Floats between two products' matrices. An odd line keeps them out of each other's cache sets."""
    return patches * width | cg.CACHE_LINE // 4


@kernel
def _transform_pixels(sources: Table, patches: Int, inputs: Int, out: Floats) -> None:
    """out is [blocks of inputs, product, patch, input]: the order in which it is multiplied."""
    depth = _DEPTH
    plane = _plane(patches, depth)
    for patch in loop(patches):
        for channel, count in vectors(inputs):
            place = out + (channel // depth * _PRODUCTS * plane + patch * depth + channel % depth)
            _along_both_axes(
                _pixels_transform,
                _SPAN,
                lambda y, x: sources.pixel(y * _SPAN + x, patch).load(channel, count=count),
                lambda y, x, value: (place + y * _SPAN * plane).store(x * plane, value),
            )


def _transform_filters(
    block: Floats, tap_floats: Value, floats: Value, line: Value, out: Floats, size: int
) -> None:
    """One line of the 6×6 transformed filters."""
    taps = [[block + (3 * y + x) * tap_floats for y in range(3)] for x in range(3)]
    point = cg.vector_of((*_POINTS, 0, 0, 0), cg.f32)[line]
    for is_edge in cg.both_ways((line == 0) | (line == _SPAN - 1)):
        edge = cg.select(line == 0, 0, 6 * tap_floats)
        for at in loop(0, floats, cg.lanes()):
            if is_edge:
                g = [(top + edge).load(at) for top, _, _ in taps]
            else:
                g = [
                    fma(fma(low.load(at), point, middle.load(at)), point, top.load(at))
                    for top, middle, low in taps
                ]
            for x, value in enumerate(_filter_transform(g)):
                (out + at).store(x * size, value)


@kernel
def _multiply(
    pixels: Floats, patches: Int, panel: Floats, inputs: Int, tap_floats: Int, sums: Floats, *, tile: Tile
) -> None:
    """sums[product, patch, :] for one panel of filters. The panel after it in memory is prefetched."""
    depth, width = _DEPTH, tile.width
    size = depth * width + cg.CACHE_LINE // 4
    filters = cg.scratch(cg.f32, _SPAN * size)
    pixel_plane, sum_plane = _plane(patches, depth), _plane(patches, width)
    pace = cg.ceil_div(width * 4, cg.ceil_div(patches, tile.rows))
    tiles = cg.local(cg.i64, _MOST_PATCHES)
    count = cg.Variable(0)
    for _, height in even_tiles(patches, tile):
        tiles[count.value] = height
        count.value += 1
    for k in loop(0, inputs, depth):
        steps = cg.smaller(inputs - k, depth)
        upcoming = panel + cg.select(k + depth < inputs, (k + depth) * width, 9 * tap_floats)
        for line in loop(_SPAN):
            _transform_filters(panel + k * width, tap_floats, steps * width, line, filters, size)
            for x in loop(_SPAN):
                number = line * _SPAN + x
                # Each product prefetches a quarter of one of the next block's nine taps.
                ahead = cg.Variable(
                    (upcoming + (number // 4 * tap_floats + number % 4 * (depth * width // 4))).address
                )
                done = cg.Variable(0)
                for each in loop(count.value):
                    rows = pixels + ((k // depth * _PRODUCTS + number) * pixel_plane + done.value * depth)
                    out = sums + (number * sum_plane + done.value * width)
                    for height in cg.switch(tiles[each], range(_FEWEST_ROWS, tile.rows + 1)):
                        totals = cg.zeroed_registers(height, tile.vectors)
                        with cg.when(k > 0):
                            for i, j in totals:
                                totals[i, j] = out.load(i * width + j * cg.lanes())
                        accumulate(
                            totals,
                            [rows + i * depth for i in range(height)],
                            filters + x * size,
                            steps,
                            tile,
                            ahead,
                            pace,
                        )
                        for i, j in totals:
                            out.store(i * width + j * cg.lanes(), totals[i, j])
                    done.value += tiles[each]


@kernel
def convolve_3x3(
    image: Image, filters: Filters, result: Result, operands: EpilogueOperands, *, epilogue: Epilogue = PLAIN
) -> None:
    """`convolve`, for one group with at most `MOST_INPUTS`, a 3×3 window, and no stride or dilation.

    The direct form takes over on an image too small to gain, and wherever a sum is not finite: the
    transforms would spread a NaN or an infinity over a whole patch.
    """
    *outer, down, along = image.axes
    patched = [
        axis._replace(
            windows=cg.ceil_div(axis.windows, _PATCH), taps=cg.as_value(_SPAN), stride=cg.as_value(_PATCH)
        )
        for axis in (down, along)
    ]
    pixels = down.windows * along.windows
    needs_direct = cg.local(cg.i64, 1)
    needs_direct[0] = (
        (pixels < 36) | (pixels < 8 * patched[0].windows * patched[1].windows) | (image.windows == 0)
    ).to(cg.i64)
    with cg.when(needs_direct[0] == 0):
        patches = image._replace(axes=(outer[0], outer[1], patched[0], patched[1]))
        _convolve_patches(image, patches, filters, result, operands, epilogue, needs_direct)
    with cg.when(needs_direct[0] != 0):
        convolve.specialise(tile=product_tile(), epilogue=epilogue).call(image, filters, result, operands)


def _convolve_patches(
    image: Image,
    patches: Image,
    filters: Filters,
    result: Result,
    operands: Sequence[cg.Pointer],
    epilogue: Epilogue,
    not_finite: cg.Pointer,
) -> None:
    tile, lanes, total = product_tile(), cg.lanes(), patches.windows
    panels = cg.ceil_div(filters.outputs, tile.width)
    cycles = total * _PRODUCTS * filters.inputs * filters.outputs // (2 * lanes)
    threads = cg.useful_threads(cycles)
    # Each block transforms its filters again, and each strip its pixels: cut no finer than the threads need.
    fitting = _PLANE_FLOATS // (filters.inputs + 2 * _DEPTH)
    blocks = cg.ceil_div(total, cg.smaller(fitting - 1, _MOST_PATCHES))
    blocks = cg.select(blocks > threads, cg.ceil_div(blocks, threads) * threads, blocks)
    strips = cg.smaller(cg.ceil_div(threads, blocks), panels)
    for task in cg.parallel(blocks * strips, cycles=cycles):
        block, strip = cg.divide_toward_zero(task, strips)
        first = total * block // blocks
        count = total * (block + 1) // blocks - first
        padded = cg.select(count == 7, 8, cg.larger(count, _FEWEST_ROWS))  # a sum of tiles' heights
        pixels = cg.scratch(cg.f32, _PRODUCTS * _PLANE_FLOATS)
        sums = cg.scratch(cg.f32, _PRODUCTS * (_MOST_PATCHES + 1) * tile.width)
        _transform_pixels.specialise().call(
            locate_taps(patches, first, count), padded, filters.inputs, pixels
        )
        rows = locate_rows(result, image, first, count, (1, 1, _PATCH, _PATCH))
        plane, poison = _plane(padded, tile.width), cg.Variable(cg.zeros(cg.i32))
        for panel in loop(panels * strip // strips, panels * (strip + 1) // strips):
            weights, column = filters.data + panel * 9 * filters.tap_rows * tile.width, panel * tile.width
            _multiply.specialise(tile=tile).call(
                pixels, padded, weights, filters.inputs, filters.tap_rows * tile.width, sums
            )
            for patch in loop(count):
                outputs = cg.local(cg.f32, _PATCH * _PATCH * tile.width)
                for at in loop(_PATCH * _PATCH):
                    prefetch_row(result, rows.at(at, patch + 1), column, operands, epilogue, tile.width)
                for j in loop(0, tile.width, lanes):
                    _along_both_axes(
                        _products_transform,
                        _PATCH,
                        lambda y, x: (sums + (patch * tile.width + j + x * plane)).load(y * _SPAN * plane),
                        lambda y, x, value: (outputs + (y * _PATCH * tile.width + j)).store(
                            x * tile.width, value
                        ),
                    )
                for whole in cg.both_ways(filters.outputs - column >= tile.width):
                    for at in loop(_PATCH * _PATCH):
                        row = rows.at(at, patch)
                        with cg.when(row >= 0):
                            for j in (
                                range(0, tile.width, lanes)
                                if whole
                                else loop(0, filters.outputs - column, lanes)
                            ):
                                value = outputs.load(at * tile.width + j)
                                poison.value |= (value - value).view(cg.i32)
                                store_finished(
                                    value,
                                    result,
                                    row,
                                    column + j,
                                    operands,
                                    epilogue,
                                    None if whole else filters.outputs - column - j,
                                )
        with cg.when(cg.any_lane(poison.value != 0)):
            not_finite.atomic_update(0, "or", 1)
