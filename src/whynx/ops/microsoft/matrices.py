"""Matrix operators that PyTorch's exporter has borrowed from onnxruntime."""

from __future__ import annotations

import numpy as np

from whynx.diagnostics.faults import Axis, BadValue
from whynx.ops.base import Operator
from whynx.ops.indexing import Trilu
from whynx.ops.numerics import widened
from whynx.ops.origins import reduces
from whynx.ops.registry import MICROSOFT, operator
from whynx.ops.require import require_equal, require_rank
from whynx.shapes import Array, Shape, Shaped


@operator("Trilu", domain=MICROSOFT)
class EarlyTrilu(Trilu):
    upper = 1


@operator("Inverse", domain=MICROSOFT)
class Inverse(Operator):
    origin = reduces

    def reduced_axes(self, x: Shaped) -> tuple[int, ...]:
        return x.ndim - 2, x.ndim - 1

    def shape(self, x: Shaped) -> Shape:
        require_rank(x, 2, None)
        require_equal(Axis(x, x.ndim - 2), Axis(x, x.ndim - 1))
        return x.shape

    def run(self, x: Array) -> Array:
        try:
            return np.asarray(np.linalg.inv(widened(x)), x.dtype)
        except np.linalg.LinAlgError:
            singular = np.asarray(np.linalg.slogdet(widened(x)).sign == 0)[..., None, None]
            raise BadValue(x, np.broadcast_to(singular, x.shape), "a matrix that has an inverse") from None
