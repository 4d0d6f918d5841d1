"""8-bit weights, in the panels that the integer product reads."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whynx import codegen as cg
from whynx.codegen import Scalar
from whynx.kernels.tiles import product_tile


class Dot(NamedTuple):
    """How a product multiplies: the type that its left operand is staged as, and the range of its weights."""

    left: Scalar
    small_weights: bool

    @property
    def group(self) -> int:
        """The steps of depth that share a 32-bit word."""
        return 4 // self.left.size


class IntegerWeights(NamedTuple):
    """A matrix less its zero points is `codes - zeros`, and the original is `codes + shifts`."""

    dot: Dot
    codes: NDArray[np.int8]  # [panels, words, width, dot.group]
    totals: NDArray[np.int32]  # of each column of codes - zeros; like zeros, padded to whole panels
    zeros: NDArray[np.int32] | None
    shifts: NDArray[np.int16]
    depth: int
    dtype: np.dtype[Any]

    def unpacked(self) -> NDArray[Any]:
        panels, words, width, group = self.codes.shape
        matrix = self.codes.transpose(1, 3, 0, 2).reshape(words * group, panels * width)
        return np.asarray(matrix[: self.depth, : self.shifts.size] + self.shifts).astype(self.dtype)


def pack_integers(
    matrix: NDArray[Any],
    zero_points: NDArray[Any] | None,
    slabs: cg.Slabs | None = None,
    dot: Dot | None = None,
) -> IntegerWeights:
    """An int8 or uint8 [depth, columns] matrix, with one zero point or one for each column."""
    (depth, columns), width = matrix.shape, product_tile().width
    points = np.broadcast_to(0 if zero_points is None else zero_points.ravel(), columns).astype(np.int16)
    low, high = (bound(0).astype(np.int16) if depth else points for bound in (matrix.min, matrix.max))
    # Where a column less its zero point fits in int8, the product needs no sums of rows.
    shifts = np.where((low - points >= -128) & (high - points <= 127), points, (low + high + 1) // 2)
    is_small = bool(np.all(np.maximum(high - shifts, shifts - low) <= cg.SMALL_WEIGHT))
    dot = dot or Dot(cg.dot_operand(small_weights=is_small), is_small)

    panels, words = -(-columns // width), -(-depth // dot.group)
    padded = np.zeros((words * dot.group, panels * width), np.int8)
    np.subtract(matrix.view(np.int8), shifts.astype(np.int8), out=padded[:depth, :columns])  # it wraps
    codes = (slabs or cg.Slabs()).empty(padded.size).view(np.int8).reshape(panels, words, width, dot.group)
    for step in range(dot.group):
        codes[..., step] = padded[step :: dot.group].reshape(words, panels, width).swapaxes(0, 1)
    zeros = np.pad(points - shifts, (0, panels * width - columns)).astype(np.int32)
    totals = padded.sum(0, dtype=np.int32) - zeros * np.int32(depth)
    return IntegerWeights(dot, codes, totals, zeros if zeros.any() else None, shifts, depth, matrix.dtype)
