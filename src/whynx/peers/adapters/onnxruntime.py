"""onnxruntime's Python package."""

from __future__ import annotations

import os
from typing import Any


class Runtime:
    def __init__(self, optimize: str = "on", provider: str = "CPUExecutionProvider") -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        if onnxruntime.InferenceSession.__module__.partition(".")[0] != "onnxruntime":
            raise ImportError(f"`import onnxruntime` gives {onnxruntime.InferenceSession.__module__}")
        if optimize not in ("on", "off"):
            raise ValueError(f"optimize is on or off, not {optimize!r}")
        if provider not in onnxruntime.get_available_providers():
            raise ValueError(f"provider is one of {onnxruntime.get_available_providers()}, not {provider!r}")
        self.module, self.version = onnxruntime.__file__, onnxruntime.__version__
        self.optimize, self.provider = optimize == "on", provider

    def load(self, model: str, shapes: dict[str, list[int]]) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not self.optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model, options, providers=[self.provider])
        return lambda feeds: session.run(None, feeds)
