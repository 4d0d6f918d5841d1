"""Each proposal adds an operation to the builder `b`, or raises `Rejected`."""

import numpy as np
from onnx import helper, numpy_helper

from tests.support.random_graphs.builder import BOOL, FLOAT, INT64, NUMBERS, SIZES, Builder, Rejected


def unary(b):
    smooth = "Relu Sigmoid Tanh Erf Exp Softplus Gelu Elu HardSigmoid HardSwish LeakyRelu Sin Cos Neg Abs"
    b.add(b.choice(smooth.split()), b.pick(FLOAT))


def jumpy(b):
    x = b.pick(*NUMBERS, exact=True)
    options = "Floor Ceil Round Sign Sqrt Log Reciprocal" if x.dtype == FLOAT else "Neg Abs Sign"
    b.add(b.choice(options.split()), x)


def binary(b):
    x = b.pick(*NUMBERS)
    b.add(
        b.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]), *[x, b.partner(x)][:: b.choice([1, -1])]
    )


def division(b):
    x = b.pick(*NUMBERS)
    divisor = b.partner(x, exact=True) if b.chance() else b.weight(b.choice([2, 3, -2]), x.dtype)
    options = "Div Mod" if x.dtype != FLOAT else "Div Pow" if x.exact else "Div"
    b.add(b.choice(options.split()), x, divisor)


def comparison(b):
    x = b.pick(exact=True)
    options = "And Or Xor Equal" if x.dtype == BOOL else "Equal Less Greater LessOrEqual GreaterOrEqual"
    test = b.add(b.choice(options.split()), x, b.partner(x, exact=True))
    if b.chance(0.2):
        test = b.add("Not", test)
    if b.chance():
        chosen = b.partner(test, b.choice(NUMBERS))
        b.add("Where", test, chosen, b.partner(chosen))


def cast(b):
    b.add("Cast", b.pick(exact=True), to=helper.np_dtype_to_tensor_dtype(b.choice([FLOAT, *NUMBERS, BOOL])))


def clip(b):
    x = b.pick(*NUMBERS)
    b.add("Clip", x, *(b.setting(b.draw(x.dtype, ()), x.dtype) if b.chance(0.7) else None for _ in "lh"))


def reduction(b):
    x = b.pick(*NUMBERS, rank=1)
    options = "Sum Max Min Mean L1 L2 SumSquare" if x.dtype == FLOAT else "Sum Max Min"
    axes = b.setting(b.axes(x.ndim)) if b.chance(0.8) else None
    b.add("Reduce" + b.choice(options.split()), x, axes, keepdims=b.between(0, 1))


def along_axis(b):
    x = b.pick(FLOAT, rank=1)
    op_type = b.choice(["Softmax", "Softmax", "LogSoftmax", "CumSum", "LayerNormalization"])
    if op_type == "CumSum":
        b.add(op_type, x, b.setting(b.axis(x.ndim)), exclusive=b.between(0, 1), reverse=b.between(0, 1))
    elif op_type == "LayerNormalization":
        if any(0 in shape[-1:] for shape in x.shapes):
            raise Rejected
        b.add(op_type, x, *(b.fresh(FLOAT, [shape[-1:] for shape in x.shapes]) for _ in "sb"), epsilon=0.01)
    else:
        b.add(op_type, x, axis=b.axis(x.ndim))


def search(b):
    x = b.pick(*NUMBERS, rank=1, exact=True)
    op_type = b.choice(["ArgMax", "ArgMin", "TopK", "NonZero"])
    if op_type == "TopK":
        b.add(
            op_type, x, b.setting([b.between(1, 2)]), outputs=2, axis=b.axis(x.ndim), largest=b.between(0, 1)
        )
    elif op_type == "NonZero":
        found = b.add("Transpose", b.add(op_type, x))
        b.add("GatherND", x, found)
    else:
        b.add(op_type, x, axis=b.axis(x.ndim), keepdims=b.between(0, 1))


