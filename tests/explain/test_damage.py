"""Whatever an edit does to a graph, checking and running it give diagnostics that are whole."""

import numpy as np
import pytest
from onnx import helper

import whynx
from tests.support.random_graphs import random_graph
from whynx.formats import load_model
from whynx.tools.check import check
from whynx.tools.inspect import inspect

OPERATORS = (
    "Gather",
    "Reshape",
    "Concat",
    "Conv",
    "If",
    "Loop",
    "Scan",
    "Cast",
    "Constant",
    "SequenceAt",
    "Odd",
)
ATTRIBUTES = ("axis", "axes", "to", "perm", "body", "value", "keepdims")


def damage(model, rng):
    def pick(options):
        return options[rng.integers(len(options))]

    graphs = [model.graph, *(a.g for node in model.graph.node for a in node.attribute if a.g.node)]
    graph = pick(graphs)
    node = pick(graph.node)
    names = ["", "nowhere", *(v.name for v in model.graph.input), *(o for n in graph.node for o in n.output)]
    match rng.integers(10):
        case 0 | 1 if node.input:
            node.input[rng.integers(len(node.input))] = pick(names)
        case 2:
            node.op_type = pick(OPERATORS)
        case 3:
            node.attribute.append(
                helper.make_attribute(pick(ATTRIBUTES), pick([7, -9, 1.5, "x", [0, 0], 2**62]))
            )
        case 4:
            pick([node.input, node.output]).append(pick(names))
        case 5:
            del pick([node.input, node.output, node.attribute, graph.input, graph.output])[-1:]
        case 6:
            model.opset_import[0].version = pick([-1, 0, 1, 7, 11, 13, 99, 2**40])
        case 7 if graph.input:
            pick(graph.input).type.tensor_type.elem_type = rng.integers(17)
        case 8 if node.output:
            node.output[0] = pick(names)
        case _:
            for dim in (dim for value in graph.input for dim in value.type.tensor_type.shape.dim):
                dim.dim_value = pick([0, 1, 3, 2**40])


def diagnostics_of_damaged(seed):
    rng = np.random.default_rng(seed)
    model, (feeds,) = random_graph(seed // 10, runs=1)
    for _ in range(rng.integers(1, 3)):
        damage(model, rng)
    try:
        loaded = load_model(model)
    except whynx.WhynxError as error:
        return [error.diagnostic]
    inspect(loaded)
    return check(loaded, feeds).diagnostics


@pytest.mark.parametrize("seed", range(150))
def test_damaged_graph_gets_whole_diagnostics(seed):
    for diagnostic in diagnostics_of_damaged(seed):
        assert "bug in whynx" not in str(diagnostic)
        assert diagnostic.to_json()["headline"]
