"""Matrix operators that PyTorch's exporter has borrowed from onnxruntime."""

from __future__ import annotations

import numpy as np

from whynx.diagnostics.faults import BadValue
from whynx.ops.indexing import Trilu
from whynx.ops.matrices import Det
from whynx.ops.numerics import widened
from whynx.ops.registry import MICROSOFT, operator
from whynx.shapes import Array, Shape, Shaped


@operator("Trilu", domain=MICROSOFT)
class EarlyTrilu(Trilu):
    upper = 1


@operator("Inverse", domain=MICROSOFT)
class Inverse(Det):
    def shape(self, x: Shaped) -> Shape:
        super().shape(x)
        return x.shape

    def run(self, x: Array) -> Array:
        try:
            return np.asarray(np.linalg.inv(widened(x)), x.dtype)
        except np.linalg.LinAlgError:
            singular = np.asarray(np.linalg.slogdet(widened(x)).sign == 0)[..., None, None]
            raise BadValue(x, np.broadcast_to(singular, x.shape), "a matrix that has an inverse") from None
