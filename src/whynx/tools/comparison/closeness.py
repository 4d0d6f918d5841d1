"""How far one value is from another."""

from __future__ import annotations

from typing import Any, Literal

import ml_dtypes
import numpy as np

from whynx.shapes import Array, DType
from whynx.shapes.elements import is_float

Aspect = Literal["shape", "type", "values"]

_SAMPLE = 4096
_finfo: Any = ml_dtypes.finfo  # it knows bfloat16 too


def epsilon(dtype: DType) -> float:
    return float(_finfo(dtype).eps)


def is_real(value: Any) -> bool:
    """Whether it is a tensor of a type that arithmetic rounds to."""
    return isinstance(value, np.ndarray) and is_float(value.dtype) and value.dtype.itemsize > 1


def tolerances(expected: Array, dtype: DType) -> tuple[float, float]:
    """The relative and the absolute error that a sound kernel for `dtype` may have.

    That is three fifths of the type's digits, of the element or of a tenth of a typical one. Kernels
    approximate functions such as Erf, so a few units in the last place would be too strict.
    """
    sample = np.abs(expected.ravel()[:: expected.size // _SAMPLE | 1].astype(np.float64))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    typical = float(np.quantile(sample, 0.5, method="lower")) if sample.size else 0.0
    relative = epsilon(dtype) ** 0.6
    return relative, relative * typical / 10 + float(_finfo(dtype).tiny)  # subnormals may be flushed


def excess(expected: Array, actual: Array, dtype: DType, floor: float = 0.0) -> Array:
    """Each element's error, as a multiple of its tolerance."""
    relative, absolute = tolerances(expected, dtype)
    with np.errstate(all="ignore"):
        wanted, got = expected.astype(np.float64), actual.astype(np.float64)
        ratio = np.abs(got - wanted) / (relative * np.abs(wanted) + absolute + floor)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(same, 0.0, np.where(np.isnan(ratio), np.inf, ratio))


def unequal(expected: Array, actual: Array) -> Array:
    """Where two tensors of one shape and type differ."""
    if is_real(expected):
        return np.asarray(excess(expected, actual, expected.dtype) > 1)
    return np.asarray((expected != actual) & ((expected == expected) | (actual == actual)))


def mismatch(expected: Any, actual: Any) -> Aspect | None:
    """The first respect in which two values differ."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        if expected.keys() != actual.keys():
            return "shape"
        expected, actual = (np.array([each[key] for key in expected]) for each in (expected, actual))
        if expected.dtype.kind == actual.dtype.kind == "f":  # a map's floats are float32
            expected, actual = expected.astype(np.float32), actual.astype(np.float32)
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return "shape"
        return next(filter(None, map(mismatch, expected, actual)), None)
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        return None if expected is None and actual is None else "type"
    if expected.shape != actual.shape:
        return "shape"
    if expected.dtype != actual.dtype and not {expected.dtype.kind, actual.dtype.kind} <= {"O", "U"}:
        return "type"
    return "values" if unequal(expected, actual).any() else None


def relative_error(exact: Any, value: Any) -> float | None:
    """The largest error over the largest magnitude; 1 for another shape. None for what holds no numbers."""
    if not all(isinstance(side, np.ndarray) and side.dtype.kind in "biuf" for side in (exact, value)):
        return None
    if exact.shape != value.shape:
        return 1.0
    wanted, got = exact.astype(np.float64), value.astype(np.float64)
    finite = np.isfinite(wanted) & np.isfinite(got)
    if (np.isfinite(wanted) != np.isfinite(got)).any():
        return 1.0
    error, scale = (np.abs(each).max(initial=0) for each in (got[finite] - wanted[finite], wanted[finite]))
    return float(error / (scale or error or 1))
