"""Small models, written in ONNX's text syntax or as a single node."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from whynx.formats import load_model
from whynx.interpreter import Interpreter


def parse(text, opset=21, **weights):
    """A model from a graph (and its functions) in ONNX's text syntax. Keywords become initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items()
    )
    return model


def one_node(op_type, *operands, opset=21, domain="", outputs=1, constant=(), **attributes):
    """A model of one node, and its feeds. Operands at the positions in `constant` become initializers."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    results = [f"y{i}" for i in range(outputs)]
    feeds = {name: np.asarray(operand) for name, operand in zip(names, operands) if name}
    weights = [numpy_helper.from_array(feeds.pop(names[i]), names[i]) for i in constant]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for n, v in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        weights,
    )
    opsets = [helper.make_opsetid(name, version) for name, version in {"": 21, domain: opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def interpret(model, feeds=None, outputs=None):
    return Interpreter(load_model(model).model).run(feeds or {}, outputs)
