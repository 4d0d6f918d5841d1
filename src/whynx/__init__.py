"""An ONNX runtime that tells you why."""
