"""Operators that move, select or make elements."""

import itertools

import numpy as np
from onnx import numpy_helper

from tests.ops.sweeps.shared import BROADCASTS, FILLED, RANKED, every_axis, plain, sweep
from tests.support.operators import INT_MAX, INT_MIN, ints, node
from tests.support.oracles import CORNER_SHAPES, corner_values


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
