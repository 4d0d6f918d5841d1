"""whynx installs with pip alone, and runs a model where there is no compiler and no onnxruntime.

WHYNX_TEST_PYTHONS lists the interpreters to try, separated as in PATH. The first gets the oldest
dependencies that the package claims, and each gets the newest.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.graphs import parse

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parent.parent
PYTHONS = os.environ.get("WHYNX_TEST_PYTHONS", sys.executable).split(os.pathsep)
REQUIRED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
OLDEST = [re.sub(r">=([\d.]+).*", r"==\1", requirement) for requirement in REQUIRED]

PROGRAM = """
import importlib.util, warnings, numpy, whynx
warnings.simplefilter("error", whynx.EngineWarning)
assert importlib.util.find_spec("onnxruntime") is None
session = whynx.InferenceSession("model.onnx")
assert session.run(None, {"ids": numpy.array([1, 0])})[0].tolist() == [[15, 22], [7, 10]]
assert [step.kernel for step in session._timed_run({"ids": numpy.array([1])})] == ["gather", "matmul"]
try:
    session.run(None, {"ids": numpy.array([1, 2])})
except whynx.InvalidArgument as error:
    print(error)
whynx.as_onnxruntime()
import importlib.metadata, onnxruntime
assert onnxruntime.InferenceSession is whynx.InferenceSession and importlib.metadata.version("onnxruntime")
"""


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, ROOT)
    return str(next(folder.glob("whynx-*.whl")))


@pytest.mark.parametrize(
    ("python", "source", "pins"),
    [(PYTHONS[0], "git", OLDEST), *((python, "wheel", []) for python in PYTHONS)],
    ids=["oldest", *(f"newest-{number}" for number in range(len(PYTHONS)))],
)
def test_a_clean_environment_runs_and_explains_a_model(python, source, pins, wheel, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    programs = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(python, "-m", "venv", tmp_path / "env")
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    package = wheel if source == "wheel" else f"git+{ROOT.as_uri()}@{commit}"
    run(programs / "pip", "install", "--only-binary", ":all:", package, *pins, env=environment)

    model = parse(
        "g (int64[n] ids) => (float y) <float[2, 2] w = {1, 2, 3, 4}> { r = Gather(w, ids) y = MatMul(r, w) }"
    )
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    bare = {"cwd": tmp_path, "env": {**environment, "PATH": str(programs), "WHYNX_CACHE_DIR": str(tmp_path)}}
    assert "ids[1] is 2" in run(programs / "python", "-c", PROGRAM, **bare)
    assert "float32[1, 2]" in run(programs / "whynx", "run", "model.onnx", **bare)
    assert "W0201" in run(programs / "whynx", "explain", "W0201", **bare)
