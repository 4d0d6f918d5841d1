"""The part of `onnxruntime.transformers` that clients need in order to run a model."""
