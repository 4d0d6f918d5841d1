"""Seeded random models, each with several sets of feeds that it runs on.

A node is proposed at random and kept only if it runs on every set of feeds. Values stay finite and moderate,
and an operator with a jump or a pole reads only values that every runtime computes exactly, so two correct
runtimes agree within `TOLERANCE`.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from whynx.diagnostics.faults import Fault, Unforeseen
from whynx.formats import load_model
from whynx.interpreter import Interpreter

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}
OPSET = 21
FLOAT, INT32, INT64, BOOL = map(np.dtype, ("float32", "int32", "int64", "bool"))
NUMBERS = (FLOAT, INT32, INT64)
SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 17)
ROUNDING = {
    *("Sigmoid", "Tanh", "Erf", "Exp", "Softplus", "Gelu", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu"),
    *("Sin", "Cos", "Sqrt", "Log", "Reciprocal", "Div", "Pow", "Softmax", "LogSoftmax", "ReduceMean"),
    *("ReduceL2", "LayerNormalization", "If", "Loop"),
}


class RandomGraph(NamedTuple):
    model: onnx.ModelProto
    feeds: list[dict[str, np.ndarray]]  # symbolic sizes differ between them


@dataclass
class Value:
    name: str
    arrays: list[np.ndarray]  # one for each set of feeds
    exact: bool = True

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def ndim(self):
        return self.arrays[0].ndim

    @property
    def shapes(self):
        return [array.shape for array in self.arrays]

    def declared(self, dims=None):
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), dims)


class Rejected(Exception):
    """A proposal that does not fit the values at hand."""


def _model(graph):
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)


def _names_read(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read(inner)


class Builder:
    """Grows one graph. A subgraph's builder sees its parent's values and shares its inputs and weights."""

    def __init__(self, rng, runs=1, symbolic=False, parent=None):
        self.rng, self.nodes, self.root = rng, [], parent.root if parent else self
        self.values = list(parent.values) if parent else []
        if parent is None:
            self.runs, self.symbolic, self.serials = runs, symbolic, itertools.count()
            self.inputs, self.weights, self.known = [], [], {}

    def choice(self, options):
        options = list(options)
        if not options:
            raise Rejected
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def named(self, prefix, arrays, exact=True):
        value = Value(f"{prefix}{next(self.root.serials)}", [np.asarray(array) for array in arrays], exact)
        self.root.known[value.name] = value
        return value

    def draw(self, dtype, shape):
        numbers = self.rng.integers(-8, 9, shape)
        return np.asarray(numbers > 0 if dtype == BOOL else numbers / 4 if dtype == FLOAT else numbers, dtype)

    def feed(self, arrays):
        value = self.named("x", arrays)
        self.root.inputs.append(value)
        return value

    def weight(self, array, dtype=None):
        value = self.named("w", [np.asarray(array, dtype)] * self.root.runs)
        self.root.weights.append(value)
        return value

    def setting(self, array, dtype=INT64):
        """A small operand, such as a list of axes: mostly a constant, sometimes fed."""
        fed = self.chance(0.15)
        return self.feed([np.asarray(array, dtype)] * self.root.runs) if fed else self.weight(array, dtype)

    def fresh(self, dtype, shapes):
        """A new operand that has these shapes in the runs."""
        if len(set(shapes)) == 1 and self.chance(0.6):
            return self.weight(self.draw(dtype, shapes[0]))
        return self.feed([self.draw(dtype, shape) for shape in shapes])

    def pick(self, *dtypes, rank=0, exact=False):
        fitting = [
            value
            for value in self.values
            if (not dtypes or value.dtype in dtypes) and value.ndim >= rank and (value.exact or not exact)
        ]
        return self.choice(fitting[-2:] if self.chance(0.6) else fitting)  # chains give fusions their chance

    def partner(self, x, dtype=None, exact=False):
        """An operand that is likely to broadcast with `x`."""
        dtype = x.dtype if dtype is None else dtype
        if self.chance(0.4):
            return self.pick(dtype, exact=exact)
        kept = [self.chance(0.7) for _ in range(self.between(0, x.ndim))]
        tails = (shape[x.ndim - len(kept) :] for shape in x.shapes)
        return self.fresh(dtype, [tuple(size if keep else 1 for size, keep in zip(t, kept)) for t in tails])

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.between(1, rank)]
        return [int(axis) - rank * self.chance(0.3) for axis in chosen]

    def add(self, op_type, *operands, outputs=1, **attributes):
        """Append a node and return its first result."""
        names = [f"v{next(self.root.serials)}" for _ in range(outputs)]
        node = helper.make_node(op_type, [x.name if x else "" for x in operands], names, **attributes)
        inner = {v.name for a in node.attribute for v in a.g.input}
        inner |= {name for a in node.attribute for n in a.g.node for name in n.output}
        read = [
            self.root.known[name] for name in dict.fromkeys(_names_read(node)) if name and name not in inner
        ]
        graph = helper.make_graph(
            [node], "trial", [x.declared() for x in read], map(helper.make_empty_tensor_value_info, names)
        )
        interpreter = Interpreter(load_model(_model(graph)).model)
        try:
            runs = [interpreter.run({x.name: x.arrays[run] for x in read}) for run in range(self.root.runs)]
        except Unforeseen:
            raise
        except Fault:
            raise Rejected from None
        results = []
        for name, arrays in zip(names, zip(*runs)):
            if any(a.size > 4096 or a.ndim > 5 or a.ndim != arrays[0].ndim for a in arrays):
                raise Rejected
            if not all(
                (np.abs(a.astype(float)) <= (100 if a.dtype == FLOAT else 10_000)).all() for a in arrays
            ):
                raise Rejected
            dyadic = all(x.exact for x in read) and not any((a * 64.0 % 1).any() for a in arrays)
            results.append(
                Value(name, list(arrays), arrays[0].dtype != FLOAT or (dyadic and op_type not in ROUNDING))
            )
        self.nodes.append(node)
        self.values += results
        self.root.known.update({value.name: value for value in results})
        return results[0]

    def grow(self, count, proposals):
        for _ in range(count):
            for _attempt in range(20):
                nodes, values = len(self.nodes), len(self.values)
                try:
                    self.choice(proposals)(self)
                    break
                except Rejected:
                    del self.nodes[nodes:], self.values[values:]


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
    b.add(
        b.choice(
            ["Div", "Pow"]
            if x.dtype == FLOAT and x.exact
            else ["Div"]
            if x.dtype == FLOAT
            else ["Div", "Mod"]
        ),
        x,
        divisor,
    )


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


def random_graph(seed, steps=6, symbolic=None, control_flow=True, runs=3):
    """A model of about `steps` operations, some of several nodes. By default two in three are `symbolic`."""
    rng = np.random.default_rng(seed)
    b = Builder(rng, runs, rng.random() < 2 / 3 if symbolic is None else symbolic)
    axes = [[b.choice(SIZES)] * runs for _ in range(3)]
    if b.symbolic:
        axes += [[b.choice(SIZES) for _ in range(runs)] for _ in range(2)] * 2
    for dtype in (FLOAT, b.choice([FLOAT, FLOAT, INT64, INT32, BOOL])):
        chosen = [b.choice(axes) for _ in range(b.choice([0, 1, 2, 2, 2, 3, 3, 4]))]
        b.values.append(b.feed([b.draw(dtype, [sizes[run] for sizes in chosen]) for run in range(runs)]))
    b.grow(steps, PLAIN + [branch, loop] * control_flow)
    if not b.nodes:
        b.add("Identity", b.values[0])

    read = {name for node in b.nodes for name in _names_read(node)}
    made = [b.known[name] for node in b.nodes for name in node.output]
    inputs = [value for value in b.inputs if value.name in read]
    graph = helper.make_graph(
        b.nodes,
        f"random_{seed}",
        [value.declared([_dimension(sizes) for sizes in zip(*value.shapes)]) for value in inputs],
        [value.declared([None] * value.ndim) for value in made if value.name not in read or b.chance(0.1)],
        [numpy_helper.from_array(w.arrays[0], w.name) for w in b.weights if w.name in read],
    )
    return RandomGraph(_model(graph), [{x.name: x.arrays[run] for x in inputs} for run in range(runs)])


def _dimension(sizes):
    return sizes[0] if len(set(sizes)) == 1 else "n" + "_".join(map(str, sizes))
