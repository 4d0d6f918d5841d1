"""A forest as flat arrays: the one form behind all three tree operators."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Literal

import numpy as np

from whynx.diagnostics.faults import BadAttribute
from whynx.shapes import Array, DType

WALKERS = 1 << 15  # pairs of a tree and a row that descend together: few enough to stay in the cache
LEVELS_BETWEEN_SWEEPS = 4


class Mode(IntEnum):
    """A branch's test, numbered as in TreeEnsemble."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6


_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)


@dataclass(frozen=True, eq=False)
class Forest:
    """Nodes are numbered branches first: node `n` is leaf `n - len(features)` where that is not negative.

    Branch `n` tests `row[features[n]]` against `thresholds[n]` by `modes[n]`, and goes to `children[n, 1]` if
    the test holds, else to `children[n, 0]`. For a NaN it holds where `missing_is_true[n]`. A MEMBER test
    holds for the `member_values` whose `member_nodes` entry is `n`.

    Leaf `l` gives `weights[l, v]` to target `targets[l, v]`. Unused places name the target `target_count`.
    """

    roots: Array
    features: Array
    thresholds: Array
    modes: Array
    missing_is_true: Array
    children: Array
    targets: Array
    weights: Array
    target_count: int
    aggregate: Literal["AVERAGE", "SUM", "MIN", "MAX"] = "SUM"
    member_nodes: Array = field(default_factory=lambda: np.empty(0, np.int64))
    member_values: Array = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        if self.depth is None:
            raise BadAttribute("nodes_truenodeids", "a cycle", "children that lead to a leaf")

    @cached_property
    def depth(self) -> int | None:
        """The most branches on any path; None where there is a cycle."""
        count = len(self.features)
        parents = np.bincount(self.children[self.children < count], minlength=count)
        level, depth = np.flatnonzero(parents == 0), 0
        while len(level):
            below = self.children[level].ravel()
            below, times = np.unique(below[below < count], return_counts=True)
            parents[below] -= times
            level, depth = below[parents[below] == 0], depth + 1
        return None if parents.any() else depth

    @cached_property
    def feature_count(self) -> int:
        """The fewest features that a row may have."""
        return int(self.features.max(initial=-1)) + 1

    @cached_property
    def used_modes(self) -> list[Mode]:
        return [Mode(mode) for mode in np.unique(self.modes)]

    @cached_property
    def _steps(self) -> Array:
        """Each node's two children in a row. A leaf leads to itself, so that walkers may rest on it."""
        leaves = np.arange(len(self.weights)) + len(self.features)
        return np.concatenate([self.children.ravel(), leaves.repeat(2)])

    def scores(self, rows: Array, dtype: DType) -> Array:
        """`[rows, targets]`, combined in the order of the trees. A target that no leaf names is 0."""
        combine = {"MIN": np.fmin, "MAX": np.fmax}.get(self.aggregate, np.add)
        width = self.target_count + 1
        scores = np.full((len(rows), width), 0 if combine is np.add else np.nan, dtype)
        step = max(WALKERS // max(len(self.roots), 1), 1)
        for start in range(0, len(rows), step):
            leaves = self.leaves(rows[start : start + step])
            places = self.targets.take(leaves, 0) + np.arange(leaves.shape[1])[:, None] * width
            votes = self.weights.take(leaves, 0).astype(dtype, copy=False)
            combine.at(scores[start:].reshape(-1), places.ravel(), votes.ravel())
        if combine is not np.add:
            scores[np.isnan(scores)] = 0
        return scores[:, :-1] / len(self.roots) if self.aggregate == "AVERAGE" else scores[:, :-1]

    def leaves(self, rows: Array) -> Array:
        """The leaf that each row reaches in each tree, as `[trees, rows]`. All descend level by level."""
        cells, branches = rows.ravel(), len(self.features)
        has_missing = bool(np.isnan(cells).any())
        reached = self.roots.repeat(len(rows))
        walkers = np.flatnonzero(reached < branches)
        nodes, starts = reached[walkers], walkers % len(rows) * rows.shape[1]
        while len(walkers):
            for _ in range(LEVELS_BETWEEN_SWEEPS):
                values = cells.take(starts + self.features.take(nodes, mode="clip"))
                holds = self._test(nodes, values)
                if has_missing:
                    holds = np.where(np.isnan(values), self.missing_is_true.take(nodes, mode="clip"), holds)
                nodes = self._steps.take(nodes + nodes + holds)
            reached[walkers] = nodes
            moving = np.flatnonzero(nodes < branches)
            walkers, nodes, starts = walkers.take(moving), nodes.take(moving), starts.take(moving)
        return (reached - branches).reshape(len(self.roots), len(rows))

    def _test(self, nodes: Array, values: Array) -> Array:
        thresholds = self.thresholds.take(nodes, mode="clip")
        first, *others = (
            self._is_member(nodes, values) if mode is Mode.MEMBER else _COMPARISONS[mode](values, thresholds)
            for mode in self.used_modes
        )
        for mode, holds in zip(self.used_modes[1:], others):
            np.copyto(first, holds, where=self.modes.take(nodes, mode="clip") == mode)
        return np.asarray(first)

    def _is_member(self, nodes: Array, values: Array) -> Array:
        # A pair of a node and a value is one complex number.
        return np.isin(
            nodes + 1j * values.astype(np.float64),
            self.member_nodes + 1j * self.member_values.astype(np.float64),
        )
