"""The inner modules of onnxruntime that its clients import."""

import importlib
import pkgutil
from typing import Any

__path__ = pkgutil.extend_path(__path__, __name__)


def __getattr__(name: str) -> Any:
    if name in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"whynx stands in for onnxruntime here, and has no capi.{name}")
