"""The inner module of onnxruntime from which its users import exception classes."""

from whynx.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
