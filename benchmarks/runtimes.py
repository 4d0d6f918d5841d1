"""Each runtime behind one interface. Nothing is imported until it is asked for."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.models import Feeds

Run = Callable[[Feeds], Sequence[Any]]

OURS = "whynx"
PRIVATE = "whynx-uncached"
INTERPRETER = "interpreter"
REFERENCE = "onnxruntime"
UNSATURATED = "onnxruntime-unsaturated"
PEERS = (REFERENCE, "openvino")
OURS_BFLOAT16, OPENVINO_AS_IT_COMES = "whynx-bfloat16", "openvino-default"


def _session(package: str, level: str, model: Path, threads: int, *, flag: str = "", **own: str) -> Run:
    library = import_module(package)
    options = library.SessionOptions(**own)
    options.intra_op_num_threads = threads
    options.graph_optimization_level = getattr(library.GraphOptimizationLevel, level)
    options.log_severity_level = 4  # an error is raised, and need not be logged too
    if flag:
        options.add_session_config_entry(flag, "1")
    session = library.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)


def _uncached(model: Path, threads: int) -> Run:
    os.environ["WHYNX_CACHE"] = "off"
    return _session("whynx", "ORT_ENABLE_ALL", model, threads)


def _openvino(model: Path, threads: int, is_exact: bool = True) -> Run:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # its import sends telemetry
    import openvino

    exact = {
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        **(exact if is_exact else {}),
    }
    request = openvino.Core().compile_model(str(model), "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True).to_tuple()


# Each loads a model for a thread count.
RUNTIMES: dict[str, Callable[[Path, int], Run]] = {
    OURS: partial(_session, "whynx", "ORT_ENABLE_ALL"),
    PRIVATE: _uncached,
    INTERPRETER: partial(_session, "whynx", "ORT_DISABLE_ALL"),
    REFERENCE: partial(_session, "onnxruntime", "ORT_ENABLE_ALL"),
    UNSATURATED: partial(_session, "onnxruntime", "ORT_ENABLE_ALL", flag="session.x64quantprecision"),
    "openvino": _openvino,
    OURS_BFLOAT16: partial(_session, "whynx", "ORT_ENABLE_ALL", precision="bfloat16"),
    OPENVINO_AS_IT_COMES: partial(_openvino, is_exact=False),
}
