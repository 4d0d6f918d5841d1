import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import whynx
from benchmarks.models import CASES, ssd
from tests.support.graphs import parse
from tests.support.peers import FUSED, LAYOUT, LOOP, WEIGHTS, buried, compared, names, normal, shared
from whynx.formats import load_model
from whynx.peers import Peer, find_peer
from whynx.tools.reduction import reduce


def reduced(model, feeds, fault, folder, **settings):
    return reduce(load_model(model), feeds, folder, shared(fault), **settings)


def written(folder):
    onnx.checker.check_model(model := onnx.load(folder / "model.onnx"))
    return model, dict(np.load(folder / "inputs.npz"))


def run_repro(folder):
    """From another folder, in a Python that cannot import whynx."""
    run = f"runpy.run_path({str(folder / 'repro.py')!r}, run_name='__main__')"
    start = f"import runpy, sys; sys.modules['whynx'] = None; {run}"
    return subprocess.run([sys.executable, "-c", start], capture_output=True, text=True, cwd=folder.parent)


@pytest.mark.parametrize(
    ("fault", "lines", "operators"),
    [("sub", LOOP, ["Sub"]), ("fusion", FUSED, ["Mul", "Add"]), ("layout", LAYOUT, ["Transpose", "Softmax"])],
)
def test_a_planted_fault_shrinks_to_its_nodes_and_a_few_numbers(fault, lines, operators, tmp_path):
    result = reduced(*buried(lines, **WEIGHTS), fault, tmp_path)
    model, feeds = written(tmp_path)
    assert [node.op_type for node in model.graph.node] == operators
    assert result.after.elements <= 4
    assert compared(model, feeds, fault).verdict == result.comparison.verdict
    repro = run_repro(tmp_path)
    assert repro.returncode == 1 and "expected: float32" in repro.stdout, repro.stderr
    assert "planted_peer 1.0" in (tmp_path / "report.md").read_text()


def test_the_repro_passes_once_the_peer_is_mended(tmp_path):
    reduced(*buried("b = Sub(a, w)", **WEIGHTS), "sub", tmp_path)
    script = tmp_path / "repro.py"
    script.write_text(script.read_text().replace("{'fault': 'sub'}", "{}"))
    assert run_repro(tmp_path).returncode == 0


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_wrong_expand_deep_in_ssd_takes_few_runs(whole, tmp_path):
    model = CASES["ssd-mobilenet"].path() if whole else ssd.build(64, 0.125, 5)
    result = reduced(model, ssd.blank_image(), "expand", tmp_path)
    (node,) = result.comparison.nodes
    assert node.place.op_type == "Expand" and "Loop" in node.place.within[0]
    assert result.comparison.mismatch.expected.type == "float32[0]"
    assert result.after.nodes == 1 and result.runs < 30


def test_a_cut_keeps_constants_constant_and_feeds_fed(tmp_path):
    reduced(*buried("folded = Neg(w) b = Sub(a, w)", **WEIGHTS), "constant_sub", tmp_path)
    model, feeds = written(tmp_path)
    assert (list(feeds), [weight.name for weight in model.graph.initializer]) == (["a"], ["w"])


def test_a_refusal_stays_that_refusal(tmp_path):
    result = reduced(*buried(LOOP, **WEIGHTS), "refuse", tmp_path)
    assert [node.op_type for node in written(tmp_path)[0].graph.node] == ["Tanh"]
    assert result.after.elements == 1 and "no kernel for Tanh" in run_repro(tmp_path).stderr


def test_a_wrong_result_does_not_turn_into_a_refusal(tmp_path):
    """At one element the peer would refuse, which is smaller but another fault."""
    (adapter := tmp_path / "picky.py").write_text(
        "class Runtime:\n module = version = '1'\n def load(self, model, shapes):\n"
        "  def run(feeds):\n   assert feeds['x'].size > 2\n   return [feeds['x']]\n  return run"
    )
    model = parse("g (float[16] x) => (float[16] y) { y = Neg(x) }")
    with Peer(find_peer(str(adapter))) as peer:
        result = reduce(load_model(model), {"x": normal(16)}, tmp_path / "out", peer)
    assert (result.comparison.verdict, result.after.elements) == ("wrong node", 3)


