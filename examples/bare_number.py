"""A browser throws only a number. whynx says what the number is, finds the fault, and mends the model."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import whynx
from whynx.formats import load_model
from whynx.tools.check import check
from whynx.tools.explain import explain
from whynx.tools.fix import fix

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["": 18, "torch_lib": 1]>
    sampler (int64[1, 4] counts) => (int64[1, 1] choice) { choice = torch_lib.aten_multinomial(counts) }

    <domain: "torch_lib", opset_import: ["": 18]>
    aten_multinomial (weights) => (drawn) {
        logits = Log(weights)
        drawn = Multinomial<dtype = 7>(logits)
    }
""")
loaded, feeds = load_model(model), {"counts": np.array([[0, 0, 5, 0]])}

print("$ whynx explain 'Uncaught (in promise) 14012008'")
print(explain("Uncaught (in promise) 14012008")[0].meaning)

print("\n$ whynx check sampler.onnx")
print(*check(loaded).errors)

print("\n$ whynx fix sampler.onnx -o fixed.onnx")
with tempfile.TemporaryDirectory() as folder:
    fixed = fix(loaded, Path(folder, "fixed.onnx"), feeds)  # with target="web", Chromium runs it too
    print(*(change.summary for change in fixed.changes))
    print("it draws", *whynx.InferenceSession(fixed.path).run(None, feeds))
