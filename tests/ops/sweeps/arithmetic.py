"""Elementwise operators, reductions and products."""

import itertools

import numpy as np

from tests.ops.sweeps.shared import BROADCASTS, every_axis, plain, sweep
from tests.support.operators import ints, node
from tests.support.oracles import CORNER_SHAPES, corner_values, run_reference


@sweep(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Round Sign Sin Sinh"
)
@sweep("Sqrt Tan Tanh Relu Sigmoid Softplus Softsign Mish HardSwish HardSigmoid Elu Selu Celu LeakyRelu Gelu")
@sweep("ThresholdedRelu Shrink IsNaN IsInf Identity Shape Size")
def unary(rng, op_type):
    for shape in [(), (0,), (2, 0), (1,), (3, 40)]:
        yield node(corner_values(rng, shape, "float32"))
    if op_type in ("Abs", "Neg", "Sign"):
        for dtype in ("int8", "int32", "int64"):
            yield node(corner_values(rng, (40,), dtype))


@sweep("Add Sub Mul Div Max Min Equal Less LessOrEqual Greater GreaterOrEqual Mod")
def binary(rng, op_type):
    for (left, right), dtype in itertools.product(BROADCASTS, ("float32", "float16", "int32", "int64")):
        a, b = corner_values(rng, left, dtype), corner_values(rng, right, dtype)
        if op_type in ("Div", "Mod") and "int" in dtype:
            b = np.where((b == 0) | (b == -1), 3, b)  # onnxruntime traps on the least integer over -1
        yield node(a, b, rtol=1e-3, **({"fmod": int("float" in dtype)} if op_type == "Mod" else {}))


@sweep("Sum Mean")
def variadic(rng, op_type):
    for left, right in BROADCASTS:
        yield node(*(corner_values(rng, shape, "float32") for shape in (left, right, left)))
    yield node(corner_values(rng, (3,), "float32"))


@sweep("Pow")
def power(rng, op_type):
    for left, right in BROADCASTS:
        yield node(corner_values(rng, left, "float32"), corner_values(rng, right, "float32"))
        yield node(plain(rng, left), plain(rng, right, "int64"))
        yield node(plain(rng, left, "int64") | 1, plain(rng, right, "int32"))
    for exponent in (2, 3, 0.5, -1, 0):
        yield node(corner_values(rng, (60,), "float32"), np.float32(exponent))


