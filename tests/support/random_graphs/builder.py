"""Grows a graph node by node, and knows every value that it takes in each run."""

import itertools
from dataclasses import dataclass

import numpy as np
from onnx import helper

from whynx.diagnostics.faults import Fault, Unforeseen
from whynx.formats import load_model
from whynx.interpreter import Interpreter

OPSET = 21
FLOAT, INT32, INT64, BOOL = map(np.dtype, ("float32", "int32", "int64", "bool"))
NUMBERS = (FLOAT, INT32, INT64)
SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 17)
ROUNDING = {
    *("Sigmoid", "Tanh", "Erf", "Exp", "Softplus", "Gelu", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu"),
    *("Sin", "Cos", "Sqrt", "Log", "Reciprocal", "Div", "Pow", "Softmax", "LogSoftmax", "ReduceMean"),
    *("ReduceL2", "LayerNormalization", "If", "Loop"),
}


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


def model_of(graph):
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)


def names_read(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_read(inner)


class Builder:
    """Grows one graph. A subgraph's builder sees its parent's values and shares its inputs and weights."""

    def __init__(self, rng, runs=1, parent=None):
        self.rng, self.nodes, self.root = rng, [], parent.root if parent else self
        self.values = list(parent.values) if parent else []
        if parent is None:
            self.runs, self.serials = runs, itertools.count()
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
            self.root.known[name] for name in dict.fromkeys(names_read(node)) if name and name not in inner
        ]
        graph = helper.make_graph(
            [node], "trial", [x.declared() for x in read], map(helper.make_empty_tensor_value_info, names)
        )
        interpreter = Interpreter(load_model(model_of(graph)).model)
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
