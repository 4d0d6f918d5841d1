"""Seeded nodes on corner shapes and values. Each sweep yields the arguments of `check_node`."""

import itertools

import numpy as np
from onnx import numpy_helper

from tests.support.oracles import CORNER_SHAPES, corner_values, run_reference

SWEEPS = {}
INT_MAX, INT_MIN = 2**63 - 1, -(2**63)
RANKED = [shape for shape in CORNER_SHAPES if shape]
FILLED = [shape for shape in RANKED if 0 not in shape]
BROADCASTS = [
    ((), ()),
    ((), (0,)),
    ((1,), (2, 0)),
    ((7,), ()),
    ((4, 1), (5,)),
    ((2, 1, 3), (4, 1)),
    ((40,), (40,)),
]


def sweep(op_types):
    def register(function):
        SWEEPS.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


def node(*operands, **options):
    return operands, options


def ints(*values):
    return np.array(values, np.int64)


def plain(rng, shape, dtype="float32"):
    return corner_values(rng, shape, dtype, special=False)


def every_axis(shapes=RANKED):
    return [(shape, axis) for shape in shapes for axis in range(-len(shape), len(shape))]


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


@sweep("Reshape")
def reshape(rng, op_type):
    for shape, target in [
        *[((2, 3, 4), target) for target in [(-1,), (0, -1), (0, 0, 0), (-1, 0, 2), (1, 24, 1)]],
        *[((1,), ()), ((), (1, -1)), ((0, 3), (-1, 3)), ((0, 3), (3, -1)), ((2, 0), (0, 0, 5))],
    ]:
        yield node(plain(rng, shape), ints(*target))
        yield node(plain(rng, shape), ints(*target), constant=[1])
    yield node(plain(rng, (2, 0)), ints(0, 7), allowzero=1)


@sweep("Flatten")
def flatten(rng, op_type):
    for shape in CORNER_SHAPES:
        for axis in range(-len(shape), len(shape) + 1):
            yield node(plain(rng, shape), axis=axis)


@sweep("Squeeze")
def squeeze(rng, op_type):
    for shape in CORNER_SHAPES:
        yield node(plain(rng, shape))
    for axes in [(0,), (-1, 0), (0, 0)]:
        yield node(plain(rng, (1, 0, 1)), ints(*axes))
    yield node(plain(rng, (1, 2, 1)), axes=[-1], opset=11)


@sweep("Unsqueeze")
def unsqueeze(rng, op_type):
    for shape, axes in itertools.product(CORNER_SHAPES, [(0,), (-1, 0)]):
        yield node(plain(rng, shape), ints(*axes))
    yield node(plain(rng, (2,)), np.int64(1))
    yield node(plain(rng, (2,)), axes=[2, 0], opset=11)


@sweep("Transpose")
def transpose(rng, op_type):
    for shape in RANKED:
        yield node(plain(rng, shape))
        yield node(plain(rng, shape), perm=rng.permutation(len(shape)).tolist())


@sweep("Concat")
def concat(rng, op_type):
    for shape, axis in every_axis():
        yield node(plain(rng, shape), plain(rng, shape).take([], axis), plain(rng, shape), axis=axis)


