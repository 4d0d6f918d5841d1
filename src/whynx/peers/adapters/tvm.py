"""Apache TVM, through its Relax front end."""

from __future__ import annotations

from typing import Any

import numpy as np


class Runtime:
    def __init__(self, target: str = "llvm") -> None:
        import tvm.relax.frontend.onnx

        self.module, self.version, self.target = tvm.__file__, tvm.__version__, target

    def load(self, model: str, shapes: dict[str, list[int]]) -> Any:
        import onnx
        import tvm
        from tvm import relax
        from tvm.relax.frontend.onnx import from_onnx

        proto = onnx.load(model, format="protobuf")
        weights = {tensor.name for tensor in proto.graph.initializer}
        inputs = [value.name for value in proto.graph.input if value.name not in weights]
        module = from_onnx(proto, shape_dict=shapes, keep_params_in_input=False)
        module = relax.transform.DecomposeOpsForInference()(module)
        device = tvm.device(tvm.target.Target(self.target).get_target_device_type())
        machine = relax.VirtualMachine(tvm.compile(module, target=self.target), device)

        def plain(value: Any) -> Any:
            if hasattr(value, "numpy"):
                return value.numpy()
            if isinstance(value, (bool, int, float)):
                return np.array(value)
            if "Shape" in type(value).__name__:
                return np.array(list(value), np.int64)
            return [plain(item) for item in value]

        def run(feeds: dict[str, Any]) -> list[Any]:
            results = plain(machine["main"](*(tvm.runtime.tensor(feeds[name], device) for name in inputs)))
            return [results] if len(proto.graph.output) == 1 else list(results)

        return run