@sweep("And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def bits(rng, op_type):
    for left, right in BROADCASTS:
        dtype = "int16" if "Bit" in op_type else "bool"
        yield node(corner_values(rng, left, dtype), corner_values(rng, right, dtype))


@sweep("BitShift")
def shift(rng, op_type):
    for dtype, direction in itertools.product(("int8", "uint8", "int64", "uint64"), ("LEFT", "RIGHT")):
        operands = (corner_values(rng, (60,), dtype) for _ in "xy")
        yield node(*operands, direction=direction, opset=28, oracle=run_reference)


@sweep("Where")
def where(rng, op_type):
    for left, right in BROADCASTS:
        yield node(plain(rng, left, "bool"), plain(rng, right), plain(rng, left))


@sweep("Clip")
def clip(rng, op_type):
    for dtype, (low, high) in itertools.product(
        ("float32", "int64"), [(-1, 1), (None, 1), (-1, None), (2, -2)]
    ):
        limits = (None if limit is None else np.array(limit, dtype) for limit in (low, high))
        yield node(corner_values(rng, (60,), dtype), *limits)
    yield node(corner_values(rng, (60,), "float32"), np.float32("nan"), np.float32(1))
    yield node(corner_values(rng, (60,), "float32"), min=-1.0, opset=10)


@sweep("PRelu")
def prelu(rng, op_type):
    for shape, slope in [((), ()), ((2, 0), (1,)), ((2, 3, 4), (3, 1)), ((2, 3, 4), (4,))]:
        yield node(corner_values(rng, shape, "float32"), plain(rng, slope))


@sweep("Cast")
def cast(rng, op_type):
    for dtype, to in itertools.product(
        ("bool", "int8", "uint32", "int64", "float16", "float64"), range(1, 14)
    ):
        defined = "float" not in dtype or to in (1, 8, 9, 10, 11)  # a float out of an integer's range is not
        values = corner_values(rng, (30,), dtype, special=defined)
        yield node(values if defined else np.abs(values), to=to)
    for to in (1, 6, 7, 11):
        yield node(np.array(["1", "-20", " 3", "+4", "100.5"], object), to=to)
    yield node(np.array(["1e-5", "inf", "-INF", "+Inf", "nan"], object), to=1)


@sweep("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare")
@sweep("ReduceLogSum ReduceLogSumExp")
def reduction(rng, op_type):
    for shape, axis in every_axis():
        values = np.abs(plain(rng, shape)) if op_type == "ReduceLogSum" else plain(rng, shape)
        yield node(values, ints(axis), keepdims=int(rng.integers(2)))
    for shape in CORNER_SHAPES:
        yield node(np.abs(plain(rng, shape)), keepdims=int(rng.integers(2)))
    yield node(plain(rng, (2, 3, 4)), axes=[0, -1], opset=11)
    yield node(plain(rng, (2, 3, 4)), ints(1, 1))
    yield node(plain(rng, (2, 3)), ints(), noop_with_empty_axes=1)
    oracle = {"oracle": run_reference} if op_type in ("ReduceMax", "ReduceMin") else {}
    yield node(corner_values(rng, (40, 3), "float32"), ints(1), **oracle)
    yield node(corner_values(rng, (3, 40), "float32"), ints(0), **oracle)
    if "Log" not in op_type:
        yield node(plain(rng, (9, 3), "int32"), ints(1))
        yield node(plain(rng, (2, 0), "int64"), ints(1))


@sweep("ArgMax ArgMin")
def arg_extreme(rng, op_type):
    for (shape, axis), last in itertools.product(every_axis(), (0, 1)):
        if shape[axis]:
            yield node(corner_values(rng, shape, "int32"), axis=axis, select_last_index=last, keepdims=last)
    for last in (0, 1):
        yield node(corner_values(rng, (200, 3), "float32"), axis=1, select_last_index=last)


@sweep("Softmax LogSoftmax Hardmax")
def softmax(rng, op_type):
    for (shape, axis), opset in itertools.product(every_axis(), (11, 13)):
        yield node(plain(rng, shape) * 30, axis=axis, opset=opset)
    if op_type != "Hardmax":
        yield node(corner_values(rng, (40, 3), "float32"))


@sweep("CumSum")
def cumulative(rng, op_type):
    for shape, axis in every_axis():
        exclusive, reverse = rng.integers(2, size=2).tolist()
        yield node(corner_values(rng, shape, "int32"), np.int64(axis), exclusive=exclusive, reverse=reverse)


@sweep("MatMul")
def matmul(rng, op_type):
    shapes = [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 1, 4, 3), (5, 3, 2)), ((2, 0), (0, 3)), ((0, 3), (3, 2))]
    for (left, right), dtype in itertools.product([*shapes, ((2, 4, 3), (3,))], ("float32", "int32")):
        yield node(plain(rng, left, dtype), plain(rng, right, dtype))
    yield node(plain(rng, (0, 3)), plain(rng, (3,)))


@sweep("Gemm")
def gemm(rng, op_type):
    for (m, k, n), flip_a, flip_b in itertools.product([(2, 3, 4), (0, 3, 4), (2, 0, 4)], (0, 1), (0, 1)):
        a, b = plain(rng, (k, m) if flip_a else (m, k)), plain(rng, (n, k) if flip_b else (k, n))
        for c in ((), (n,), (m, 1)):
            yield node(a, b, plain(rng, c), transA=flip_a, transB=flip_b, alpha=0.5, beta=2.0)


@sweep("Einsum")
def einsum(rng, op_type):
    for equation, *shapes in [
        ("ij,jk", (2, 3), (3, 4)),
        ("ca, b", (2, 3), (4,)),
        ("...ii->...i", (2, 3, 3)),
        ("i...j,j...->...i", (2, 1, 3), (3, 5)),
        ("ij,jk->ki", (2, 0), (0, 4)),
        ("ij,ij->", (2, 3), (1, 3)),
        (",i->i", (), (3,)),
        ("bhid,bhjd->bhij", (2, 3, 30, 16), (2, 3, 20, 16)),
    ]:
        yield node(*(plain(rng, shape) for shape in shapes), equation=equation, atol=1e-4)
    yield node(plain(rng, (2, 3)), plain(rng, (4,)), equation="bA,B", oracle=run_reference)
