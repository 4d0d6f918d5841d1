"""Operators that select or replace elements by index."""

from __future__ import annotations

import numpy as np

from whynx.diagnostics.faults import Axis
from whynx.ops.base import Operator
from whynx.ops.origins import moves
from whynx.ops.registry import operator
from whynx.ops.require import require_axis, require_indices
from whynx.shapes import Array, Shape, Shaped


@operator("Gather")
class Gather(Operator):
    axis: int
    origin = moves(0, chosen_by=1)

    def shape(self, data: Shaped, indices: Shaped) -> Shape:
        axis = require_axis(self.axis, of=data)
        return (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])

    def run(self, data: Array, indices: Array) -> Array:
        require_indices(indices, into=Axis(data, self.axis))
        return np.asarray(data.take(indices, self.axis), data.dtype)
