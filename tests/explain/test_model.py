import numpy as np
import onnx
import pytest

import whynx
from tests.explain.helpers import checked, codes, refusal, session
from tests.support.graphs import parse
from tests.support.random_graphs import random_graph

FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def test_faults_of_every_kind_come_at_once():
    found = refusal(
        """g (int64[2] i, float[2] a, float[3] b) => (p, q, r, s, t) {
            p = Log(i)  q = Add(a, b)  r = Neg(nowhere)  s = local.Odd(a)  t = Cast(a)
        }"""
    )

    assert sorted(codes(found)) == ["W0301", "W0302", "W0303", "W0305", "W0306"]


def test_wrong_type_is_told_once_however_far_it_goes_and_however_often_it_is_called():
    (found,) = refusal(
        f"""g (float[2, 2] x) => (y, z) {{ best = ArgMax(x) y = local.F(best) z = local.F(best) }}
        {FUNCTION} F (a) => (c) {{ b = Log(a) c = Sqrt(b) }}"""
    )

    assert ("type", "the int64 comes from ArgMax (output best)") in found.notes
    assert ("also", "in 1 more call of the function") in found.notes


def test_cast_repair_says_where_and_what():
    (found,) = refusal(
        f"""g (int64[2] x, bool c) => (y) {{ y = local.F(x, c) }}
        {FUNCTION} F (a, c) => (b) {{
            n = Neg(a)
            b = If(c) <then_branch = t () => (p) {{ p = Log(n) }}, else_branch = e () => (q) {{ q = Abs(n) }}>
        }}"""
    )

    (repair,) = found.repairs
    location = repair.arguments["location"]
    assert (location.function, location.address) == (("local", "F", ""), (1, "then_branch", 0))
    assert (repair.arguments["inputs"], repair.arguments["to"]) == ([0], onnx.TensorProto.FLOAT)


def test_mixed_types_are_cast_to_the_fed_float():
    (found,) = refusal(parse("g (float16[2] x) => (y) { y = Mul(x, two) }", two=np.float32(2)))

    assert found.headline.startswith("x is float16 and two is float32")
    assert (found.repairs[0].arguments["inputs"], found.repairs[0].arguments["to"]) == ([1], 10)


def test_missing_opset_import_is_a_repair():
    model = parse("g (float[1, 2] x) => (y) { y = ai.onnx.ml.Binarizer(x) }")
    del model.opset_import[1:]

    assert refusal(model)[0].repairs[0].arguments == {"domain": "ai.onnx.ml", "version": 1}


def test_impossible_shape_is_traced_to_the_weights():
    text = "g (float[n, 4] x) => (y) { h = MatMul(x, first) r = Relu(h) y = MatMul(r, second) }"

    (found,) = refusal(parse(text, first=np.ones((4, 8), "f"), second=np.ones((6, 2), "f")))

    assert ("size", "r.shape[1] is 8, fixed by the weight first.shape[1]") in found.notes


def test_constant_index_past_a_constant_table_is_refused():
    (found,) = refusal(parse("g () => (y) { y = Gather(table, at) }", table=[1, 2], at=[0, 5]))

    assert found.source == whynx.Element("at", (1,), "weight")