def test_the_body_of_a_wrong_loop_shrinks_too(tmp_path):
    result = reduced(*buried(LOOP, **WEIGHTS), "loop", tmp_path)
    assert names(result.comparison) == ["loop"] and result.after.nodes <= 3
    assert compared(*written(tmp_path), "loop").verdict == "wrong node"


def test_without_a_peer_the_diagnostic_is_kept(tmp_path):
    lines = LOOP.replace("Sub(u, a)", "Gather(u, rows)")
    model, feeds = buried(lines, rows=[0, 1, 9, 2], **WEIGHTS)
    result = reduce(load_model(model), feeds, tmp_path)
    codes = []
    for each_model, each_feeds in ((model, feeds), written(tmp_path)):
        with pytest.raises(whynx.WhynxError) as caught:
            whynx.InferenceSession(each_model.SerializeToString()).run(None, each_feeds)
        codes.append((caught.value.diagnostic.code, caught.value.diagnostic.location.name))
    assert codes[0] == codes[1] and (result.after.nodes, result.after.elements) == (1, 2)


@pytest.mark.parametrize(
    "lines",
    ["b = Add(a, nowhere)", "c = Add(a, b) b = Neg(c)", "b = local.Unknown(a)", "c = Shape(a) b = Add(a, c)"],
)
def test_a_model_that_does_not_load_is_reduced_too(lines, tmp_path):
    model, feeds = buried(lines)
    with pytest.raises(whynx.WhynxError) as caught:
        whynx.InferenceSession(model.SerializeToString())
    result = reduce(load_model(model), feeds, tmp_path)
    assert result.diagnostic.code == caught.value.diagnostic.code and result.after.nodes <= 2


def test_a_private_model_leaves_no_name_or_number(tmp_path):
    secret = np.full((4, 6), 7, np.float32)  # plain enough that shrinking alone would keep it
    model, feeds = buried(
        "[secret_mul] secret_m = Mul(a, secret_w) [secret_add] b = Add(secret_m, secret_w)", secret_w=secret
    )
    model.graph.node[6].doc_string = model.graph.name = model.doc_string = "secret"
    result = reduced(model, feeds, "fusion", tmp_path, private=True)
    assert result.comparison.verdict == "wrong group" and result.kept == ()
    assert not [path.name for path in tmp_path.iterdir() if b"secret" in path.read_bytes()]
    small, _ = written(tmp_path)
    assert 7 not in onnx.numpy_helper.to_array(small.graph.initializer[0])
    assert run_repro(tmp_path).returncode == 1


def test_what_a_private_model_has_to_keep_is_listed(tmp_path):
    model = parse("g (float x) => (float[?] y) { y = Expand(x, shape) }", shape=[0])
    result = reduced(model, {"x": np.array(2, np.float32)}, "expand", tmp_path, private=True)
    assert result.kept == ("a tensor of shape [1]: [0]",)


@pytest.mark.parametrize("steps", [1, 2])
def test_an_interrupt_keeps_the_best_so_far(steps, tmp_path):
    sizes = []

    def progress(size):
        sizes.append(size)
        if len(sizes) == steps:
            raise KeyboardInterrupt

    result = reduced(*buried(FUSED, **WEIGHTS), "fusion", tmp_path, progress=progress)
    assert result.interrupted and result.after == sizes[-1]
    assert names(compared(*written(tmp_path), "fusion")) == ["mul", "add"]


@pytest.mark.parametrize("with_peer", [False, True])
def test_nothing_is_written_where_there_is_no_fault(with_peer, tmp_path):
    model, feeds = buried("b = Abs(a)")
    with pytest.raises(whynx.WhynxError, match="W0605"):
        reduced(model, feeds, "sub", tmp_path) if with_peer else reduce(load_model(model), feeds, tmp_path)
    assert os.listdir(tmp_path) == []


def test_the_model_being_reduced_is_never_overwritten(tmp_path):
    model, feeds = buried("b = Sub(a, w)", **WEIGHTS)
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(whynx.WhynxError, match="would overwrite"):
        reduced(tmp_path / "model.onnx", feeds, "sub", tmp_path)


def test_an_earlier_reductions_values_do_not_stay_in_the_folder(tmp_path):
    reduced(*buried(LOOP, **WEIGHTS), "sub", tmp_path)
    assert (tmp_path / "expected.npz").exists()
    result = reduced(*buried(LOOP, **WEIGHTS), "refuse", tmp_path, private=True)
    assert sorted(tmp_path.iterdir()) == sorted(result.files) and len(result.files) == 4
