import pytest

from tests.support.graphs import parse
from tests.support.peers import PLANTED
from whynx.formats import load_model
from whynx.tools.target import check_target

MODEL = """
g (int16[n] x, float[n] f, bool c) => (int16[n] y, float[n] z, int16[n] w) {
    [first] a = Relu(x)
    [second] y = Relu(a)
    [fine] z = Relu(f)
    [choose] w = If(c) <then_branch = t () => (int16[n] p) { [call] p = local.Floor(x) },
                        else_branch = e () => (int16[n] q) { q = Identity(x) }>
}
<domain: "local", opset_import: ["": 21]> Floor (v) => (r) { [inner] r = Relu(v) }
"""


def test_each_node_without_a_kernel_is_listed_and_no_other():
    (found,) = check_target(load_model(parse(MODEL)), "onnxruntime")
    assert (found.code.id, found.facts["op_type"], found.facts["types"]) == ("W0604", "Relu", ["int16"])
    assert [(place.name, len(place.within)) for place in found.facts["nodes"]] == [
        ("first", 0),
        ("second", 0),
        ("inner", 2),
    ]
    assert "Could not find an implementation" in str(found)


def test_nodes_that_are_refused_alike_are_listed_together():
    model = parse("g (float[2] x, float[2, 2] w) => (float[2] y, float[2, 2] z) { y = Tanh(x) z = Tanh(w) }")
    (found,) = check_target(load_model(model), f"{PLANTED}:fault=refuse")
    assert [place.output for place in found.facts["nodes"]] == ["y", "z"]


def test_a_model_that_the_peer_takes_has_nothing_listed():
    assert check_target(load_model(parse(MODEL.replace("int16", "int32"))), "onnxruntime") == []


def test_a_refused_ir_version_and_refused_functions_are_listed():
    found = check_target(load_model(parse(MODEL.replace("int16", "float"))), f"{PLANTED}:fault=old")
    assert ["IR version 10" in str(found[0]), "functions" in str(found[1])] == [True, True]


@pytest.mark.parametrize(
    ("fault", "words"), [("refuse", "cannot run Tanh on float32"), ("pair_crash", "each node alone")]
)
def test_the_peer_itself_is_asked(fault, words):
    model = parse("g (float[2, 3] x) => (float[3, 2] y) { a = Tanh(x) b = Transpose(a) y = Softmax(b) }")
    (found,) = check_target(load_model(model), f"{PLANTED}:fault={fault}")
    assert words in found.headline
