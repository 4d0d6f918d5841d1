"""A node is held to its operator's schema at load."""

import pytest

import whynx
from tests.support.graphs import parse


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ('Erf(x, "")', "has 2 inputs"),
        ('Add(x, x, "")', "has 3 inputs"),
        ('Sum(x, "")', "leaves out input 1"),
        ('Concat<axis = 0>(x, "", x)', "leaves out input 1"),
    ],
)
def test_an_empty_input_is_refused_where_none_is_optional(call, words):
    with pytest.raises(whynx.InvalidGraph, match=words):
        whynx.InferenceSession(parse(f"g (float[2] x) => (float[?] y) {{ y = {call} }}"))


def test_an_optional_input_may_be_empty():
    assert whynx.InferenceSession(parse('g (float[2] x) => (float[2] y) { y = Clip(x, "", "") }'))
