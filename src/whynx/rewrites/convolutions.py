"""One spelling for convolutions and pools: in float32, with padding inside and all else left to others."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.typed import TypedGraph
from whynx.shapes import FLOAT32, INT64, onnx_type

_ACTIVATIONS = {
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
}


def _window_attributes(graph: TypedGraph, node: ir.Node) -> dict[str, Any]:
    operator = graph.operator(node)
    return {name: getattr(operator, name) for name in node.attributes if not name.startswith("activation")}


@rule(Stage.CANONICAL, "Conv", "ConvTranspose", "MaxPool", "AveragePool")
def widen_windows(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """16-bit floats are summed in float32 and rounded once."""
    dtype = graph.info(node.outputs[0]).dtype
    if dtype.name not in ("float16", "bfloat16") or len(node.outputs) > 1:
        return None
    wide = [value and graph.add("Cast", value, to=ir.DataType.FLOAT) for value in node.inputs]
    result = graph.add(node.op_type, *wide, **_window_attributes(graph, node))
    return graph.add("Cast", result, to=onnx_type(dtype))


@rule(Stage.CANONICAL, "com.microsoft.FusedConv")
def split_fused_conv(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    fused, (x, w, bias, residual) = graph.operator(node), (*node.inputs, None, None)[:4]
    name, parameters = fused.activation, fused.activation_params
    is_clip = name == "Clip" and len(parameters) == 2
    is_plain = name in _ACTIVATIONS and len(parameters) == len(_ACTIVATIONS[name])
    if graph.info(node.outputs[0]).dtype != FLOAT32 or (name and not is_clip and not is_plain):
        return None
    result = graph.add("Conv", x, w, bias, **_window_attributes(graph, node))
    if residual is not None:
        result = graph.add("Add", result, residual)
    if is_clip:
        return graph.add("Clip", result, *(graph.new_weight(limit, FLOAT32) for limit in parameters))
    return graph.add(name, result, **dict(zip(_ACTIVATIONS[name], parameters))) if name else result


@rule(Stage.CANONICAL, "Conv")
def absorb_padding(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """Zeros added along the spatial axes, as TensorFlow's exporters write them, need no copy."""
    pad, conv = graph.producer(node.inputs[0], "Pad"), graph.operator(node)
    if pad is None or graph.operator(pad).mode != "constant" or conv.auto_pad not in ("NOTSET", "VALID"):
        return None
    given = (*pad.inputs, None, None)[2]
    fill = (graph.operator(pad).value or 0) if given is None else graph.scalar(given)
    batch, channels, *spatial = graph.operator(pad).widths(*graph.operands(pad))
    added = [width for side in zip(*spatial) for width in side]
    if (
        fill != 0
        or any(width != 0 for width in (*batch, *channels))
        or not all(isinstance(width, int) and width >= 0 for width in added)
    ):
        return None
    own = (conv.auto_pad == "NOTSET" and conv.pads) or [0] * len(added)
    pads = tuple(a + b for a, b in zip(own, added))
    attributes = _window_attributes(graph, node) | {"auto_pad": "NOTSET", "pads": pads}
    return graph.add("Conv", pad.inputs[0], *node.inputs[1:], **attributes)


@rule(Stage.CANONICAL, "GlobalAveragePool", "GlobalMaxPool")
def pool_by_reduction(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    axes = range(2, len(graph.shape(node.outputs[0])))
    reduction = "ReduceMean" if node.op_type == "GlobalAveragePool" else "ReduceMax"
    return graph.add(reduction, node.inputs[0], graph.new_weight(axes, INT64)) if axes else None


@rule(Stage.CANONICAL, "BatchNormalization")
def split_batch_norm(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """As elementwise operators, it joins the epilogue of the kernel before it."""
    norm, rank = graph.operator(node), len(graph.shape(node.outputs[0]))
    if norm.is_training or not norm.spatial or rank < 2:
        return None
    dtypes = [info.dtype for info in graph.operands(node) if info is not None]
    if any(dtype.itemsize > FLOAT32.itemsize for dtype in dtypes):
        return None
    x, *parameters = (
        value if dtype == FLOAT32 else graph.add("Cast", value, to=ir.DataType.FLOAT)
        for value, dtype in zip(node.inputs, dtypes)
    )
    shape = graph.new_weight(np.array([-1, *[1] * (rank - 2)], INT64))
    scale, bias, centre, variance = (graph.add("Reshape", each, shape) for each in parameters)
    deviation = graph.add("Sqrt", graph.add("Add", variance, graph.new_weight(norm.epsilon, FLOAT32)))
    scaled = graph.add("Mul", graph.add("Sub", x, centre), graph.add("Div", scale, deviation))
    result = graph.add("Add", scaled, bias)
    return result if dtypes[0] == FLOAT32 else graph.add("Cast", result, to=onnx_type(dtypes[0]))
