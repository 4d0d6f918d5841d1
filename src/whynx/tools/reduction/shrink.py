"""Fewer nodes, then smaller shapes, then plainer values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import islice

import numpy as np

from whynx.shapes import Array
from whynx.shapes.elements import is_integer
from whynx.tools.comparison.case import Case
from whynx.tools.comparison.closeness import is_real
from whynx.tools.reduction.variations import Slot, shortcuts, tensors_of, with_tensors

Changes = dict[Slot, Array]

TRIAL_LIMIT = 400  # of each pass
_SETTING_SIZE = 8  # an integer vector this short is likely to be a shape, or axes
_PLAIN = 9


def shrink(case: Case, keeps_fault: Callable[[Case], bool]) -> Case:
    """Each pass starts again from its largest step whenever a step succeeds."""
    if case.size > 1:
        while smaller := next(filter(keeps_fault, islice(shortcuts(case), TRIAL_LIMIT)), None):
            case = smaller
    for propose in (_smaller_shapes, _plainer_values):
        case = _run_pass(case, propose, keeps_fault)
    return case


def _run_pass(
    case: Case,
    propose: Callable[[Mapping[Slot, Array]], Iterator[Changes]],
    keeps_fault: Callable[[Case], bool],
) -> Case:
    tried: set[object] = set()
    while len(tried) < TRIAL_LIMIT:
        tensors = tensors_of(case)
        order = {slot: index for index, slot in enumerate(tensors)}
        for changes in filter(None, propose(tensors)):
            # A step that failed once is not taken again, even after other tensors have changed.
            key = frozenset((order[slot], new.shape, hash(new.tobytes())) for slot, new in changes.items())
            if key not in tried and len(tried) < TRIAL_LIMIT:
                tried.add(key)
                if keeps_fault(candidate := with_tensors(case, changes)):
                    case = candidate
                    break
        else:
            break
    return case


def _is_setting(array: Array) -> bool:
    return array.dtype == np.int64 and array.ndim <= 1 and array.size <= _SETTING_SIZE


def _smaller_shapes(tensors: Mapping[Slot, Array]) -> Iterator[Changes]:
    data = {slot: array for slot, array in tensors.items() if not _is_setting(array)}
    settings = {slot: array for slot, array in tensors.items() if _is_setting(array)}
    for most in (1, 2, 4):
        yield {
            s: a[(slice(most),) * a.ndim].copy() for s, a in data.items() if max(a.shape, default=0) > most
        }
    for size in sorted({size for array in data.values() for size in array.shape if size > 1}, reverse=True):
        for window in _windows(size):  # axes of one size often have to change together
            cut = {
                slot: array[tuple(window if length == size else slice(None) for length in array.shape)].copy()
                for slot, array in data.items()
                if size in array.shape
            }
            length = window.stop - window.start
            yield cut
            yield cut | {s: np.where(a == size, length, a) for s, a in settings.items() if (a == size).any()}
    for slot, array in tensors.items():
        for axis, size in enumerate(array.shape):
            for window in _windows(size):
                yield {slot: array[(*(slice(None),) * axis, window)].copy()}


def _windows(size: int) -> Iterator[slice]:
    """The element at fault may lie in either half."""
    for length in dict.fromkeys((1, 2, (size + 1) // 2, size - 1 if size <= 8 else size * 3 // 4)):
        if 0 < length < size:
            yield slice(0, length)
            if length > 2 or size <= 4:
                yield slice(size - length, size)


def _plainer_values(tensors: Mapping[Slot, Array]) -> Iterator[Changes]:
    for slot, array in tensors.items():
        if not (is_real(array) or is_integer(array.dtype)) or not array.size:
            continue
        numbers = array.astype(np.float64)
        if ((np.abs(numbers) <= _PLAIN) & (numbers == np.round(numbers))).all():
            continue
        counting = (np.arange(array.size) % _PLAIN + 1).reshape(array.shape)
        yield {slot: counting.astype(array.dtype)}
        for digits in (0, 1) if is_real(array) else ():
            with np.errstate(all="ignore"):
                rounded = np.asarray(np.round(numbers, digits) + 0.0).astype(array.dtype)
            if np.array_equal(rounded, array, equal_nan=True):
                break
            yield {slot: rounded}
