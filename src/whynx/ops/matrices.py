"""Matrix products and determinants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from whynx.diagnostics.faults import Axis
from whynx.ops.base import Operator
from whynx.ops.numerics import widened
from whynx.ops.origins import Contribution, Origin, reduces
from whynx.ops.registry import operator
from whynx.ops.require import axes_of, broadcast, require_broadcast_to, require_equal, require_rank
from whynx.shapes import Array, Shape, Shaped


def product_shape(a: Shaped, b: Shaped) -> Shape:
    """As in numpy: a vector on the left is a row, and on the right a column."""
    require_rank(a, 1, None)
    require_rank(b, 1, None)
    require_equal(Axis(a, a.ndim - 1), Axis(b, max(b.ndim - 2, 0)))
    return (*broadcast(a, b, keep=2), *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))


def multiply(a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2:  # one large product in place of many small ones
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.asarray(rows @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


def _ids(operand: Array) -> Array:
    return np.arange(operand.size).reshape(operand.shape)


class _RowAndColumn(Origin):
    def trace(
        self, operator: Any, operands: Sequence[Any], result: Array, output: int, index: int
    ) -> list[Contribution]:
        a, b = _ids(operands[0]), _ids(operands[1])
        a = a[None] if a.ndim == 1 else a.mT if getattr(operator, "transA", 0) else a
        b = b[:, None] if b.ndim == 1 else b.T if getattr(operator, "transB", 0) else b
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        *matrix, row, column = np.unravel_index(index, (*batch, a.shape[-2], b.shape[-1]))
        sources = [
            np.broadcast_to(a, batch + a.shape[-2:])[(*matrix, row)],
            np.broadcast_to(b, batch + b.shape[-2:])[tuple(matrix)][:, column],
            *(np.broadcast_to(_ids(c), result.shape).flat[[index]] for c in operands[2:] if c is not None),
        ]
        return [Contribution(number, positions, "computed") for number, positions in enumerate(sources)]


@operator("MatMul")
class MatMul(Operator):
    origin = _RowAndColumn()

    def shape(self, a: Shaped, b: Shaped) -> Shape:
        return product_shape(a, b)

    def run(self, a: Array, b: Array) -> Array:
        return multiply(widened(a), widened(b)).astype(a.dtype, copy=False)


@operator("Gemm")
class Gemm(Operator):
    alpha: float
    beta: float
    transA: int
    transB: int
    origin = _RowAndColumn()

    def shape(self, a: Shaped, b: Shaped, c: Shaped | None = None) -> Shape:
        require_rank(a, *((1, None) if self.version >= 29 else (2, 2)))
        require_rank(b, 2)
        rows = axes_of(a)
        inner = rows.pop(-2 if self.transA and a.ndim > 1 else -1)
        require_equal(inner, Axis(b, 1 if self.transB else 0))
        axes = (*rows, Axis(b, 0 if self.transB else 1))
        if c is not None:
            require_broadcast_to(c, *axes)
        return tuple([axis.size for axis in axes])

    def run(self, a: Array, b: Array, c: Array | None = None) -> Array:
        result = multiply(
            widened(a.mT if self.transA and a.ndim > 1 else a), widened(b.T if self.transB else b)
        )
        if self.alpha != 1:
            result = self.alpha * result
        if c is not None and self.beta != 0:
            result = result + (widened(c) if self.beta == 1 else self.beta * widened(c))
        return np.asarray(result, a.dtype)


@operator("Det")
class Det(Operator):
    origin = reduces

    def reduced_axes(self, x: Shaped) -> tuple[int, ...]:
        return x.ndim - 2, x.ndim - 1

    def shape(self, x: Shaped) -> Shape:
        require_rank(x, 2, None)
        require_equal(Axis(x, x.ndim - 2), Axis(x, x.ndim - 1))
        return x.shape[:-2]

    def run(self, x: Array) -> Array:
        return np.asarray(np.linalg.det(widened(x)), x.dtype)
