"""The evaluator that comes with the onnx package."""

from __future__ import annotations

from typing import Any


class Runtime:
    def __init__(self) -> None:
        import onnx.reference

        self.module, self.version = onnx.reference.__file__, onnx.__version__

    def load(self, model: str, shapes: dict[str, list[int]]) -> Any:
        import onnx.reference

        evaluator = onnx.reference.ReferenceEvaluator(onnx.load(model, format="protobuf"))
        return lambda feeds: evaluator.run(None, feeds)
