"""Seeded random models, each with several sets of feeds that it runs on.

A node is proposed at random and kept only if it runs on every set of feeds. Values stay finite and moderate,
and an operator with a jump or a pole reads only values that every runtime computes exactly, so two correct
runtimes agree within `TOLERANCE`.
"""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.random_graphs.builder import (
    BOOL,
    FLOAT,
    INT32,
    INT64,
    SIZES,
    Builder,
    model_of,
    names_read,
)
from tests.support.random_graphs.proposals import PLAIN, branch, loop

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}


class RandomGraph(NamedTuple):
    model: onnx.ModelProto
    feeds: list[dict[str, np.ndarray]]  # symbolic sizes differ between them


def random_graph(seed, steps=6, runs=3):
    """A model of about `steps` operations, some of several nodes. Two in three have symbolic sizes."""
    b = Builder(np.random.default_rng(seed), runs)
    symbolic = b.chance(2 / 3)
    axes = [[b.choice(SIZES)] * runs for _ in range(3)]
    if symbolic:
        axes += [[b.choice(SIZES) for _ in range(runs)] for _ in range(2)] * 2
    for dtype in (FLOAT, b.choice([FLOAT, FLOAT, INT64, INT32, BOOL])):
        chosen = [b.choice(axes) for _ in range(b.choice([0, 1, 2, 2, 2, 3, 3, 4]))]
        b.values.append(b.feed([b.draw(dtype, [sizes[run] for sizes in chosen]) for run in range(runs)]))
    b.grow(steps, [*PLAIN, branch, loop])
    if not b.nodes:
        b.add("Identity", b.values[0])

    read = {name for node in b.nodes for name in names_read(node)}
    made = [b.known[name] for node in b.nodes for name in node.output]
    inputs = [value for value in b.inputs if value.name in read]
    graph = helper.make_graph(
        b.nodes,
        f"random_{seed}",
        [value.declared([_dimension(sizes) for sizes in zip(*value.shapes)]) for value in inputs],
        [value.declared([None] * value.ndim) for value in made if value.name not in read or b.chance(0.1)],
        [numpy_helper.from_array(w.arrays[0], w.name) for w in b.weights if w.name in read],
    )
    return RandomGraph(model_of(graph), [{x.name: x.arrays[run] for x in inputs} for run in range(runs)])


def _dimension(sizes):
    return sizes[0] if len(set(sizes)) == 1 else "n" + "_".join(map(str, sizes))
