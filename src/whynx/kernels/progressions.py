"""Kernels in which each element follows from the one before."""

from __future__ import annotations

from whynx import codegen as cg
from whynx.codegen import Int, Pointer, Scalar, kernel, loop


@kernel
def count_up(start: Pointer, step: Pointer, out: Pointer, count: Int, *, scalar: Scalar) -> None:
    """out[i] = start + i * step."""
    first, stride = start.of(scalar)[0], step.of(scalar)[0]
    for i in loop(count):
        out.of(scalar)[i] = first + i.to(scalar) * stride


@kernel
def running_sum(
    x: Pointer,
    out: Pointer,
    outer: Int,
    length: Int,
    inner: Int,
    *,
    scalar: Scalar,
    exclusive: bool,
    reverse: bool,
) -> None:
    """The cumulative sum along the middle axis of x[outer, length, inner]."""
    x, out = x.of(scalar), out.of(scalar)
    for start, stop in cg.parallel_ranges(outer * inner, cycles=4 * outer * length * inner, multiple=16):
        for number in loop(start, stop):
            block, column = cg.divide_toward_zero(number, inner)
            total = cg.Variable(cg.constant(0, scalar.computed_as))
            for step in loop(length):
                at = (block * length + (length - 1 - step if reverse else step)) * inner + column
                before = total.value
                total.value = before + x[at]
                out[at] = before if exclusive else total.value
