"""The judge that Polygraphy calls for each cut: it fails if OpenVINO and onnxruntime differ on a model."""

import os
import sys

DIFFERS = 10


def main(path: str) -> int:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # as whynx does: it sends telemetry
    import numpy as np
    import onnxruntime
    import openvino

    session = onnxruntime.InferenceSession(path)
    random = np.random.default_rng(0)
    feeds = {x.name: random.standard_normal(x.shape, np.float32) for x in session.get_inputs()}
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    pairs = zip(session.run(None, feeds), compiled(feeds).to_tuple())
    return 0 if all(a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-3) for a, b in pairs) else DIFFERS


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
