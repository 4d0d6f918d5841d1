"""whynx under onnxruntime's name. See `whynx.as_onnxruntime`."""

import importlib
import os
import pkgutil
from typing import Any

import whynx

from . import _allocators

__version__ = version = "1.32.0"  # the release whose interface whynx follows
__all__ = whynx.__all__
package_name = "onnxruntime"

# Tools such as `quantization` come from the real package if it is installed; `fallback` has a few.
__path__ = [*pkgutil.extend_path(__path__, __name__), os.path.join(__path__[0], "fallback")]


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"whynx {whynx.__version__}"


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(whynx, name)
    if name in _allocators.__all__:
        return getattr(_allocators, name)
    if name in ("capi", "backend"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"whynx stands in for onnxruntime here, and has no {name!r}")
