"""The interpreter, the engine, the shape rules and onnxruntime agree on random graphs."""

import onnx
import pytest

from tests.support.graphs import interpret
from tests.support.oracles import assert_same, check_model
from tests.support.plans import engine_for
from tests.support.random_graphs import TOLERANCE, random_graph
from whynx.interpreter import Run


def _seeds(quick, thorough):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, thorough))]


@pytest.mark.parametrize("seed", _seeds(100, 1000))
def test_interpreter_agrees_with_onnxruntime_and_the_shape_rules(seed):
    model, runs = random_graph(seed)
    onnx.checker.check_model(model)
    for feeds in runs:
        check_model(model, feeds, **TOLERANCE)


@pytest.mark.parametrize("seed", _seeds(50, 1000))
def test_engine_agrees_with_the_interpreter(seed):
    model, runs = random_graph(seed)
    engine = engine_for(model)
    for feeds in runs:
        results = engine.run(feeds, None, Run())
        assert results is not None, "the engine left this run to the interpreter"
        assert_same(results, interpret(model, feeds), **TOLERANCE)
