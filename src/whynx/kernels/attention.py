"""softmax(scale * Q Kᵀ + mask) V, a block of keys at a time, so that the score matrix never exists."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

from whynx import codegen as cg
from whynx.codegen import Float, Floats, Int, Pointer, Value, kernel, loop
from whynx.kernels.folding import MAXIMUM_IGNORING_NAN, Row
from whynx.kernels.functions import exp_of_nonpositive
from whynx.kernels.movement import copy_bytes, transpose_block
from whynx.kernels.packing import pack_panel
from whynx.kernels.tiles import Tile, multiply_panels
from whynx.kernels.walking import vectors

MAX_HEAD_SIZE = 1024
_KEY_BLOCK = 132  # a whole number of tiles, with room for the usual 128
_PANELS_PER_TASK = 16
_FEW_QUERIES = 3  # up to here, a panel would be mostly padding
_LONG_KEY_BLOCK = 1024

# The scores that a row's softmax turns into NaN (all -inf, or any NaN or +inf) can give zeros instead:
# only the first kind, or all.
Zeroed: TypeAlias = Literal["none", "masked", "undefined"]


class Heads(NamedTuple):
    """A [batch, head, row, column] tensor whose columns are contiguous. Strides count elements."""

    data: Floats
    batch_stride: Int
    head_stride: Int
    row_stride: Int

    def moved(self, batch: cg.Index = 0, head: cg.Index = 0, row: cg.Index = 0) -> Heads:
        distance = batch * self.batch_stride + head * self.head_stride + row * self.row_stride
        return self._replace(data=self.data + distance)

    def row(self, row: cg.Index) -> Pointer:
        return self.data + row * self.row_stride


class Sizes(NamedTuple):
    batch: Int
    heads: Int
    key_heads: Int  # each serves heads / key_heads neighbouring query heads
    queries: Int
    keys: Int
    depth: Int
    value_depth: Int


class _Options(NamedTuple):
    masked: bool
    causal: bool
    zeroed: Zeroed


class _Problem(NamedTuple):
    q: Heads
    k: Heads
    v: Heads
    mask: Heads
    out: Heads
    sizes: Sizes
    scale: Value
    past: Value

    def part(self, flat_head: Value, query: Value, queries: cg.Index) -> _Problem:
        """Some queries of one head."""
        batch, head = cg.divide_toward_zero(flat_head, self.sizes.heads)
        key_head = head * self.sizes.key_heads // self.sizes.heads
        q, mask, out = (each.moved(batch, head, query) for each in (self.q, self.mask, self.out))
        k, v = (each.moved(batch, key_head) for each in (self.k, self.v))
        sizes = self.sizes._replace(queries=cg.smaller(self.sizes.queries - query, queries))
        return _Problem(q, k, v, mask, out, sizes, self.scale, self.past + query)

    def visible_keys(self, queries: cg.Index, options: _Options) -> Value:
        """How many keys any of the first queries may see."""
        return cg.smaller(self.sizes.keys, self.past + queries) if options.causal else self.sizes.keys


@kernel
def attention(
    q: Heads,
    k: Heads,
    v: Heads,
    mask: Heads,
    out: Heads,
    sizes: Sizes,
    scale: Float,
    past: Int,
    *,
    masked: bool = False,
    causal: bool = False,
    zeroed: Zeroed = "none",
) -> None:
    """The mask is added to the scores. It has a column for each key, and stride 0 where it is broadcast.

    If `causal`, query i sees the keys up to i + past. Fails if a head is larger than `MAX_HEAD_SIZE`.
    """
    problem, options = _Problem(q, k, v, mask, out, sizes, scale, past), _Options(masked, causal, zeroed)
    cg.fail_if((sizes.depth > MAX_HEAD_SIZE) | (sizes.value_depth > MAX_HEAD_SIZE))
    heads = sizes.batch * sizes.heads
    cycles = heads * sizes.queries * sizes.keys * (sizes.depth + sizes.value_depth + 16) // cg.lanes()
    with cg.when(sizes.queries <= _FEW_QUERIES):
        for task in cg.parallel(heads * sizes.queries, cycles=2 * cycles):
            _attend_one_query(problem.part(*cg.divide_toward_zero(task, sizes.queries), 1), options)
    with cg.otherwise():
        panels = cg.ceil_div(sizes.queries, _tile().width)
        wanted = cg.larger(cg.ceil_div(panels, _PANELS_PER_TASK), cg.ceil_div(2 * cg.threads(), heads))
        queries = cg.ceil_div(panels, wanted) * _tile().width
        groups = cg.ceil_div(sizes.queries, queries)
        for task in cg.parallel(heads * groups, cycles=cycles):
            head, group = cg.divide_toward_zero(task, groups)
            _attend_in_panels(problem.part(head, group * queries, queries), options)


class _RunningSoftmax:
    """The peak and total of the scores so far, for one query or a vector of them."""

    def __init__(self, peak: Value, total: Value, block_peak: Value, options: _Options) -> None:
        self._zeroed = options.zeroed
        self.peak = cg.larger(block_peak, peak)
        self._shift = cg.select(self.peak == -math.inf, 0.0, self.peak)
        decay = self.weight(peak)
        self.total = total * decay
        self.decay = self.usable(decay)  # what earlier blocks' weighted values must be multiplied by

    def weight(self, score: Value) -> Value:
        return exp_of_nonpositive(score - self._shift)

    def usable(self, weight: Value) -> Value:
        return cg.larger(weight, 0.0) if self._zeroed == "undefined" else weight


def _normaliser(total: Value, keys: Value, options: _Options) -> Value:
    zeroed = {"none": cg.splat(keys == 0, total.lanes), "masked": total == 0, "undefined": ~(total > 0)}
    return cg.select(zeroed[options.zeroed], 0.0, 1.0 / total)


def _attend_one_query(problem: _Problem, options: _Options) -> None:
    """Vectors run along a head's depth, and keys and values are read in place."""
    sizes, lanes = problem.sizes, cg.lanes()
    scores, weighted = cg.scratch(cg.f32, _LONG_KEY_BLOCK + lanes), cg.scratch(cg.f32, MAX_HEAD_SIZE)
    for column in loop(0, sizes.value_depth, lanes):
        weighted.store(column, cg.zeros())
    peak, total, keys = cg.Variable(-math.inf), cg.Variable(0.0), problem.visible_keys(1, options)
    for first in loop(0, keys, _LONG_KEY_BLOCK):
        block = Row(cg.as_value(0), cg.smaller(keys - first, _LONG_KEY_BLOCK), cg.f32)
        for key in loop(0, block.length, 4):
            rows = [problem.k.row(cg.smaller(first + key + i, keys - 1)) for i in range(4)]
            score = _dot_products(problem.q.data, rows, sizes.depth) * problem.scale
            if options.masked:
                score += problem.mask.data.load(first + key, lanes=4, count=block.length - key)
            scores.store(key, score)
        block_peak = block.fold(MAXIMUM_IGNORING_NAN, lambda place: place.load(scores))
        softmax = _RunningSoftmax(peak.value, total.value, block_peak, options)
        block_total = cg.Variable(cg.zeros())
        for key in loop(0, block.length, lanes):
            weight = cg.select(cg.first_lanes(block.length - key), softmax.weight(scores.load(key)), 0.0)
            scores.store(key, softmax.usable(weight))
            block_total.value += weight
        peak.value, total.value = softmax.peak, softmax.total + cg.sum_lanes(block_total.value)
        _add_weighted_rows(
            weighted, softmax.decay, scores, problem.v.moved(row=first), block.length, sizes.value_depth
        )
    factor = _normaliser(total.value, sizes.keys, options)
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


