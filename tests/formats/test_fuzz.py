"""Seeded damage to our own files: each gives a result or a diagnostic, and nothing else."""

import random
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.formats import samples
from whynx import EngineError, InferenceSession, WhynxError
from whynx.formats import load_model, read_feeds

EXTREMES = [
    b"\0",
    b"\xff",
    b"\x80",
    b"\xff\xff\xff\x7f",
    b"\xff" * 9 + b"\1",
    bytes(8),
    b"-1",
    b"9" * 30,
    b"1e999",
]
ROUNDS = [400, pytest.param(20_000, marks=pytest.mark.slow)]


def mutate(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        match rng.randrange(10):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randrange(1, 9)]
            case 2:
                data[at:at] = data[other : other + rng.randrange(1, 30)]
            case 3 | 4:
                extreme = rng.choice(EXTREMES)
                data[at : at + len(extreme)] = extreme
            case 5 | 6:
                data[at : at + 1] = data[other : other + 1]
            case _ if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def varied_model():
    """Small, so that damage lands on structure and not on weights."""
    return onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "local": 1, "ai.onnx.ml": 3]>
        g (float[N, 2] x, int64 turns) => (float[N, 2] y, seq(map(int64, float)) scores)
        <float[2, 2] w = {1, 2, 3, 4}, bool go = {1}> {
            a = Gemm<alpha = 0.5, transB = 1>(x, w)
            b = local.Leak<slope = 0.1>(a)
            y = Loop(turns, go, b) <body = step (int64 i, bool on, float[] old) => (bool still, float[] new) {
                still = Identity(on)
                one = Constant<value = float[1] {1}>()
                new = Add(old, one)
            }>
            scores = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(y)
        }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }""")


def model_files(folder):
    files = [write(varied_model(), folder) for write in samples.MODEL_WRITERS.values()]
    odd = varied_model()
    values, indices = numpy_helper.from_array(np.float32([1]), "few"), numpy_helper.from_array(np.int64([2]))
    odd.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    odd.graph.initializer.append(helper.make_tensor("nibbles", onnx.TensorProto.INT4, [3], [1, 2, 3]))
    odd.graph.initializer.append(helper.make_tensor("words", onnx.TensorProto.STRING, [1], [b"word"]))
    odd.graph.initializer.append(numpy_helper.from_array(np.ones(8, np.float32), "outside"))
    onnx.save(odd, folder / "odd.onnx", save_as_external_data=True, location="odd.bin", size_threshold=20)
    return [*files, (folder / "odd.onnx").read_bytes(), samples.model().SerializeToString()]


def outcomes(read, originals, rounds, path):
    seen = Counter()
    for seed in range(rounds):
        path.write_bytes(mutate(originals[seed % len(originals)], random.Random(seed)))
        try:
            read(path)
            seen["result"] += 1
        except WhynxError as error:
            assert not isinstance(error, EngineError) and len(str(error)) < 4000, f"seed {seed}"
            seen[error.diagnostic.code.id] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return seen


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.filterwarnings("ignore:.*W04")
def test_damaged_models(rounds, tmp_path):
    def load(path):
        session = InferenceSession(path)
        return session.get_inputs(), session.get_outputs(), session.get_modelmeta()

    seen = outcomes(load, model_files(tmp_path), rounds, tmp_path / "damaged")
    assert {"result", "W0403", "W0404"} <= set(seen)


@pytest.mark.parametrize("rounds", ROUNDS)
def test_damaged_feeds(rounds, tmp_path):
    model = load_model(samples.model()).model
    originals = [*samples.FEED_FILES.values(), *samples.ONE_FEED_FILES.values()]
    seen = outcomes(lambda path: read_feeds([path], model), originals, rounds, tmp_path / "damaged")
    assert {"result", "W0410"} <= set(seen)
