from onnxruntime.capi.onnxruntime_pybind11_state import __all__, __getattr__  # noqa: F401
