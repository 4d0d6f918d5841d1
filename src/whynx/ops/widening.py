"""The type in which narrow floats compute."""

from __future__ import annotations

import numpy as np

from whynx.shapes import Array


def widened(x: Array) -> Array:
    return x if x.dtype.itemsize >= 4 else x.astype(np.float32)