@sweep("Split")
def split(rng, op_type):
    for shape, axis in every_axis():
        yield node(plain(rng, shape), ints(0, shape[axis] // 2, -(-shape[axis] // 2)), axis=axis, outputs=3)
    yield node(plain(rng, (7,)), num_outputs=3, outputs=3)
    yield node(plain(rng, (6,)), outputs=3, opset=13)
    yield node(plain(rng, (6,)), split=[1, 5], outputs=2, opset=11)


@sweep("Expand")
def expand(rng, op_type):
    for left, right in BROADCASTS:
        yield node(plain(rng, left), ints(*right))
        yield node(plain(rng, right), ints(*left))


@sweep("Tile")
def tile(rng, op_type):
    for shape in RANKED * 2:
        yield node(plain(rng, shape), rng.integers(0, 3, len(shape)))


@sweep("Slice")
def slices(rng, op_type):
    places = [INT_MIN, -6, -5, -1, 0, 2, 5, 6]
    for size, step in itertools.product((0, 1, 5), (1, 2, -1, -3, INT_MAX)):
        for start, end in rng.choice([*places, INT_MAX] if step > 0 else places, (8, 2)):
            fixed = [(3,), (1, 2, 3, 4)][rng.integers(2)]
            yield node(plain(rng, (2, size)), ints(start), ints(end), ints(-1), ints(step), constant=fixed)
    yield node(plain(rng, (4, 5)), starts=[1, -3], ends=[1000, -1], opset=9)
    yield node(plain(rng, (4, 5)), ints(), ints())


@sweep("Pad")
def pad(rng, op_type):
    for mode in ("constant", "edge", "reflect", "wrap") * 6:
        yield node(plain(rng, (5, 6)), rng.integers(-1, 3, 4), np.float32(7), mode=mode)
    for mode in ("edge", "reflect", "wrap"):
        yield node(plain(rng, (3,)), ints(2, 2) if mode == "reflect" else ints(7, 8), mode=mode)
    for mode in ("edge", "reflect"):
        yield node(plain(rng, (0, 3)), ints(1, 1), None, ints(-1), mode=mode)
    yield node(plain(rng, (0, 3)), ints(1, 0, 1, 1))
    yield node(plain(rng, (3,)), ints(-5, 4))
    yield node(plain(rng, (3,)), pads=[1, 2], value=1.5, opset=10)


@sweep("DepthToSpace SpaceToDepth")
def blocks(rng, op_type):
    for shape in [(2, 8, 4, 6), (0, 4, 2, 2)]:
        yield node(plain(rng, shape), blocksize=2)


@sweep("Gather GatherElements ScatterElements")
def gather(rng, op_type):
    for shape, axis in every_axis(FILLED):
        for own in [(), (0,), (2, 3)] if op_type == "Gather" else [shape, (1,) * len(shape)]:
            data, indices = plain(rng, shape), rng.integers(-shape[axis], shape[axis], own)
            if op_type != "ScatterElements":
                yield node(data, indices, axis=axis)
            else:
                reduction = str(rng.choice(["none", "add", "mul", "max", "min"]))
                yield node(data, indices, plain(rng, own), axis=axis, reduction=reduction)


@sweep("GatherND ScatterND")
def gather_tuples(rng, op_type):
    for lead, width in itertools.product([(), (0,), (2,), (2, 3)], (1, 2)):
        data, indices = plain(rng, (2, 3, 4)), rng.integers(-2, 2, (*lead, width))
        if op_type == "ScatterND":
            yield node(data, indices, plain(rng, lead + data.shape[width:]), reduction="add")
        else:
            yield node(data, indices, batch_dims=int(lead[:1] == (2,)))


@sweep("TopK")
def top_k(rng, op_type):
    for (shape, axis), largest in itertools.product(every_axis([*FILLED, (2, 700)]), (0, 1)):
        k = ints(rng.integers(0, min(shape[axis], 30) + 1))
        yield node(corner_values(rng, shape, "int64"), k, axis=axis, largest=largest, outputs=2)
        yield node(plain(rng, shape).round(), k, axis=axis, largest=largest, outputs=2)
    yield node(plain(rng, (3, 4)), k=2, opset=9, outputs=2)
    yield node(corner_values(rng, (40, 4), "float32"), ints(2), outputs=2)


@sweep("Unique")
def unique(rng, op_type):
    for (shape, axis), ordered in itertools.product(every_axis(FILLED), (0, 1)):
        yield node(rng.integers(2, size=shape), axis=axis, sorted=ordered, outputs=4)
    for values in (plain(rng, (5, 6)).round(), plain(rng, (0,)), np.array(["b", "a", "b", ""], object)):
        yield node(values, sorted=0, outputs=4)


@sweep("NonZero")
def nonzero(rng, op_type):
    for shape in RANKED:
        yield node(corner_values(rng, shape, "float32"))


@sweep("Compress")
def compress(rng, op_type):
    for shape, axis in every_axis():
        yield node(plain(rng, shape), plain(rng, (shape[axis],), "bool"), axis=axis)
    yield node(plain(rng, (3, 4)), plain(rng, (7,), "bool"))


@sweep("OneHot")
def one_hot(rng, op_type):
    for shape in RANKED:
        axis = int(rng.integers(-len(shape) - 1, len(shape) + 1))
        yield node(plain(rng, shape, "int64"), np.int64(5), np.float32([2, 7]), axis=axis)


@sweep("Trilu")
def trilu(rng, op_type):
    for shape, k, upper in itertools.product([(2, 0), (3, 5), (2, 4, 3)], (-9, -1, 0, 2), (0, 1)):
        yield node(plain(rng, shape), np.int64(k), upper=upper)


@sweep("ReverseSequence")
def reverse_sequence(rng, op_type):
    for batch in (0, 1):
        yield node(plain(rng, (4, 4, 2)), ints(0, 1, 3, 4), batch_axis=batch, time_axis=1 - batch)


@sweep("Range")
def ranges(rng, op_type):
    for numbers in [(0, 0, 1), (5, 0, 1), (5, -4, -2), (-3, 8, 4)]:
        for dtype in (np.int16, np.int64, np.float32):
            yield node(*map(dtype, numbers))
    for tenths in range(1, 12):
        yield node(np.float32(0.1), np.float32(tenths / 10), np.float32(0.1))


@sweep("ConstantOfShape")
def constant_of_shape(rng, op_type):
    for shape in CORNER_SHAPES:
        yield node(ints(*shape), value=numpy_helper.from_array(ints(7)))


@sweep("DFT")
def dft(rng, op_type):
    for parts, inverse, onesided in [(1, 0, 0), (2, 0, 0), (2, 1, 0), (1, 0, 1), (2, 1, 1)]:
        for length in (None, np.int64(4), np.int64(9)):
            oracle = {"oracle": run_reference} if inverse and onesided else {}
            signal = plain(rng, (2, 6, 3, parts))
            yield node(signal, length, np.int64(1), inverse=inverse, onesided=onesided, atol=1e-4, **oracle)


@sweep("STFT")
def stft(rng, op_type):
    for shape, onesided in [((2, 30, 1), 1), ((2, 30, 1), 0), ((1, 30, 2), 0), ((2, 30), 1)]:
        yield node(plain(rng, shape), np.int64(4), plain(rng, (8,)), onesided=onesided, atol=1e-4)


@sweep("HannWindow HammingWindow BlackmanWindow")
def windows(rng, op_type):
    for size, periodic in itertools.product((1, 2, 9), (0, 1)):
        yield node(np.int64(size), periodic=periodic)


@sweep("MelWeightMatrix")
def mel(rng, op_type):
    for bands, length, high in [(8, 16, 4000), (80, 400, 8000)]:
        yield node(np.int64(bands), np.int64(length), np.int64(16000), np.float32(20), np.float32(high))


TEXTS = np.array(["", " ", "a b", " a  b c ", "a,,b,", "Straße É", "a-b", "12.5", "αβγ", "A]-"], object)


@sweep("StringSplit")
def string_split(rng, op_type):
    for options in [
        {},
        {"delimiter": ","},
        {"maxsplit": 1},
        {"delimiter": " ", "maxsplit": 2},
        {"maxsplit": 0},
    ]:
        yield node(TEXTS.reshape(2, -1), outputs=2, **options)
    yield node(TEXTS[:0], outputs=2)


@sweep("RegexFullMatch")
def regex(rng, op_type):
    for pattern in [
        *[
            r"\w+ \w+",
            r"(?i)STRAßE é",
            r"\pL+",
            r"[\PL]*",
            r"[[:digit:].]+",
            r"\Q12.5\E",
            r"a.b$\n?",
            r"(?s).*\z",
        ],
        *[
            r"[^\S\n]*",
            r"[]A-]{3}",
            r"\x{3b1}.*|\x61\040b",
            r"(?P<x>a(?i) B)|a]-",
            r".*\bb\b.*",
            r"\d{1,}\.\d??",
        ],
    ]:
        yield node(TEXTS, pattern=pattern)


@sweep("StringNormalizer")
def string_normalizer(rng, op_type):
    for action, sensitive in itertools.product(("LOWER", "UPPER", "NONE"), (0, 1)):
        options = {"case_change_action": action, "is_case_sensitive": sensitive, "locale": "C.UTF-8"}
        yield node(TEXTS[None], stopwords=["A B", " "], **options)


@sweep("TfIdfVectorizer")
def tfidf(rng, op_type):
    pool = {"pool_int64s": [1, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2], "ngram_counts": [0, 2, 8]}
    for shape, mode, skips in itertools.product([(0,), (1,), (30,), (3, 12)], ("TF", "IDF", "TFIDF"), (0, 2)):
        columns = rng.permutation(6).tolist()
        options = {"min_gram_length": int(rng.integers(1, 3)), "max_gram_length": 3, "max_skip_count": skips}
        weights = rng.random(6).tolist()
        yield node(
            rng.integers(4, size=shape), mode=mode, ngram_indexes=columns, weights=weights, **pool, **options
        )
