"""onnxruntime's extension module, where its exception classes live."""

import importlib.machinery
import importlib.util
import sys
from functools import cache
from typing import Any

from whynx.capi import onnxruntime_pybind11_state as _ours

__all__ = _ours.__all__


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(_ours, name)
    if name.startswith("quantize_") and (real := _real_extension()):
        return getattr(real, name)
    raise AttributeError(f"whynx stands in for onnxruntime here, and has no {name!r}")


@cache
def _real_extension() -> Any:
    """`onnxruntime.quantization` packs 4-bit weights with helpers from the real module."""
    spec = importlib.machinery.PathFinder.find_spec(__name__, sys.modules["onnxruntime.capi"].__path__[1:])
    if spec is None or spec.loader is None:
        return None
    ours = sys.modules.pop(__name__)  # or the extension would fill this module
    try:
        real = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(real)
    finally:
        sys.modules[__name__] = ours
    return real
