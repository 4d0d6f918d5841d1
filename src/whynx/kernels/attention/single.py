"""Attention for one query. Vectors run along a head's depth, and keys and values are read in place."""

from __future__ import annotations

import math

from whynx import codegen as cg
from whynx.codegen import Pointer, Value, loop
from whynx.kernels.attention.problem import (
    MAX_HEAD_SIZE,
    Heads,
    Options,
    Problem,
    RunningSoftmax,
    masked,
    normaliser,
)
from whynx.kernels.folding import MAXIMUM_IGNORING_NAN, Row
from whynx.kernels.walking import vectors

_KEY_BLOCK = 1024


def attend_one_query(problem: Problem, options: Options) -> None:
    sizes, lanes = problem.sizes, cg.lanes()
    scores, weighted = cg.scratch(cg.f32, _KEY_BLOCK + lanes), cg.scratch(cg.f32, MAX_HEAD_SIZE)
    for column in loop(0, sizes.value_depth, lanes):
        weighted.store(column, cg.zeros())
    peak, total, keys = (
        cg.Variable(-math.inf),
        cg.Variable(0.0),
        cg.smaller(problem.reach(options) + 1, sizes.keys),
    )
    for first in loop(0, keys, _KEY_BLOCK):
        block = Row(cg.as_value(0), cg.smaller(keys - first, _KEY_BLOCK), cg.f32)
        for key in loop(0, block.length, 4):
            rows = [problem.k.row(cg.smaller(first + key + i, keys - 1)) for i in range(4)]
            score = _dot_products(problem.q.data, rows, sizes.depth) * problem.scale
            for mask, kind in zip(problem.masks, options.mask_kinds):
                score = masked(score, mask.data.load(first + key, lanes=4, count=block.length - key), kind)
            if options.causal:
                score = cg.select(cg.first_lanes(problem.past + 1 - first - key, 4), score, -math.inf)
            scores.store(key, score)
        block_peak = block.fold(MAXIMUM_IGNORING_NAN, lambda place: place.load(scores))
        softmax = RunningSoftmax(peak.value, total.value, block_peak, options)
        block_total = cg.Variable(cg.zeros())
        for key in loop(0, block.length, lanes):
            weight = cg.select(cg.first_lanes(block.length - key), softmax.weight(scores.load(key)), 0.0)
            scores.store(key, softmax.usable(weight))
            block_total.value += weight
        peak.value, total.value = softmax.peak, softmax.total + cg.sum_lanes(block_total.value)
        _add_weighted_rows(
            weighted, softmax.decay, scores, problem.v.moved(row=first), block.length, sizes.value_depth
        )
    factor = normaliser(total.value, sizes.keys, options)
    for column, count in vectors(sizes.value_depth):
        problem.out.data.store(column, weighted.load(column) * factor, count=count)


def _dot_products(x: Pointer, rows: list[Pointer], length: Value) -> Value:
    sums = [cg.Variable(cg.zeros()) for _ in rows]
    for i, count in vectors(length):
        for total, row in zip(sums, rows):
            total.value = cg.fma(x.load(i, count=count), row.load(i, count=count), total.value)
    return cg.join([cg.sum_lanes(total.value) for total in sums])


def _add_weighted_rows(
    sums: Pointer, decay: Value, weights: Pointer, v: Heads, rows: Value, columns: Value
) -> None:
    """sums = decay * sums + weights @ v, in the widest strips that fit."""
    lanes, done = cg.lanes(), cg.Variable(0)
    for width, least in ((64, 64), (lanes, 1)):
        for column in loop(done.value, columns - (least - 1), width):
            strip = cg.Variable(sums.load(column, lanes=width) * decay)
            for row in loop(rows):
                values = v.row(row).load(column, lanes=width, count=None if least > 1 else columns - column)
                strip.value = cg.fma(weights[row], values, strip.value)
            sums.store(column, strip.value)
            done.value = column + width
