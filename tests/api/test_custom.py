import numpy as np
import pytest

import whynx
from tests.api.models import parse


def session_with(call, domain):
    graph = (
        f"g (float[N] x) => (float[M] y, int64[M] at) {{ a = Neg(x) b, at = {domain}.{call}(a) y = Neg(b) }}"
    )
    return whynx.InferenceSession(parse(graph, f'"": 18, "{domain}": 1'))


def test_a_function_runs_between_other_nodes():
    @whynx.custom_operator("Below", domain="tests.works")
    def below(values, limit, scale=1.0):
        (at,) = np.nonzero(values < limit)
        return values[at] * scale, at

    y, at = session_with("Below<limit = -1.5, unused = 1>", "tests.works").run(
        None, {"x": np.float32([1, 2, 3])}
    )
    assert (y.tolist(), at.tolist()) == ([2, 3], [1, 2])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda values: 1 / 0, "raised ZeroDivisionError"),
        (lambda values: values.fill(0), "read-only"),
        (lambda values: values, "returned 1 of its node's 2"),
        (lambda values: None, "returned None"),
    ],
)
def test_a_faulty_function_is_blamed(function, words):
    whynx.custom_operator("Faulty", domain="tests.faults")(function)
    with pytest.raises(whynx.Fail, match=words):
        session_with("Faulty", "tests.faults").run(None, {"x": np.float32([1])})


def test_a_standard_operator_cannot_be_replaced():
    with pytest.raises(whynx.InvalidArgument):
        whynx.custom_operator("Relu", domain="")(abs)
