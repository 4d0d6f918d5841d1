"""Each kind of fault is planted in a peer, and must be named exactly."""

import numpy as np
import pytest

from tests.support.graphs import parse
from tests.support.peers import FUSED, LAYOUT, LOOP, WEIGHTS, buried, compared, names, normal, planted

FUNCTIONS = """
<domain: "local", opset_import: ["": 18, "local": 1]> Outer <slope> (p, q) => (r) {
    [call] r = local.Inner <alpha: float = @slope> (p, q)
}
<domain: "local", opset_import: ["": 18]> Inner <alpha> (p, q) => (r) {
    s = LeakyRelu <alpha: float = @alpha> (p)
    [inner] t = Sub(s, q)
    r = Tanh(t)
}
"""
BRANCH = """
    [choose] b = If(yes) <then_branch = t () => (float[4, 6] p) { c = Cos(a) [inner] p = Sub(c, w) },
                          else_branch = e () => (float[4, 6] q) { [untaken] q = Tanh(a) }>
"""


def test_a_wrong_node_is_shown_with_its_operands_and_both_answers():
    found = compared(*buried("[bad] b = Sub(a, w)", **WEIGHTS), "sub")
    assert (found.verdict, found.blame, names(found)) == ("wrong node", "peer", ["bad"])
    assert [(o.name, o.holder) for o in found.nodes[0].operands] == [("a", "fed"), ("w", "constant")]
    worst = found.mismatch.samples[0]
    assert found.mismatch.count == 24 and float(worst.actual) == pytest.approx(-float(worst.expected))
    step = next(point for point in found.drift if point.peer > 1e-4)
    assert step.place.name == "bad" and step.whynx < 1e-6


def test_the_first_of_two_wrong_nodes_is_named():
    found = compared(*buried("[first] c = Sub(a, w) [second] b = Sub(c, a)", **WEIGHTS), "sub")
    assert names(found) == ["first"]


@pytest.mark.parametrize(
    ("lines", "within"),
    [
        (LOOP, ["iteration 0 of Loop 'loop'"]),
        (BRANCH, ["the then_branch of If 'choose'"]),
        (
            "[top] b = local.Outer <slope = 0.5> (a, w)",
            ["the function Outer, called by Outer 'top'", "the function Inner, called by Inner 'call'"],
        ),
    ],
)
def test_a_wrong_node_is_found_inside_bodies(lines, within):
    found = compared(*buried(lines, FUNCTIONS, yes=True, **WEIGHTS), "sub")
    assert (found.verdict, names(found), list(found.nodes[0].place.within)) == (
        "wrong node",
        ["inner"],
        within,
    )


def test_a_fault_of_one_late_iteration_is_found():
    model = parse("""g (int64 n, float x) => (float[?] y) {
        [loop] y = Loop(n, "") <body = step (int64 i, bool go) => (bool on, float total) {
            on = Identity(go)
            left = Sub(three, i)
            [bad] copies = Expand(x, left)
            total = ReduceSum <keepdims = 0> (copies)
        }>
    }""", three=[3])  # fmt: skip
    found = compared(model, {"n": np.array(4), "x": np.float32(2)[...]}, "expand")
    assert names(found) == ["bad"] and found.nodes[0].place.within == ("iteration 3 of Loop 'loop'",)


def test_a_loop_whose_body_is_right_is_itself_wrong():
    assert names(compared(*buried(LOOP, **WEIGHTS), "loop")) == ["loop"]


@pytest.mark.parametrize(
    ("use", "effect"),
    [
        ("y = Mul(e, x) ", "changes 'y'"),
        ("y = Reshape <allowzero = 1> (e, shape)", "ends in a refusal"),
        ("y = Slice(e, shape, shape)", "no output"),
    ],
)
def test_a_wrong_shape_is_found_whatever_it_does_later(use, effect):
    model = parse(f"g (float x, int64[1] shape) => (float[?] y) {{ [bad] e = Expand(x, shape) {use} }}")
    found = compared(model, {"x": np.array(2, np.float32), "shape": np.array([0])}, "expand")
    assert (found.verdict, names(found), found.mismatch.aspect) == ("wrong node", ["bad"], "shape")
    assert (found.mismatch.expected.type, found.mismatch.actual.type) == ("float32[0]", "float32[1]")
    assert effect in dict(found.notes)["effect"]


