import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from benchmarks.contest import ROUNDS, contest
from benchmarks.models import CASES
from benchmarks.models.case import Case, Model, cached
from tests.support.graphs import parse


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.setenv("WHYNX_MODELS_DIR", str(tmp_path / "models"))
    return tmp_path / "models"


def python(*arguments):
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)


def test_interrupted_build_leaves_nothing_and_a_finished_one_is_not_repeated(models):
    def interrupted(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("model.onnx", interrupted)
    assert not (models / "model.onnx").exists()

    cached("model.onnx", lambda path: path.write_text("whole"))
    assert cached("model.onnx", interrupted).read_text() == "whole"


def test_built_case_imports_only_numpy():
    CASES["three-nodes"].path()
    CASES["three-nodes"].feeds()

    child = python(
        "-c",
        "import sys; from benchmarks.models import CASES;"
        "case = CASES['three-nodes']; case.path(); case.feeds();"
        "print({'numpy', 'onnx', 'onnxruntime', 'torch', 'huggingface_hub'} & sys.modules.keys())",
    )

    assert child.stdout.strip() == "{'numpy'}"


def test_driver_reports_every_round_in_every_format(tmp_path):
    child = python("-m", "benchmarks", "three-*", "-t", "1", "-s", "0.05", "-r", "whynx", "-o", str(tmp_path))

    assert child.returncode == 0, child.stdout + child.stderr
    (record,) = json.loads((tmp_path / "benchmark.json").read_text())["sections"]["speed"][0]["records"]
    assert [len(entry["seconds"]) for entry in record["runtimes"].values()] == [ROUNDS, ROUNDS]
    speedup = f"{record['speedup']['whynx']:.2f}×"
    assert speedup in (tmp_path / "benchmark.md").read_text(encoding="utf-8")
    assert speedup in ElementTree.parse(tmp_path / "benchmark.svg").getroot().itertext()


def test_runtime_outside_the_tolerance_is_not_timed():
    impossible = replace(CASES["three-nodes"], tolerance=-1)

    entry = contest(impossible, ["onnxruntime"], threads=1, seconds=0)["onnxruntime"]

    assert entry.seconds == []
    assert "differs" in entry.problem


def test_exact_int8_sums_are_timed_even_where_the_peer_saturates():
    weights = np.full((4, 1), 127, np.int8)
    model = parse("g (uint8[1, 4] x) => (int32[1, 1] y) { y = MatMulInteger(x, w) }", w=weights)
    feeds = {"x": np.full((1, 4), 255, np.uint8)}
    case = Case("pairs", Model("pairs", lambda path: onnx.save(model, path)), lambda: feeds, saturates=True)

    entries = contest(case, ["onnxruntime", "whynx"], threads=1, seconds=0)

    assert [len(entry.seconds) for entry in entries.values()] == [ROUNDS, ROUNDS]
    assert entries["whynx"].distance == 0


def test_unknown_name_is_a_usage_error():
    child = python("-m", "benchmarks", "minilm-1x17")

    assert child.returncode == 2
    assert "minilm-1x17" in child.stderr
