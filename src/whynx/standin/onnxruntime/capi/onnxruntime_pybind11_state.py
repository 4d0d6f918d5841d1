"""onnxruntime's extension module, where its exception classes live."""

import importlib.machinery
import importlib.util
import sys
from functools import cache
from typing import Any

import whynx

# whynx never raises these, but callers name them in `except` clauses.
_UNRAISED = {
    name: type(name, (whynx.WhynxError,), {"__module__": __name__})
    for name in (
        "DeviceReset",
        "EPFail",
        "ModelLoadCanceled",
        "ModelLoaded",
        "ModelRequiresCompilation",
        "NoModel",
        "NotFound",
    )
}
__all__ = [*whynx.__all__, *_UNRAISED]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return _UNRAISED.get(name) or getattr(whynx, name)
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