@pytest.mark.parametrize(
    "body",
    [
        "y = If(c) <then_branch = t () => (p) { p = Add(a, b) }, else_branch = e () => (q) { q = Neg(a) }>",
        'y = Loop("", c, a) <body = l (i, go, v) => (on, w) { on = Identity(go) w = Add(a, b) }>',
        "y = Neg(a) unused = Add(a, b)",
        "y = Neg(a) unused = local.Odd(a)",
    ],
)
def test_fault_that_a_run_may_not_meet_is_only_a_warning(body):
    model = f"g (float[2] a, float[3] b, bool c) => (y) {{ {body} }}"

    session(model).run(None, {"a": [1, 2], "b": [1, 2, 3], "c": False})

    assert [found.severity for found in checked(model).diagnostics] == ["warning"]


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        (
            "g (float[n] a, float[n] b) => (y) { c = Concat<axis = 0>(a, a, a) y = MatMul(c, b) }",
            {"a": [1], "b": [1, 2, 3]},
        ),
        (
            "g (float[n] a, float[3] b) => (y) { c = Concat<axis = 0>(a, b) y = MatMul(c, b) }",
            {"a": [], "b": [1, 2, 3]},
        ),
        ("g (float a) => (y) { y = MatMul(a, a) }", {"a": [[1]]}),
        (parse("g (float[6] a, int64[1] s) => (y) { y = Reshape(a, s) }", s=[4]), {"a": [1] * 6, "s": [6]}),
    ],
    ids=["one name, two sizes", "only when empty", "declared as a scalar", "default overridden"],
)
def test_model_that_some_feeds_run_is_not_refused(model, feeds):
    assert len(session(model).run(None, feeds)) == 1


@pytest.mark.parametrize("seed", range(30))
def test_random_sound_model_has_no_error(seed):
    assert checked(random_graph(seed).model).errors == []


def test_calls_that_double_forty_times_are_refused_without_being_followed():
    functions = [
        f"{FUNCTION} F{n} (a) => (c) {{ b = local.F{n + 1}(a) c = local.F{n + 1}(b) }}" for n in range(40)
    ]
    last = f"{FUNCTION} F40 (a) => (b) {{ b = Neg(a) }}"

    (found,) = refusal("\n".join(["g (float[1] x) => (y) { y = local.F0(x) }", *functions, last]))

    assert found.facts["limit"] == "nodes"


def test_limit_on_nesting_can_be_raised(monkeypatch):
    functions = [
        f"{FUNCTION} F{n} (a) => (b) {{ b = {f'local.F{n + 1}' if n < 69 else 'Neg'}(a) }}" for n in range(70)
    ]
    model = "\n".join(["g (float[1] x) => (y) { y = local.F0(x) }", *functions])
    assert refusal(model)[0].facts == {"limit": "nesting", "found": 70, "most": 64}

    monkeypatch.setattr(whynx.limits, "nesting", 70)

    assert session(model).run(None, {"x": [1]})[0].tolist() == [-1]


def test_loops_that_each_widen_their_values_do_not_double_the_analysis_without_end():
    body = "v24 = Concat<axis = 0>(a24, x)"
    for n in range(24, 0, -1):
        inner = f"l (i{n}, c{n}, a{n}) => (d{n}, v{n}) {{ d{n} = Identity(c{n}) {body} }}"
        body = f'v{n - 1} = Loop(one, "", a{n - 1}) <body = {inner}>'
    model = parse(f"g (float[1] a0, float[1] x) => (v0) {{ {body} }}", one=1)

    assert session(model).run(None, {"a0": [1], "x": [2]})[0].tolist() == [1, 2]


def test_message_stays_short_however_many_faults():
    outputs = [f"y{n}" for n in range(300)]
    model = f"g (int64[1] x) => ({', '.join(outputs)}) {{ {' '.join(f'{y} = Log(x)' for y in outputs)} }}"

    with pytest.raises(whynx.InvalidGraph) as caught:
        session(model)

    assert len(str(caught.value)) < 4000


@pytest.mark.parametrize("call", ['Conv<auto_pad = "SAME_UPPER">(x)', "NonZero(x, x)"])
def test_check_names_a_wrong_arity_where_onnxruntime_is_known_to_differ(call):
    assert "W0308" in codes(checked(f"g (float[1, 1, 4] x) => (y) {{ y = {call} }}").errors)


def test_operator_newer_than_the_opset_says_when_it_came():
    (found,) = refusal(parse("g (float[1] x) => (y) { y = Mish(x) }", opset=13))

    assert "Mish came with opset 18" in found.help[0]