def product(b):
    x, columns = b.pick(FLOAT, rank=1), b.choice(SIZES)
    if x.ndim == 2 and b.chance():
        flipped = b.between(0, 1)
        weights = b.fresh(FLOAT, [(shape[-1], columns)[:: 1 - 2 * flipped] for shape in x.shapes])
        bias = b.fresh(FLOAT, [(columns,)] * len(x.shapes)) if b.chance() else None
        b.add("Gemm", x, weights, bias, transB=flipped, alpha=b.choice([1.0, 0.5]), beta=b.choice([1.0, 2.0]))
    else:
        batched, tail = b.chance(0.3), () if b.chance(0.1) else (columns,)
        b.add(
            "MatMul",
            x,
            b.fresh(FLOAT, [(*s[:-2] * (batched and bool(tail)), s[-1], *tail) for s in x.shapes]),
        )


def relabel(b):
    x = b.pick()
    match b.choice(["Transpose", "Flatten", "Unsqueeze", "Squeeze", "Reshape"]):
        case "Transpose" if x.ndim:
            b.add("Transpose", x, perm=b.rng.permutation(x.ndim).tolist())
        case "Flatten":
            b.add("Flatten", x, axis=b.between(-x.ndim, x.ndim))
        case "Unsqueeze":
            b.add("Unsqueeze", x, b.setting([b.axis(x.ndim + 1)]))
        case "Squeeze" if x.ndim:
            b.add("Squeeze", x, b.setting([b.axis(x.ndim)]))
        case _:
            b.add("Reshape", x, b.setting(b.choice([[-1], [0, -1], [-1, 1], [-1, 2], [1, -1], [0, 0, -1]])))


def shape_chain(b):
    """What exporters emit: sizes taken apart, worked on, and put together again."""
    x = b.pick(rank=1)
    shape = b.add("Shape", x)
    sizes = [b.add("Gather", shape, b.weight(axis, INT64)) for axis in b.rng.permutation(x.ndim)]
    if len(sizes) > 1 and b.chance():
        sizes[:2] = [b.add("Mul", *sizes[:2])]
    use = b.choice(["Reshape", "Reshape", "ConstantOfShape", "Expand", "Range", "Slice"])
    if use != "Reshape" and b.chance():
        sizes[0] = b.add(b.choice(["Add", "Sub", "Div", "Min"]), sizes[0], b.weight(2, INT64))
    if use == "Range":
        b.add(use, b.weight(b.between(0, 1), INT64), sizes[0], b.weight(b.between(1, 2), INT64))
        return
    parts = [b.add("Unsqueeze", size, b.weight([0], INT64)) for size in sizes]
    if use == "Slice":
        b.add(use, x, b.weight([0], INT64), parts[0], b.weight([b.axis(x.ndim)], INT64))
    elif use == "ConstantOfShape":
        b.add(use, b.add("Concat", *parts, axis=0), value=numpy_helper.from_array(b.draw(FLOAT, (1,))))
    elif use == "Expand":
        b.add(use, b.fresh(FLOAT, [(1,) * b.between(0, 1)] * len(x.shapes)), b.add("Concat", *parts, axis=0))
    else:
        b.add(use, x, b.add("Concat", *parts, axis=0), allowzero=int(b.chance(0.3)))


def window(b):
    x = b.pick(rank=1)
    if b.chance(0.3) and x.dtype != BOOL:
        mode = b.choice(["constant", "constant", "edge"])
        pads = b.rng.integers(-1 if mode == "constant" else 0, 3, 2 * x.ndim)
        b.add("Pad", x, b.setting(pads), b.setting(b.draw(x.dtype, ()), x.dtype), mode=mode)
        return
    axes = b.axes(x.ndim)
    steps = [b.choice([1, 1, 1, 2, -1, -2]) for _ in axes]
    starts = [b.choice([0, 0, 1, -2] if step > 0 else [-1, -1, 1, 9]) for step in steps]
    ends = [
        b.choice([2**63 - 1, 2**63 - 1, -1, 3] if step > 0 else [-(2**63), -(2**63), 0]) for step in steps
    ]
    b.add("Slice", x, *map(b.setting, (starts, ends, axes, steps)))


