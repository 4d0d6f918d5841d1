"""Fourier transforms of many signals, with a lane for each, in Stockham's order."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whynx import codegen as cg
from whynx.codegen import Float, Floats, Int, Ints, Pointer, Value, kernel, loop

LONGEST = 1 << 14
_RADICES = (4, 2, 3, 5, 7)

# "half" is the first half of a real signal's spectrum, which the rest mirrors.
Numbers = Literal["real", "complex", "half"]


class Signals(NamedTuple):
    """[outer, inner, length] numbers, whose parts lie side by side. Strides count floats."""

    data: Floats
    outer_stride: Int
    inner_stride: Int
    stride: Int
    length: Int

    def start(self, number: Value, inner: Value) -> Pointer:
        row, column = cg.divide_toward_zero(number, inner)
        return self.data + row * self.outer_stride + column * self.inner_stride


class Transform(NamedTuple):
    size: Int
    roots: Floats  # [size, 2], from `roots_of_unity`
    radices: Ints
    passes: Int
    window: Floats  # [size]
    scale: Float


def radices_of(size: int) -> list[int] | None:
    """Its factors, or None if one is too large."""
    factors = []
    for radix in _RADICES:
        while size % radix == 0:
            factors.append(radix)
            size //= radix
    return factors if size == 1 else None


def roots_of_unity(size: int, *, inverse: bool) -> NDArray[np.float32]:
    turns = np.exp((2j if inverse else -2j) * np.pi * np.arange(size) / size)
    return turns.round(15).astype(np.complex64).view(np.float32)


@kernel
def fourier(
    x: Signals, out: Signals, outer: Int, inner: Int, transform: Transform, *, reads: Numbers, writes: Numbers
) -> None:
    """out = scale * DFT(window * x), where x is cut or padded to the size, which is at most `LONGEST`.

    Fails where a result is not finite: which would be NaN and which infinite depends on the method.
    """
    lanes, count, size = cg.lanes(), outer * inner, transform.size
    groups = cg.ceil_div(count, lanes)
    for group in cg.parallel(groups, cycles=groups * size * (12 * transform.passes + 4 * lanes)):
        room, half = cg.scratch(cg.f32, 4 * LONGEST * lanes), 2 * size * lanes
        first, active = group * lanes, cg.smaller(count - group * lanes, lanes)
        for i in loop(2 * size):
            room.store(i * lanes, cg.zeros())
        for lane in loop(active):
            _read(x, x.start(first + lane, inner), room + lane, transform, reads)
        done = cg.Variable(1)
        for number in loop(transform.passes):
            source, target = room + number % 2 * half, room + (1 - number % 2) * half
            for radix in cg.switch(transform.radices[number], _RADICES):
                _combine(source, target, transform, done.value, radix)
            done.value *= transform.radices[number]
        spectra = room + transform.passes % 2 * half
        _finish(spectra, transform, is_real=reads == "real")
        for lane in loop(active):
            result = out.start(first + lane, inner)
            for k in loop(out.length):
                for part in range(1 if writes == "real" else 2):
                    result[k * out.stride + part] = spectra[(2 * k + part) * lanes + lane]


def _read(x: Signals, signal: Pointer, out: Pointer, transform: Transform, reads: Numbers) -> None:
    lanes, size = cg.lanes(), transform.size
    for t in loop(cg.smaller(x.length, size // 2 + 1 if reads == "half" else size)):
        parts = [
            signal[t * x.stride + part] * transform.window[t] for part in range(1 if reads == "real" else 2)
        ]
        if reads == "half":
            with cg.when(t > 0):
                out[2 * (size - t) * lanes], out[(2 * (size - t) + 1) * lanes] = parts[0], -parts[1]
        for part, value in enumerate(parts):
            out[(2 * t + part) * lanes] = value


def _combine(source: Pointer, target: Pointer, transform: Transform, done: Value, radix: int) -> None:
    """From source[done, radix * left] to target[radix * done, left]. Each column is a transform."""
    lanes, size = cg.lanes(), transform.size
    left = size // (done * radix)
    for repeat in loop(radix):
        for row in loop(done):
            k, angle, roots = repeat * done + row, cg.as_value(0), []
            for _ in range(1, radix):
                angle += k * left
                angle = cg.select(angle >= size, angle - size, angle)
                roots.append((transform.roots[2 * angle], transform.roots[2 * angle + 1]))
            for j in loop(left):
                terms = [source + 2 * ((row * radix + q) * left + j) * lanes for q in range(radix)]
                real, imaginary = terms[0].load(), terms[0].load(lanes)
                for term, (cos, sin) in zip(terms[1:], roots):
                    a, b = term.load(), term.load(lanes)
                    real, imaginary = real + cg.fma(a, cos, b * -sin), imaginary + cg.fma(a, sin, b * cos)
                for part, value in enumerate((real, imaginary)):
                    target.store((2 * (k * left + j) + part) * lanes, value)


def _finish(spectra: Pointer, transform: Transform, *, is_real: bool) -> None:
    lanes, poison = cg.lanes(), cg.Variable(cg.zeros())
    for i in loop(2 * transform.size):
        values = spectra.load(i * lanes)
        poison.value += values * 0.0
        spectra.store(i * lanes, values * transform.scale)
    cg.fail_if(cg.any_lane(cg.is_nan(poison.value)))
    if is_real:  # models take the phase of these bins from the sign of a zero
        spectra.store(lanes, cg.zeros())
        with cg.when(transform.size % 2 == 0):
            spectra.store((transform.size + 1) * lanes, cg.zeros())