def _tile() -> Tile:
    return Tile(6, max(2, 16 // cg.lanes()))


def _attend_in_panels(problem: _Problem, options: _Options) -> None:
    """Everything is transposed, with a lane for each query: the softmax then needs no shuffles."""
    sizes, width = problem.sizes, _tile().width
    panels = cg.ceil_div(sizes.queries, width)
    queries, weighted = (cg.scratch(cg.f32, _PANELS_PER_TASK * width * MAX_HEAD_SIZE) for _ in range(2))
    peaks, totals = (cg.scratch(cg.f32, _PANELS_PER_TASK * width) for _ in range(2))
    values, scores = cg.scratch(cg.f32, _KEY_BLOCK * MAX_HEAD_SIZE), cg.scratch(cg.f32, _KEY_BLOCK * width)
    by_rows = multiply_panels.specialise(tile=_tile())
    by_columns = multiply_panels.specialise(tile=_tile(), dense_rows=False)

    for query in loop(0, sizes.queries, width):
        source = (problem.q.row(query), 1, problem.q.row_stride)
        pack_panel.specialise(width=width).call(
            source, queries + query * sizes.depth, sizes.depth, sizes.queries - query
        )
        peaks.store(query, cg.splat(-math.inf, width))
        totals.store(query, cg.zeros(lanes=width))
    for row in loop(panels * sizes.value_depth):
        weighted.store(row * width, cg.zeros(lanes=width))

    visible = problem.visible_keys(sizes.queries, options)
    for first in loop(0, visible, _KEY_BLOCK):
        # Rows far apart would fight over a few cache sets.
        for key in loop(cg.smaller(visible - first, _KEY_BLOCK)):
            copy_bytes(values + key * sizes.value_depth, problem.v.row(first + key), 4 * sizes.value_depth)
        for query in loop(0, sizes.queries, width):
            seen = problem.visible_keys(cg.smaller(query + width, sizes.queries), options)
            keys = cg.smaller(seen - first, _KEY_BLOCK)
            with cg.when(keys > 0):
                panel, sums = queries + query * sizes.depth, weighted + query * sizes.value_depth
                k = (problem.k.row(first), problem.k.row_stride, 1)
                by_rows.call(
                    k, (panel, 1, 0), (scores, width, 0), keys, sizes.depth, (panel, panel, panel, 0)
                )
                block_peak = _finish_scores(scores, problem, query, first, keys, options)
                softmax = _RunningSoftmax(
                    peaks.load(query, lanes=width), totals.load(query, lanes=width), block_peak, options
                )
                total = cg.Variable(softmax.total)
                for key in loop(keys):
                    weight = softmax.weight(scores.load(key * width, lanes=width))
                    scores.store(key * width, softmax.usable(weight))
                    total.value += weight
                peaks.store(query, softmax.peak)
                totals.store(query, total.value)
                with cg.when(first > 0):
                    _scale_rows(sums, sizes.value_depth, softmax.decay)
                by_columns.call(
                    (values, 1, sizes.value_depth),
                    (scores, 1, 0),
                    (sums, width, 1),
                    sizes.value_depth,
                    keys,
                    (sums, sums, sums, 0),
                )

    for query in loop(0, sizes.queries, width):
        sums, rows = weighted + query * sizes.value_depth, cg.smaller(sizes.queries - query, width)
        _scale_rows(
            sums, sizes.value_depth, _normaliser(totals.load(query, lanes=width), sizes.keys, options)
        )
        transpose_block(problem.out.row(query), problem.out.row_stride, sums, width, rows, sizes.value_depth)


def _scale_rows(panel: Pointer, rows: Value, factor: Value) -> None:
    for row in loop(rows):
        panel.store(row * factor.lanes, panel.load(row * factor.lanes, lanes=factor.lanes) * factor)


def _finish_scores(
    scores: Pointer, problem: _Problem, query: Value, first: Value, keys: Value, options: _Options
) -> Value:
    """Scale and mask a [keys, queries] panel in place, and give each query's peak."""
    width, mask = _tile().width, problem.mask.moved(row=query)
    if options.masked:
        biases = cg.scratch(cg.f32, _KEY_BLOCK * width)
        with cg.when(mask.row_stride == 0):
            for key in loop(keys):
                biases.store(key * width, cg.splat(mask.data[first + key], width))
        with cg.otherwise():
            source = (mask.data + first, 1, mask.row_stride)
            pack_panel.specialise(width=width).call(source, biases, keys, problem.sizes.queries - query)
    peak = cg.Variable(cg.splat(-math.inf, width))
    for key in loop(keys):
        score = scores.load(key * width, lanes=width) * problem.scale
        if options.masked:
            score += biases.load(key * width, lanes=width)
        if options.causal:
            score = cg.select(cg.first_lanes(first + key - problem.past - query, width), -math.inf, score)
        scores.store(key * width, score)
        peak.value = cg.larger(score, peak.value)
    return peak.value