@pytest.mark.parametrize(
    ("fault", "lines", "verdict", "group"),
    [
        ("fusion", FUSED, "wrong group", ["mul", "add"]),
        ("layout", LAYOUT, "wrong group", ["turn", "soft"]),
        ("pair_crash", LAYOUT, "crash", ["turn", "soft"]),
        ("fused_floor", "[mul] m = Mul(a, w) [floor] b = Floor(m)", "wrong group", ["mul", "floor"]),
        (
            "fusion",
            LOOP.replace("[inner] v = Sub(u, a)", "[mul] m = Mul(u, a) [add] v = Add(m, w)"),
            "wrong group",
            ["mul", "add"],
        ),
    ],
)
def test_a_fault_of_several_nodes_gives_the_smallest_group(fault, lines, verdict, group):
    found = compared(*buried(lines, depth=2 if verdict == "crash" else 6, **WEIGHTS), fault)
    assert (found.verdict, names(found)) == (verdict, group)


@pytest.mark.parametrize(("fault", "verdict"), [("refuse", "refusal"), ("crash", "crash"), ("hang", "hang")])
def test_no_answer_is_traced_to_its_node(fault, verdict):
    with planted(fault, time_limit=1 if fault == "hang" else 60) as peer:
        found = compared(*buried("[bad] b = Tanh(a)", depth=1), peer)
    assert (found.verdict, found.blame, names(found)) == (verdict, "peer", ["bad"])


def test_a_refusal_is_traced_into_a_branch_that_is_not_taken():
    found = compared(*buried(BRANCH, yes=True, **WEIGHTS), "refuse")
    assert names(found) == ["untaken"] and found.failure.message == "no kernel for Tanh"


def test_the_model_is_blamed_where_the_spec_has_no_answer():
    model, feeds = buried("[bad] b = Gather(a, rows)", rows=[0, 1, 2, 9])
    found = compared(model, feeds, "none")
    assert (found.verdict, found.blame, names(found)) == ("refusal", "model", ["bad"])
    assert "9" in found.diagnostic.headline


def test_an_old_peer_gets_a_lower_ir_version_and_inlined_functions():
    found = compared(*buried("b = local.Outer <slope = 0.5> (a, w)", FUNCTIONS, **WEIGHTS), "old")
    assert (found.verdict, found.blame) == ("agrees", None)
    assert ["IR version 10" in found.notes[0].text, "inlined" in found.notes[1].text] == [True, True]


def test_rounding_that_builds_up_is_no_fault():
    logistic = " ".join(
        f"r{i} = Sub(one, x{i}) p{i} = Mul(x{i}, r{i}) x{i + 1} = Mul(p{i}, rate)" for i in range(20)
    )
    model = parse(
        f"g (float[8] x0) => (float[8] x20) {{ {logistic} }}", one=np.float32(1), rate=np.float32(3.9)
    )
    found = compared(model, {"x0": np.linspace(0.1, 0.9, 8, dtype=np.float32)}, "rounding")
    assert (found.verdict, found.blame) == ("rounding", None)
    assert found.drift[-1].peer > 1e-4


def test_rounding_that_flips_a_decision_is_no_fault():
    model = parse(
        "g (float[64] x) => (bool[64] y) { r = Reciprocal(x) p = Mul(x, r) y = Greater(p, one) }",
        one=np.float32(1),
    )
    assert compared(model, {"x": normal(64)}, "rounding").verdict == "rounding"


def test_narrowing_has_a_verdict_of_its_own():
    model = parse("g (int64[2] x) => (int64[2] y) { a = Neg(x) [mul] b = Mul(a, two) y = Abs(b) }", two=2)
    with planted("narrow") as peer:
        assert compared(model, {"x": np.array([3, 4])}, peer).verdict == "agrees"
        found = compared(model, {"x": np.array([3, 2**40 + 5])}, peer)
    assert (found.verdict, names(found)) == ("narrowing", ["mul"])


@pytest.mark.parametrize(("fault", "verdict"), [("ties", "choice"), ("topk", "wrong node")])
def test_a_tie_may_go_either_way_but_excuses_nothing_else(fault, verdict):
    model = parse(
        "g (float[6] x) => (float[3] y) { top, i = TopK(x, k) y = Gather(w, i) }", k=[3], w=normal(6)
    )
    assert compared(model, {"x": np.array([1, 2, 2, 3, 2, 0], np.float32)}, fault).verdict == verdict


def test_random_draws_are_no_fault_and_hide_none():
    model, feeds = buried("r = RandomNormalLike(a) [bad] b = Sub(r, w)", **WEIGHTS)
    assert compared(model, feeds, "none").verdict == "choice"
    assert names(compared(model, feeds, "sub")) == ["bad"]
