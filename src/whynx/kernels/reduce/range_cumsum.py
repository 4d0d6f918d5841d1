"""Kernels in which each element follows from the one before."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal

import whynx.codegen as cg
from whynx.codegen import Int, Pointer, Scalar, Value, kernel, loop
from whynx.kernels.elementwise.operations import OPERATIONS
from whynx.kernels.loops import partition, vectors

_IDENTITIES = {"add": 0, "mul": 1, "log_add_exp": -math.inf}
_ROWS = 4
_WIDEST_STRIP = 1024  # threads that wrote narrower ones side by side would fetch each other's lines


@kernel
def count_up(start: Pointer, step: Pointer, out: Pointer, count: Int, *, scalar: Scalar) -> None:
    """out[i] = start + i * step."""
    first, stride = start.of(scalar)[0], step.of(scalar)[0]
    for i in loop(count):
        out.of(scalar)[i] = first + i.to(scalar) * stride


@kernel
def running_total(
    x: Pointer,
    out: Pointer,
    outer: Int,
    length: Int,
    inner: Int,
    *,
    scalar: Scalar,
    combine: Literal["add", "mul", "log_add_exp"],
    exclusive: bool,
    reverse: bool,
) -> None:
    """The running total along the middle axis of x[outer, length, inner]. Each is taken in order."""
    x, out, lanes = x.of(scalar), out.of(scalar), cg.lanes(scalar)
    identity = cg.constant(_IDENTITIES[combine], scalar.computed_as)

    def steps() -> Iterator[Value]:
        return (length - 1 - step if reverse else step for step in loop(length))

    def add(before: Value, at: Value) -> Value:
        total = OPERATIONS[combine].emit(before, x.load(at, lanes=before.lanes))
        out.store(at, before if exclusive else total)
        return total

    with cg.when(inner == 1):  # several rows side by side, since one would wait for each sum
        for start, stop in cg.parallel_ranges(outer, cycles=2 * outer * length, multiple=_ROWS):
            whole = start + (stop - start) // _ROWS * _ROWS
            for first, last, height in ((start, whole, _ROWS), (whole, stop, 1)):
                for row in loop(first, last, height):
                    sums = cg.Registers(height, 1, lambda *_: identity)
                    for step in steps():
                        for i in range(height):
                            sums[i, 0] = add(sums[i, 0], (row + i) * length + step)
    with cg.otherwise():
        cycles = 4 * outer * length * cg.ceil_div(inner, lanes)
        strips = partition(inner, _WIDEST_STRIP, multiple=lanes)
        for start, stop in cg.parallel_ranges(outer * strips.pieces, cycles=cycles):
            for number in loop(start, stop):
                block, strip = cg.divide_toward_zero(number, strips.pieces)
                column, width = strips[strip]
                origin = block * length * inner + column
                # A strip's last vector overlaps the one before, since AVX2's masked store is slow.
                for size in (1 << power for power in range(lanes.bit_length())):
                    with cg.when((size < width) & (width <= 2 * size)):
                        pair = [cg.Variable(cg.splat(identity, size)) for _ in range(2)]
                        for step in steps():
                            for total, first in zip(pair, (origin, origin + width - size)):
                                total.value = add(total.value, first + step * inner)
                with cg.when(width > 2 * lanes):
                    totals = cg.scratch(scalar.computed_as, _WIDEST_STRIP)
                    for j in loop(0, width, lanes):
                        totals.store(j, cg.splat(identity, lanes))
                    for step in steps():
                        for j, rest in vectors(width, lanes):
                            at = origin + step * inner + (j if rest is None else width - lanes)
                            totals.store(j, add(totals.load(j, lanes=lanes), at))
