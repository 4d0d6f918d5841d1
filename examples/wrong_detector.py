"""A detector runs in onnxruntime with no error, and its scores are wrong. `compare` finds the node.

Its head pools with dilations and SAME padding, which onnxruntime pads as if there were no dilation.
This needs `pip install onnxruntime`.
"""

import numpy as np
import onnx

from whynx.formats import load_model
from whynx.peers import Peer, find_peer
from whynx.tools.comparison import compare

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    detector (float[1, 3, 16, 16] image) => (float[1, 3] scores, int64[1, 3] classes) <int64[1] k = {3}> {
        [backbone] edges = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(image, filters)
        features = Relu(edges)
        [context] wide = MaxPool<kernel_shape = [3, 3], dilations = [2, 2], auto_pad = "SAME_UPPER">(features)
        [head] logits = Conv(wide, classifier)
        pooled = GlobalAveragePool(logits)
        flat = Flatten(pooled)
        chances = Softmax(flat)
        scores, classes = TopK(chances, k)
    }
""")
random = np.random.default_rng(0)
for name, shape in {"filters": (8, 3, 3, 3), "classifier": (10, 8, 1, 1)}.items():
    weight = random.standard_normal(shape, np.float32) / 4
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))

with Peer(find_peer("onnxruntime")) as peer:
    comparison = compare(load_model(model), {"image": random.random((1, 3, 16, 16), np.float32)}, peer)

print(f"{comparison.verdict}: {comparison.headline}")
for label, text in comparison.details():
    print(f"  {label:<10} {text}")
