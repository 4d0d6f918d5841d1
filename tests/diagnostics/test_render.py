import json
import pickle

import numpy as np
import pytest

import whynx
from tests.explain.helpers import failure
from tests.support.graphs import parse
from whynx.diagnostics.codes import all_codes

HOSTILE = "ids\x1b[2J\n[W0000] \u202eforged"


def fault_in(name):
    model = parse("g (int64[n] ids) => (y) { y = Gather(table, ids) }", table=np.zeros(3))
    model.graph.input[0].name = model.graph.node[0].input[1] = model.graph.node[0].name = name
    return failure(model, {name: [5]})


def test_names_stay_text():
    diagnostic = fault_in(HOSTILE)

    assert all(line.isprintable() for line in str(diagnostic).split("\n"))
    assert "\n[W0000]" not in str(diagnostic)
    assert diagnostic.source.name == HOSTILE


def test_huge_name_makes_no_huge_message():
    assert len(str(fault_in("n" * 100_000))) < 1500


def test_json_is_strict_and_has_the_fields():
    diagnostic = failure("g (float[n] x) => (y) { y = Log(x) }", {"x": [0]}, require_finite=True)

    record = json.loads(json.dumps(diagnostic.to_json(), allow_nan=False))

    assert record["source"] == {"name": "x", "position": [0], "holder": "input"}
    assert (record["version"], record["code"], record["facts"]["value"]) == (1, "W0209", "-inf")


def test_error_pickles_with_its_diagnostic():
    error = fault_in("ids").error()

    copy = pickle.loads(pickle.dumps(error))

    assert (type(copy), copy.diagnostic, str(copy)) == (whynx.InvalidArgument, error.diagnostic, str(error))


@pytest.mark.parametrize("exception", sorted({code.exception for code in all_codes()}, key=str))
def test_each_exception_is_found_under_the_name_it_shows(exception):
    assert pickle.loads(pickle.dumps(exception)) is exception
