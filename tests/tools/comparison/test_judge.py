"""What counts as wrong, with the peer's answer written out."""

import numpy as np
import pytest

from tests.support.graphs import one_node
from tests.support.peers import normal
from whynx.formats import load_model
from whynx.tools.comparison.case import Case
from whynx.tools.comparison.trials import Trial

BOXES = np.array([[[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]]], np.float32)
SUPPRESSION = ("NonMaxSuppression", BOXES, np.array([[[0.9, 0.9, 0.5]]], np.float32), [3], np.float32(0.5))


def floats(*values):
    return np.array(values, np.float32)


def cause(node, *answers, **settings):
    model, feeds = one_node(*node, outputs=len(answers), **settings)
    differences = Trial(Case(load_model(model).model, feeds), list(answers)).differences()
    return next(((each.cause, each.aspect) for each in differences), None)


@pytest.mark.parametrize(
    ("node", "answer", "verdict"),
    [
        (("Expand", np.float32(1), [0]), np.array(1, np.float32), ("fault", "shape")),
        (("Abs", floats(1, 2)), floats(1, 2)[None], ("fault", "shape")),
        (("Abs", floats(1, 2)), np.array([1.0, 2.0]), ("fault", "type")),
        (("Abs", [1, 2]), np.array([1, 2], np.int32), ("narrowing", "type")),
        (("Abs", [1, 2]), np.array([1, 3], np.int32), ("fault", "type")),
        (("Exp", [0.1]), np.exp(floats(0.1)).astype(float), ("narrowing", "values")),
        (("Abs", [2**40]), np.array([2**31 - 1]), ("narrowing", "values")),
        (("Abs", [2**40]), np.array([2**40 + 1]), ("fault", "values")),
        (("Exp", floats(1)), floats(2.718284), None),
        (("Exp", floats(1)), floats(2.72), ("fault", "values")),
        (("Abs", floats(1e-12, 2e-12)), floats(2e-12, 1e-12), ("fault", "values")),
        (("Abs", floats(1e30, 1, 2)), floats(1e30, 1, 3), ("fault", "values")),
        (("Sigmoid", floats(-20)), floats(0), ("rounding", "values")),
        (("Log", floats(-1, 0)), floats(np.nan, -np.inf), None),
        (("Log", floats(-1)), floats(0), ("fault", "values")),
        (("Log", floats(2)), floats(np.nan), ("fault", "values")),
        (("Round", floats(2.5)), floats(3), ("fault", "values")),
        (("ReduceSum", floats(1e6, 0.123, -1e6)), floats(0.123), ("rounding", "values")),
        (("ReduceMax", floats()), floats(-3.4e38), ("fault", "values")),
        (("Relu", floats(np.nan)), floats(0), ("undefined", "values")),
        (("CastLike", floats(1e20), np.int32(0)), np.array([7], np.int32), ("undefined", "values")),
        (("CastLike", floats(-1.5), np.int32(0)), np.array([-2], np.int32), ("fault", "values")),
        (("ArgMax", floats(1, 1)), np.array([1]), ("fault", "values")),
        (
            ("QuantizeLinear", floats(0.5, 1.5), np.float32(1)),
            np.array([1, 2], np.uint8),
            ("fault", "values"),
        ),
        (("RandomNormalLike", floats(0, 0)), normal(2), ("random", "values")),
        (("RandomNormalLike", floats(0, 0)), normal(3), ("fault", "shape")),
        (SUPPRESSION, np.array([[0, 0, 1], [0, 0, 2]]), ("tie", "values")),
        (SUPPRESSION, np.array([[0, 0, 1], [0, 0, 0]]), ("fault", "values")),
        (SUPPRESSION, np.array([[0, 0, 1]]), ("fault", "shape")),
        (SUPPRESSION, np.array([[0, 0, 1], [-1, -1, -1]]), ("fault", "values")),
    ],
)
def test_an_answer_gets_its_cause(node, answer, verdict):
    assert cause(node, answer) == verdict


@pytest.mark.parametrize(
    ("indices", "verdict"), [([2, 1], "tie"), ([1, 1], "fault"), ([1, 0], "fault"), ([1, 7], "fault")]
)
def test_tied_indices_must_still_point_at_the_top(indices, verdict):
    assert cause(("TopK", floats(1, 2, 2), [2]), floats(2, 2), np.array(indices)) == (verdict, "values")


def test_unsorted_top_k_may_come_in_any_order():
    assert cause(("TopK", floats(1, 2, 3), [2]), floats(2, 3), np.array([1, 2]), sorted=0) in (
        None,
        ("tie", "values"),
    )
    assert cause(("TopK", floats(1, 2, 3), [2]), floats(1, 3), np.array([0, 2]), sorted=0) == (
        "fault",
        "values",
    )
