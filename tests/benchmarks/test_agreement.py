import math

import numpy as np
import pytest

from benchmarks.agreement import distance


def floats(*values):
    return np.array(values, np.float32)


def test_each_output_is_judged_by_its_own_magnitude():
    assert distance([floats(1000), floats(2, -1)], [floats(1001), floats(2, -0.5)]) == 0.25


def test_equal_special_values_and_empty_outputs_agree():
    outputs = [floats(np.nan, np.inf, 0), floats(), np.array(["a"], object), [{"yes": 0.5}]]
    assert distance(outputs, outputs) == 0


def test_maps_are_compared_by_key():
    assert distance([[{"b": 1.0, "a": 0.25}]], [[{"a": 0.5, "b": 1.0}]]) == 0.25


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([floats(np.nan)], [floats(1)]),
        ([floats(1)], [floats(np.nan)]),
        ([floats(np.inf)], [floats(1)]),
        ([floats(1)], [floats(1, 1)]),
        ([np.ones(1)], [floats(1)]),
        ([np.array([10**6])], [np.array([10**6 + 1])]),
        ([[{"a": 1.0}]], [[{"b": 1.0}]]),
        ([], [floats(1)]),
    ],
)
def test_no_tolerance_covers_a_difference_in_kind(actual, expected):
    assert distance(actual, expected) == math.inf
