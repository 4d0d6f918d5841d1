"""whynx reads a file by its content, and says what the file really holds."""

import contextlib
import tempfile
from pathlib import Path

import onnx

import whynx
from whynx.formats import load_model
from whynx.tools.check import check

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    double (float[2] x) => (float[2] y) { y = Add(x, x) }
""")

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    # onnxruntime goes by the name, and takes this file for a damaged one of its own format.
    Path("model.ort").write_bytes(model.SerializeToString())
    print(*check(load_model("model.ort")).diagnostics)
    print("it runs all the same:", *whynx.InferenceSession("model.ort").run(None, {"x": [1.0, 2.0]}), "\n")

    # This is what a clone made without Git LFS leaves in a model's place.
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90387606\n"
    Path("model.onnx").write_text(pointer)
    try:
        whynx.InferenceSession("model.onnx")
    except whynx.InvalidProtobuf as error:
        print(error)