def join(b):
    x = b.pick(rank=1)
    axis = b.axis(x.ndim)
    match b.choice(["Concat", "Concat", "Split", "Tile", "Expand"]):
        case "Concat":
            size = b.choice(SIZES)
            shapes = [tuple(size if at == axis % x.ndim else n for at, n in enumerate(s)) for s in x.shapes]
            b.add("Concat", x, b.fresh(x.dtype, shapes), *[x][: b.between(0, 1)], axis=axis)
        case "Split" if min(shape[axis] for shape in x.shapes) > 1:
            b.add("Split", x, outputs=2, num_outputs=2, axis=axis)
        case "Tile":
            b.add("Tile", x, b.setting(b.rng.integers(1, 3, x.ndim)))
        case _:
            b.add("Expand", x, b.setting([b.choice(SIZES), *[1] * b.between(0, x.ndim)]))


def index(b):
    x = b.pick(rank=1)
    axis, own = b.axis(x.ndim), tuple(b.choice(SIZES[:8]) for _ in range(b.between(0, 2)))
    op_type = b.choice(["Gather", "Gather", "GatherElements", "ScatterElements"])
    sizes = [max(shape[axis], 1) for shape in x.shapes]
    ids = [b.rng.integers(-n, n, own if op_type == "Gather" else shape) for n, shape in zip(sizes, x.shapes)]
    indices = b.weight(ids[0]) if b.chance(0.3) else b.feed(ids)
    if op_type != "ScatterElements":
        b.add(op_type, x, indices, axis=axis)
    elif x.dtype != BOOL:
        b.add(op_type, x, indices, b.fresh(x.dtype, indices.shapes), axis=axis, reduction="add")


PLAIN = [
    *[unary, binary] * 3,
    *[reduction, product, relabel, window, join, shape_chain] * 2,
    *[jumpy, division, comparison, cast, clip, along_axis, search, index],
]


def branch(b):
    source = (
        b.add("Size", b.pick()) if b.chance() else b.feed([b.draw(INT64, ()) for _ in range(b.root.runs)])
    )
    test = b.add("Greater", source, b.weight(b.between(0, 4), INT64))
    graphs = {}
    for name in ("then_branch", "else_branch"):
        inner = Builder(b.rng, parent=b)
        inner.grow(b.between(0, 2), PLAIN)
        result = inner.add("Identity", inner.pick(FLOAT))
        graphs[name] = helper.make_graph(inner.nodes, name, [], [result.declared()])
    b.add("If", test, **graphs)


def loop(b):
    first, inner, runs = b.pick(FLOAT), Builder(b.rng, parent=b), b.root.runs
    trip, going = b.named("i", [np.int64(0)] * runs), b.named("go", [np.True_] * runs)
    state = b.named("state", first.arrays, exact=False)
    inner.values += trip, state
    inner.grow(b.between(0, 2), PLAIN)
    each = inner.add("Identity", inner.pick(FLOAT))
    if state.ndim and b.chance(0.3):
        following = inner.add("Concat", state, first, axis=b.axis(state.ndim))
    else:
        following = inner.add("Add", inner.add("Tanh", state), inner.add("Cast", trip, to=1))
    keep = inner.add("Less", trip, b.weight(1, INT64)) if b.chance(0.3) else inner.add("Identity", going)
    # Runtimes differ on the shape of a scan output of no trips, so a loop has one or the other.
    scans = [each][: b.between(0, 1)]
    limits = [np.int64(b.between(len(scans), 3)) for _ in range(runs)]
    arguments = [trip.declared([]), going.declared([]), state.declared()]
    body = helper.make_graph(
        inner.nodes, "body", arguments, [x.declared() for x in (keep, following, *scans)]
    )
    limit = b.feed(limits) if b.chance() else b.weight(limits[0])
    b.add("Loop", limit, b.weight(True), first, outputs=1 + len(scans), body=body)
