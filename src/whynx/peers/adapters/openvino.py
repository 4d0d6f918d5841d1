"""OpenVINO, held to float32: left alone, it computes in 16 bits on processors that can."""

from __future__ import annotations

import sys
from typing import Any


class Runtime:
    def __init__(self, device: str = "CPU") -> None:
        # Importing OpenVINO's model converter sends telemetry. Without it, the package still loads.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        import openvino

        self.module, self.version = openvino.__file__, openvino.__version__
        self.core, self.device = openvino.Core(), device

    def load(self, model: str, shapes: dict[str, list[int]]) -> Any:
        settings = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
        compiled = self.core.compile_model(self.core.read_model(model), self.device, settings)

        def run(feeds: dict[str, Any]) -> list[Any]:
            import openvino

            request = compiled.create_infer_request()
            for index, port in enumerate(compiled.inputs):  # it drops the inputs that nothing reads
                (name,) = port.get_names() & feeds.keys()
                feed = feeds[name]
                feed = feed.astype(str) if feed.dtype == object else feed
                request.set_input_tensor(index, openvino.Tensor(feed))
            return list(request.infer().to_tuple())

        return run
