import numpy as np
import pytest

from tests.support.graphs import one_node
from tests.support.plans import check_plan

rng = np.random.default_rng(0)


def codes(*shape, dtype=np.uint8):
    return rng.integers(0, 256, shape).astype(dtype)


def check_exactly(op_type, *operands, fed=(0,), **settings):
    constant = [i for i, operand in enumerate(operands) if i not in fed and operand is not None]
    return check_plan(*one_node(op_type, *operands, constant=constant, **settings), rtol=0, atol=0)


@pytest.mark.parametrize(("group", "dtype"), [(1, np.int8), (2, np.uint8), (32, np.int8)])
def test_quantised_convolutions_are_exact(group, dtype):
    x, w, zeros = codes(2, 32, 8, 8), codes(32, 32 // group, 3, 3, dtype=dtype), codes(32, dtype=dtype)
    settings = {"group": group, "pads": [1] * 4}
    check_exactly("ConvInteger", x, w, np.uint8(7), zeros, **settings)
    scales, bias = rng.uniform(0.5, 1, 32).astype(np.float32), rng.integers(-9999, 9999, 32, np.int32)
    around = np.float32(0.1), np.uint8(120), w, scales, zeros, np.float32(90), np.uint8(128), bias
    check_exactly("QLinearConv", x, *around, **settings)


def test_sums_beyond_the_precision_of_float32_are_exact():
    kernels = check_exactly("ConvInteger", codes(1, 200, 4, 4) | 241, codes(5, 200, 3, 3) | 241)
    assert kernels.count("convolve") > 1


@pytest.mark.parametrize(
    ("op_type", "arity", "attributes"),
    [
        ("QLinearAdd", 2, {}),
        ("QLinearMul", 2, {}),
        ("QLinearSigmoid", 1, {}),
        ("QLinearLeakyRelu", 1, {"alpha": 0.3}),
        ("QLinearSoftmax", 1, {"axis": 1, "opset": 1}),
        ("QLinearGlobalAveragePool", 1, {}),
        ("QLinearAveragePool", 1, {"kernel_shape": [2, 3], "strides": [2, 1]}),
    ],
)
def test_operators_on_codes(op_type, arity, attributes):
    decoded = [
        each for _ in range(arity) for each in (codes(2, 3, 4, 5), np.float32([0.01371]), np.uint8([99]))
    ]
    settings = {"domain": "com.microsoft", "opset": 1} | attributes
    check_exactly(op_type, *decoded, np.float32(0.00917), None, fed=(0, 3)[:arity], **settings)


def test_codes_are_joined_and_pooled():
    a, b = ((codes(2, n, dtype=np.int8), np.float32(n / 7), np.int8(n)) for n in (3, 5))
    settings = {"domain": "com.microsoft", "opset": 1, "axis": 1, "fed": (2, 5)}
    check_exactly("QLinearConcat", np.float32(0.6), np.int8(-4), *a, *b, **settings)
    check_exactly("MaxPool", codes(1, 3, 5, 5, dtype=np.int8), kernel_shape=[2, 2], pads=[1] * 4)
