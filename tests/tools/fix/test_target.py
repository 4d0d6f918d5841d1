import numpy as np
import onnx
import onnxruntime
import pytest

import whynx
from tests.formats.test_ort import FEEDS, network
from tests.support.graphs import interpret, one_node, parse
from tests.support.peers import normal, real_peer
from tests.tools.fix.helpers import assert_close, kinds, mended, oracle
from whynx.formats import load_model, to_proto
from whynx.rewrites.repairs.editing import Editor, typed_nodes
from whynx.rewrites.repairs.expansions import expand
from whynx.rewrites.repairs.opsets import convert_opset
from whynx.rewrites.repairs.structure import drop_unread

RNG = np.random.default_rng(0)


def real(*shape):
    return RNG.standard_normal(shape, np.float32)


def codes(*shape):
    return RNG.integers(0, 127, shape, np.uint8)


S, Z = np.float32(0.05), np.uint8(60)
X, IDS, MASK = real(2, 3, 8), np.int32([[0, 1, 1], [1, 0, 1]]), np.int32([[1, 1, 0], [1, 1, 1]])
PROJECTION = X, real(8, 24), real(24)
FUSED = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, real(8)], {}),
    ("FastGelu", [X, real(8)], {}),
    ("QuickGelu", [X], {"alpha": 1.3}),
    ("FusedConv", [real(1, 2, 4, 4), real(3, 2, 1, 1), real(3), real(1, 3, 4, 4)],
     {"activation": "Clip", "activation_params": [0.0, 1.0]}),
    ("FusedGemm", [real(2, 3), real(4, 3), real(4)],
     {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3}),
    ("FusedMatMul", [X, real(2, 5, 8)], {"transB": 1, "alpha": 0.5}),
    ("SkipLayerNormalization", [X, real(2, 3, 8), real(8), real(8), real(8)], {}),
    ("SkipSimplifiedLayerNormalization", [X, real(2, 3, 8), real(8)], {}),
    ("EmbedLayerNormalization", [IDS, IDS, real(2, 8), real(5, 8), real(2, 8), real(8), real(8), MASK],
     {"outputs": 2}),
    ("Attention", [*PROJECTION, MASK], {"num_heads": 2}),
    ("Attention", [*PROJECTION, np.int32([2, 3])], {"num_heads": 2}),
    ("Attention", [*PROJECTION, np.int32([3, 3, 1, 0])], {"num_heads": 2}),
    ("Attention", [*PROJECTION, None, real(2, 2, 2, 5, 4)],
     {"num_heads": 2, "unidirectional": 1, "outputs": 2}),
    ("QAttention", [codes(2, 3, 8), codes(8, 24), real(24), S / 9, S, MASK, Z, Z], {"num_heads": 2}),
    ("MultiHeadAttention", [X, real(2, 3, 8), real(2, 3, 8), real(24), MASK], {"num_heads": 2}),
    ("DynamicQuantizeMatMul", [X, codes(8, 4), S, Z, real(4)], {}),
    ("MatMulIntegerToFloat", [codes(2, 8), codes(8, 4), S, abs(real(4)), Z, codes(4), real(4)], {}),
    ("QGemm", [codes(2, 8), S, Z, codes(4, 8), S, Z, np.int32([1, 2, 3, 4]), S * 9, Z], {"transB": 1}),
    ("QLinearAdd", [codes(5), S, Z, codes(5), S * 2, Z, S, Z], {}),
    ("QLinearLeakyRelu", [codes(5), S, Z, S, Z], {"alpha": 0.37}),
    ("QLinearGlobalAveragePool", [codes(1, 3, 3, 2), S, Z, S, Z], {"channels_last": 1}),
    ("QLinearConcat", [S, Z, codes(2), S, Z, codes(3), S * 2, Z], {"axis": 0}),
    ("NhwcMaxPool", [codes(1, 4, 4, 2)], {"kernel_shape": [2, 2]}),
    ("MatMulNBits", [real(2, 16), codes(3, 1, 8), real(3)],
     {"K": 16, "N": 3, "block_size": 16, "constant": (1, 2)}),
]  # fmt: skip


