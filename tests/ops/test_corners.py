"""Each operator on empty, scalar and size-1 shapes, negative axes, NaN, infinities and integer extremes."""

import numpy as np
import pytest

import whynx
from tests.ops.sweeps import SWEEPS
from tests.support.graphs import interpret, one_node
from tests.support.oracles import assert_same, check_node


def _nodes(op_type):
    return list(SWEEPS[op_type](np.random.default_rng(0), op_type))


@pytest.mark.parametrize("op_type", SWEEPS)
def test_operator_agrees_with_its_oracle_and_its_shape_rule(op_type):
    for operands, options in _nodes(op_type):
        check_node(op_type, *operands, **options)


@pytest.mark.slow
@pytest.mark.parametrize("op_type", SWEEPS)
def test_engine_agrees_with_the_interpreter(op_type):
    for operands, options in _nodes(op_type):
        tolerance = {name: options.pop(name) for name in ("rtol", "atol") if name in options}
        options.pop("oracle", None)
        for fixed in ((), [i for i, operand in enumerate(operands) if i and operand is not None]):
            model, feeds = one_node(op_type, *operands, **{"constant": fixed, **options})
            try:
                assert_same(
                    whynx.InferenceSession(model).run(None, feeds), interpret(model, feeds), **tolerance
                )
            except Exception as error:
                error.add_note(f"{op_type} {options} of {operands}, with constants at {fixed}")
                raise
