"""How far one runtime's outputs lie from another's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np


def distance(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    """The largest error of any output, as a share of that output's largest magnitude.

    It is infinite where types, shapes, integers, strings or the places of NaN and infinity differ.
    """
    if len(actual) != len(expected):
        return math.inf
    return max(map(_output_distance, actual, expected), default=0.0)


def _output_distance(actual: Any, expected: Any) -> float:
    if isinstance(expected, list):
        return distance(actual, expected) if isinstance(actual, list) else math.inf
    if isinstance(expected, dict):
        if not isinstance(actual, dict) or actual.keys() != expected.keys():
            return math.inf
        actual, expected = np.array([actual[key] for key in expected]), np.array([*expected.values()])
    if not isinstance(actual, np.ndarray) or (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return math.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    finite = np.isfinite(expected)
    if np.isnan(actual[finite]).any() or not np.array_equal(
        actual[~finite], expected[~finite], equal_nan=True
    ):
        return math.inf
    error = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    return error / (float(np.abs(expected[finite]).max(initial=0)) or 1.0)
