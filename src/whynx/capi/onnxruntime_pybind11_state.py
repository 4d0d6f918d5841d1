"""All of whynx's public names, and the exception classes that only onnxruntime raises."""

from typing import Any

import whynx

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
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _UNRAISED.get(name) or getattr(whynx, name)