@pytest.mark.parametrize("opset", [12, 18])
@pytest.mark.parametrize(("op_type", "operands", "settings"), FUSED, ids=[row[0] for row in FUSED])
def test_expansion_equals_onnxruntimes_fused_operator(op_type, operands, settings, opset):
    proto, feeds = one_node(op_type, *operands, domain="com.microsoft", opset=1, **settings)
    proto.opset_import[0].version = opset
    model = load_model(proto).model
    expand(Editor(model), *typed_nodes(model)[0])
    drop_unread(model)
    assert {node.domain for node in model.graph} == {""}
    assert_close(oracle(to_proto(model), feeds), oracle(proto, feeds), atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "body"),
    [
        (23, 17, "y = RMSNormalization(x, scale)"),
        (23, 19, "h = Unsqueeze(x, one) y = Attention<is_causal = 1>(h, h, h)"),
        (21, 13, "g = Gelu(x) n = LayerNormalization(g, scale) y = ReduceMean(n, one)"),
        (
            21,
            11,
            "s = Shape<start = 1>(x) c = Cast<to = 1>(s) h = HardSwish(x) r = ReduceSum(c) y = Add(h, r)",
        ),
        (21, 13, "a, y = Split<axis = 2, num_outputs = 2>(x)"),
        (21, 13, "n = Constant<value_ints = [6, 8]>() y = Reshape<allowzero = 1>(x, n)"),
        (13, 11, "y = Softmax<axis = 1>(x)"),
        (11, 18, "s = Softmax<axis = 1>(x) y = ReduceMax<axes = [0]>(s)"),
    ],
)
def test_another_opset_means_the_same(old, new, body):
    proto = parse(f"g (float[2, 3, 8] x) => (float[] y) {{ {body} }}", old, scale=real(8), one=[1])
    model = load_model(proto).model
    convert_opset(model, new)
    assert model.opset_imports[""] == new
    assert_close(oracle(to_proto(model), {"x": X}), interpret(proto, {"x": X}))


@pytest.mark.filterwarnings("ignore:.*W0414")
def test_an_ort_file_comes_out_plain(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    onnxruntime.InferenceSession(original := network(), options)
    fixed, model = mended(tmp_path / "m.ort", tmp_path, FEEDS)
    assert {"format", "expand"} <= kinds(fixed)
    assert [opset.domain for opset in model.opset_import] == [""]
    assert_close(oracle(model, FEEDS), oracle(onnx.load_from_string(original), FEEDS), atol=1e-4)


@pytest.fixture(scope="module")
def peer():
    with real_peer("onnxruntime") as process:
        yield process


def test_a_type_that_the_target_lacks(peer, tmp_path):
    model = parse("g (int16[3] x) => (int16[3] y) { r = Relu(x) y = Max(r, low) }", low=np.int16(2))
    feeds = {"x": np.int16([-5, 1, 32767])}
    fixed, model = mended(model, tmp_path, feeds, target=peer)
    assert kinds(fixed) == {"cast"}
    assert_close(oracle(model, feeds), [np.int16([2, 2, 32767])])


def test_versions_that_are_too_new(peer, tmp_path):
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }", onnx.defs.onnx_opset_version())
    model.ir_version = 99
    fixed, model = mended(model, tmp_path, target=peer)
    assert "ir_version" in kinds(fixed)
    assert oracle(model, {"x": np.float32([1, 2, 3])})[0].tolist() == [-1, -2, -3]


def test_a_layout_that_the_target_refuses(peer, tmp_path):
    text = """g (float[2, 3, 8] x) => (float[2, 3, 1, 4] y, float[2, 1, 4] h) {
        y, h = GRU<hidden_size = 4, layout = 1>(x, w, r) }"""
    original = parse(text, w=normal(1, 12, 8), r=normal(1, 12, 4))
    _, model = mended(original, tmp_path, target=peer)
    assert_close(oracle(model, {"x": X}), interpret(original, {"x": X}))


def test_no_narrower_type_stands_in(peer, tmp_path):
    model = parse("g (double[1, 1, 3] x) => (double[1, 1, 3] y) { y = Conv(x, w) }", w=np.ones((1, 1, 1)))
    with pytest.raises(whynx.NotImplemented, match=r"W0753.* Conv on float64"):
        mended(model, tmp_path, target=peer)
    assert not list(tmp_path.iterdir())
