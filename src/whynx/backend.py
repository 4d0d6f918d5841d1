"""ONNX's backend interface, as `onnx.backend.test` and `onnxruntime.backend` know it."""

from whynx.api.backend import Backend

prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
is_compatible = Backend.is_compatible
supports_device = Backend.supports_device

__all__ = ["Backend", "is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]
