"""A recommender gets an id that its table lacks. whynx names the element, even from inside a Loop."""

import numpy as np
import onnx

import whynx

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    dlrm (float[batch, 4] dense, int64[batch, 3] item_ids) => (float[batch, 1] click)
    <int64 zero = {0}, int64[1] down = {0}> {
        sizes = Shape(item_ids)
        rows = Gather(sizes, zero)
        [bags] pooled = Loop(rows, "") <body = bag (int64 row, bool go) => (bool on, float[4] sum) {
            on = Identity(go)
            [pick] ids = Gather(item_ids, row)
            [embed] vectors = Gather(item_table, ids)
            sum = ReduceSum<keepdims = 0>(vectors, down)
        }>
        crossed = Mul(dense, pooled)
        score = MatMul(crossed, top)
        click = Sigmoid(score)
    }
""")
random = np.random.default_rng(0)
for name, shape in {"item_table": (900, 4), "top": (4, 1)}.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32), name))

feeds = {"dense": random.random((128, 4), np.float32), "item_ids": random.integers(0, 900, (128, 3))}
feeds["item_ids"][77, 2] = 912

try:
    whynx.InferenceSession(model).run(None, feeds)
except whynx.InvalidArgument as error:
    print(error)
    print("\nthe row to set aside:", error.diagnostic.source.position[0])
