"""Each test has a process of its own, since standing in for onnxruntime cannot be undone."""

import subprocess
import sys
import textwrap

import pytest

from tests.formats import samples

HIDE_THE_REAL_PACKAGE = """
import importlib.machinery as machinery
find = machinery.FileFinder.find_spec
machinery.FileFinder.find_spec = lambda self, name, target=None: (
    None if name == "onnxruntime" and "standin" not in self.path else find(self, name, target)
)
"""


@pytest.fixture
def python(tmp_path):
    def run(script, *before, after=()):
        (tmp_path / "program.py").write_text(textwrap.dedent(script))
        (tmp_path / "m.onnx").write_bytes(samples.model().SerializeToString())
        line = [sys.executable, *before, str(tmp_path / "program.py"), *after]
        return subprocess.run(line, capture_output=True, text=True, timeout=300)

    return run


def test_clients_find_what_they_reach_for_with_no_real_package(python):
    done = python(
        HIDE_THE_REAL_PACKAGE
        + """
import importlib.metadata, importlib.util, numpy, whynx
assert importlib.util.find_spec("onnxruntime") is None
whynx.as_onnxruntime()
import onnxruntime, onnxruntime.backend
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail, InvalidArgument
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert onnxruntime.InferenceSession is InferenceSession is whynx.InferenceSession
assert InvalidArgument is whynx.InvalidArgument and issubclass(EPFail, Exception)
assert onnxruntime.OrtMemType.DEFAULT == 0
assert onnxruntime.backend.prepare is whynx.backend.prepare
assert importlib.util.find_spec("onnxruntime") is onnxruntime.__spec__
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is numpy.float32
assert importlib.util.find_spec("onnxruntime.quantization") is None
"""
    )
    assert done.returncode == 0, done.stderr


def test_workers_get_whynx_too(python):
    done = python("""
        import multiprocessing, subprocess, sys

        def report():
            import onnxruntime
            print(onnxruntime.SessionOptions.__module__, flush=True)

        if __name__ == "__main__":
            import whynx
            whynx.as_onnxruntime()
            for method in multiprocessing.get_all_start_methods():
                worker = multiprocessing.get_context(method).Process(target=report)
                worker.start()
                worker.join()
            subprocess.run([sys.executable, "-c", "import onnxruntime as o; print(o.RunOptions.__module__)"])
    """)
    assert done.stderr == ""
    assert set(done.stdout.split()) == {"whynx.api.options"}


def test_quantization_comes_from_the_real_package_even_after_its_import(python):
    done = python("""
        import pathlib, onnxruntime, whynx
        whynx.as_onnxruntime()
        import onnxruntime
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        folder = pathlib.Path(__file__).parent
        quantize_dynamic(folder / "m.onnx", folder / "q.onnx")
        session = onnxruntime.InferenceSession(folder / "q.onnx")
        assert isinstance(session, whynx.InferenceSession) and session._model_path == str(folder / "q.onnx")
    """)
    assert done.returncode == 0, done.stderr
    assert "W0506" in done.stderr


def test_exec_runs_a_program_unchanged(python):
    script = "import onnxruntime as o, sys; print(o.RunOptions.__module__, __name__, sys.argv[1:]); exit(7)"
    done = python(script, "-m", "whynx", "exec", after=["--help", "-m", "a b"])
    assert (done.returncode, done.stdout) == (7, "whynx.api.options __main__ ['--help', '-m', 'a b']\n")


def test_exec_runs_a_module_and_shows_the_reason(python):
    done = python(
        "import onnxruntime; onnxruntime.InferenceSession(b'GGUF')", "-m", "whynx", "exec", "-m", "cProfile"
    )
    assert done.returncode == 1
    assert "is a GGUF model" in done.stderr
