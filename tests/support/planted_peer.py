"""A peer with faults on purpose: onnxruntime, on a model that it first spoils. Also usable as a command."""

import os
import sys
import time

import numpy as np
import onnx
from onnx import helper, numpy_helper


def graphs_of(model):
    pending = [model.graph, *model.functions]
    while pending:
        yield (graph := pending.pop())
        pending += (a.g for node in graph.node for a in node.attribute if a.HasField("g"))


def constant(name, value):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))


def before(node, position, op_type, *operands, **attributes):
    """Pass one of the node's inputs through another node."""
    name = f"{node.output[0]}/{op_type}{position}"
    constants = [constant(f"{name}/{index}", operand) for index, operand in enumerate(operands)]
    added = helper.make_node(
        op_type, [node.input[position], *(c.output[0] for c in constants)], [name], **attributes
    )
    node.input[position] = name
    return [*constants, added]


def spoil(fault, graph, node):
    """Change the node, and return those to put before it."""
    sources = [next((n for n in graph.node if name in n.output), None) for name in node.input]
    follows = sources[0].op_type if sources and sources[0] else None
    returned = {getattr(output, "name", output) for output in graph.output}
    weights = {weight.name for weight in getattr(graph, "initializer", ())}
    match fault, node.op_type:
        case "expand", "Expand":  # an empty axis gets one element
            return before(node, 1, "Max", 1)
        case "sub", "Sub":
            node.input.reverse()
        case "constant_sub", "Sub" if node.input[1] in weights:
            node.input.reverse()
        case "fusion", "Add" if follows == "Mul" and node.input[0] not in returned:
            node.op_type = "Sub"
        case "fused_floor", "Floor" if follows == "Mul" and node.input[0] not in returned:
            node.op_type = "Ceil"
        case "layout", "Softmax" if follows == "Transpose":
            node.attribute.append(helper.make_attribute("axis", 0))
        case "pair_crash", "Softmax" if follows == "Transpose":
            os.abort()
        case "loop", "Loop":
            return before(node, 0, "Add", 1)
        case "rounding", "Mul":
            return before(node, 0, "Mul", np.float32(1 + 2**-22))
        case "narrow", "Mul":
            return [*before(node, 0, "Cast", to=6), *before(node, 0, "CastLike", 0)]
        case "ties", "TopK":  # of equal elements the last wins
            return before(node, 0, "Add", np.arange(6, dtype=np.float32) * 1e-6)
        case "topk", "TopK":
            node.attribute.append(helper.make_attribute("largest", 0))
        case "crash", "Tanh":
            os.abort()
        case "hang", "Tanh":
            time.sleep(60)
        case "refuse", "Tanh":
            raise RuntimeError("no kernel for Tanh")
    return []


class Runtime:
    def __init__(self, fault=""):
        import onnxruntime

        self.module, self.version, self.fault = onnxruntime.__file__, "1.0", fault

    def load(self, path, shapes):
        import onnxruntime

        model = onnx.load(path)
        if self.fault == "old" and (model.ir_version > 8 or model.functions):
            raise RuntimeError("this model is too new")
        for graph in reversed(list(graphs_of(model))):  # bodies first, since nodes get copied
            nodes = [each for node in graph.node for each in (*spoil(self.fault, graph, node), node)]
            if len(nodes) > len(graph.node):
                copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
                graph.ClearField("node")
                graph.node.extend(copies)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return lambda feeds: session.run(None, feeds)


if __name__ == "__main__":
    fault, model_path, inputs, outputs = sys.argv[1:]
    np.savez(outputs, *Runtime(fault).load(model_path, {})(dict(np.load(inputs))))
