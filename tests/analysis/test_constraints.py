import numpy as np
import pytest

from tests.support.graphs import parse
from whynx.analysis.constraints import constraints_of
from whynx.formats import load_model

WEIGHTS = {
    "table": np.zeros((50, 2), "f"),
    "one": 1,
    "two": [2],
    "zero": [0],
    "fourfold": np.float32([1, 1, 4]),
}


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("int64[n] ids", "y = Gather(table, ids)", ["0 ≤ ids < 50"]),
        (
            "int32[3, n] ids",
            "r = Gather(ids, one) c = Cast<to = 7>(r) y = Gather(table, c)",
            ["0 ≤ ids[1, :] < 50"],
        ),
        (
            "int64[9] ids",
            "s = Slice(ids, zero, two) a = Add(s, one) y = Gather(table, a)",
            ["-1 ≤ ids[:2] < 49"],
        ),
        ("int64[n] ids, float[m] x", "y = Gather(x, ids)", ["0 ≤ ids < m"]),
        ("int64[n] ids", "a = Abs(ids) y = Gather(table, a)", []),
        ("float[n, 2] x", "s = Shape<end = 1>(x) p = Slice(table, zero, s) y = Add(x, p)", ["n ≤ 50"]),
        (
            "int64[n] ids",
            "s = Size(ids) z = Squeeze(zero) p = Range(z, s, one) y = Gather(table, p)",
            ["n ≤ 50"],
        ),
        ("float[n, width] x", "y = MatMul(x, table)", ["width = 50"]),
        ("float[n, a] x, float[b, 2] w", "y = MatMul(x, w)", ["a = b"]),
        (
            "float[1, 1, w] x",
            "s = MaxPool<kernel_shape = [4], strides = [4]>(x) "
            "u = Resize(s, , fourfold) y = Concat<axis = 1>(x, u)",
            ["w is a multiple of 4"],
        ),
    ],
)
def test_derives_what_inputs_must_satisfy(inputs, body, expected):
    model = load_model(parse(f"g ({inputs}) => (y) {{ {body} }}", **WEIGHTS)).model

    assert [constraint.text for constraint in constraints_of(model)] == expected
