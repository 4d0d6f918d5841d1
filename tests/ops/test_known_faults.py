"""Kinds of wrong answer that runtimes have given, each with the right value, on both executors."""

import pickle

import numpy as np
import pytest

import whynx
from tests.support.graphs import interpret, one_node, parse
from tests.support.operators import INT_MIN, ints
from tests.support.oracles import assert_same

floats = np.float32


@pytest.fixture(params=["interpreter", "engine"])
def run(request):
    if request.param == "interpreter":
        return interpret
    return lambda model, feeds: whynx.InferenceSession(model).run(None, feeds)


@pytest.mark.parametrize("constant", [(), (1,), (0, 1)])
def test_a_scalar_expands_to_an_empty_tensor(run, constant):
    assert_same(run(*one_node("Expand", floats(5), ints(0), constant=constant)), [floats([])])


def test_a_backward_slice_reaches_the_first_element(run):
    model = one_node(
        "Slice", ints(1, 2, 3), ints(2**63 - 1), ints(INT_MIN), ints(0), ints(-1), constant=(1, 2, 3, 4)
    )
    assert_same(run(*model), [ints(3, 2, 1)])


def test_a_cast_through_bool_forgets_the_value(run):
    model = parse("g (float[N] x) => (float[N] y) { b = Cast <to = 9> (x)  y = Cast <to = 1> (b) }")
    assert_same(run(model, {"x": floats([0, -0.0, 0.25, -3, np.nan])}), [floats([0, 0, 1, 1, 1])])


def test_a_cast_reads_an_unpickled_array_in_full(run):
    model, feeds = one_node("Cast", np.int32([200]), to=7)
    assert_same(run(model, pickle.loads(pickle.dumps(feeds))), [ints(200)])


def test_integers_divide_toward_zero(run):
    model = one_node("Div", ints(-7, 7, -7, INT_MIN, 2**62 + 1), ints(2, -2, -2, -1, 1))
    assert_same(run(*model), [ints(-3, -3, 3, INT_MIN, 2**62 + 1)])


def test_no_rows_times_a_vector_is_empty(run):
    assert_same(run(*one_node("MatMul", np.zeros((0, 3), floats), floats([1, 2, 3]))), [floats([])])


@pytest.mark.parametrize(("name", "identity"), {"Sum": 0, "Prod": 1, "Max": -np.inf, "Min": np.inf}.items())
def test_a_reduction_of_nothing_is_its_identity(run, name, identity):
    model = one_node(f"Reduce{name}", np.zeros((2, 0), floats), ints(-1), keepdims=0, constant=[1])
    assert_same(run(*model), [floats([identity] * 2)])


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 8), (13, 1 / 2)])
def test_softmax_spans_the_trailing_axes_before_opset_13(run, opset, share):
    model = one_node("Softmax", np.zeros((1, 2, 4), floats), axis=1, opset=opset)
    assert_same(run(*model), [np.full((1, 2, 4), share, floats)])


def test_a_loop_of_no_trips_returns_its_start_and_empty_scans(run):
    model = parse("""g (int64 n, float[3] x) => (float[3] last, float[N, 3] all) {
        last, all = Loop (n, "", x) <body = b (int64 i, bool go, s) => (bool on, t, e) {
            on = Identity (go)
            t = Add (s, x)
            e = Neg (t)
        }>
    }""")
    x = floats([1, 2, 3])
    assert_same(run(model, {"n": np.array(0), "x": x}), [x, np.zeros((0, 3), floats)])
    assert_same(run(model, {"n": np.array(2), "x": x}), [3 * x, np.stack([-2 * x, -3 * x])])


@pytest.mark.filterwarnings("ignore::whynx.WhynxWarning")
def test_a_branch_that_is_not_taken_need_not_fit(run):
    model = parse(
        """g (bool c, float[N] x) => (float[M] y) {
            y = If (c) <
                then_branch = t () => (float[M] a) { a = Neg (x) },
                else_branch = e () => (float[M] b) { b = Add (x, four) }
            >
        }""",
        four=np.zeros(4, floats),
    )
    assert_same(run(model, {"c": np.array(True), "x": floats([1, 2, 3])}), [floats([-1, -2, -3])])


def test_a_value_outlives_an_update_of_it(run):
    model = parse(
        "g (float[3] x) => (float[3] y) { a = Neg (x)  b = ScatterND (a, at, new)  y = Sub (b, a) }",
        at=[[1]],
        new=floats([9]),
    )
    assert_same(run(model, {"x": floats([1, 2, 3])}), [floats([0, 11, 0])])


def test_an_attribute_passes_through_nested_functions(run):
    model = parse("""g (float[1] x) => (float[1] y, float[1] z) {
        y = local.outer <slope = 0.5> (x)
        z = local.outer (x)
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    outer <slope> (a) => (b) { b = local.inner <alpha: float = @slope> (a) }
    <domain: "local", opset_import: ["": 21]>
    inner <alpha: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @alpha> (a) }""")
    assert_same(run(model, {"x": floats([-4])}), [floats([-2]), floats([-1])])


def test_overloads_of_a_function_stay_apart(run):
    model = parse("""g (float[1] x) => (float[1] y, float[1] z) { y = local.f:neg (x)  z = local.f:twice (x) }
    <domain: "local", overload: "neg", opset_import: ["": 21]> f (a) => (b) { b = Neg (a) }
    <domain: "local", overload: "twice", opset_import: ["": 21]> f (a) => (b) { b = Add (a, a) }""")
    assert_same(run(model, {"x": floats([3])}), [floats([-3]), floats([6])])
