"""One spelling for convolutions and pools: in float32, with padding inside and all else left to others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from whynx.rewrites.rules import Stage, rule
from whynx.rewrites.typed import TypedGraph
from whynx.shapes import FLOAT32, INT64, LARGEST_SIZE, Dim, onnx_type

EXACT_SUMS = "exact_sums"  # in the meta of a Conv of whole numbers, which no faster form may round

_FEW_OUTPUTS = 8
_ACTIVATIONS = {
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
}


def window_attributes(graph: TypedGraph, node: ir.Node) -> dict[str, Any]:
    operator = graph.operator(node)
    return {name: getattr(operator, name) for name in node.attributes if not name.startswith("activation")}


@rule(Stage.CANONICAL, "Conv", "ConvTranspose", "MaxPool", "AveragePool")
def widen_windows(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """16-bit floats are summed in float32 and rounded once."""
    dtype = graph.info(node.outputs[0]).dtype
    if dtype.name not in ("float16", "bfloat16") or len(node.outputs) > 1:
        return None
    wide = [value and graph.add("Cast", value, to=ir.DataType.FLOAT) for value in node.inputs]
    result = graph.add(node.op_type, *wide, **window_attributes(graph, node))
    return graph.add("Cast", result, to=onnx_type(dtype))


@rule(Stage.CANONICAL, "com.microsoft.FusedConv")
def split_fused_conv(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    fused, (x, w, bias, residual) = graph.operator(node), (*node.inputs, None, None)[:4]
    name, parameters = fused.activation, fused.activation_params
    is_clip = name == "Clip" and len(parameters) == 2
    is_plain = name in _ACTIVATIONS and len(parameters) == len(_ACTIVATIONS[name])
    if graph.info(node.outputs[0]).dtype != FLOAT32 or (name and not is_clip and not is_plain):
        return None
    result = graph.add("Conv", x, w, bias, **window_attributes(graph, node))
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
    attributes = window_attributes(graph, node) | {"auto_pad": "NOTSET", "pads": pads}
    return graph.add("Conv", pad.inputs[0], *node.inputs[1:], **attributes)


@rule(Stage.CANONICAL, "GlobalAveragePool", "GlobalMaxPool")
def pool_by_reduction(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    x, info = node.inputs[0], graph.info(node.outputs[0])
    if info.ndim == 2:
        return None
    axes = graph.new_weight(range(2, info.ndim), INT64)
    if node.op_type == "GlobalAveragePool":
        return graph.add("ReduceMean", x, axes)
    numbers = graph.add("Where", graph.add("IsNaN", x), graph.new_weight(-np.inf, info.dtype), x)
    return graph.add("ReduceMax", numbers, axes)


@rule(Stage.WEIGHTS, "ConvTranspose")
def overlap_add_as_convolution(graph: TypedGraph, node: ir.Node) -> ir.Value | None:
    """With few outputs along one axis, as in an inverse STFT, the steps of a stride become channels.

    That holds where the stride divides the kernel, and no weight turns padding into NaN.
    """
    spread, (x, w, bias) = graph.operator(node), (*node.inputs, None)[:3]
    if (
        w is None
        or graph.weight(w) is None
        or spread.group != 1
        or graph.info(node.outputs[0]).dtype != FLOAT32
    ):
        return None
    (window, *others), (inputs, outputs, *_) = spread.windows(*graph.operands(node)), graph.shape(w)
    taps, rest = divmod(int(window.kernel), window.stride)
    crops = all(isinstance(cut, int) and cut >= 0 for cut in (window.before, window.after))
    if others or rest or window.dilation != 1 or not crops or not 0 < int(outputs) < _FEW_OUTPUTS:
        return None
    if (weights := graph.constant(w)) is None or not weights.size or not np.isfinite(weights).all():
        return None

    def moved(name: str, value: ir.Value | None, *operands: Sequence[Dim]) -> ir.Value:
        return graph.add(name, value, *(graph.new_weight(each, INT64) for each in operands))

    steps = graph.add(
        "Transpose", moved("Reshape", w, [inputs, outputs, taps, window.stride]), perm=(3, 1, 0, 2)
    )
    filters = moved("Slice", moved("Reshape", steps, [-1, inputs, taps]), [-1], [-taps - 1], [2], [-1])
    frames = graph.add("Transpose", graph.add("Conv", x, filters, pads=(taps - 1,) * 2), perm=(0, 2, 1))
    samples = graph.add("Transpose", moved("Reshape", frames, [0, -1, outputs]), perm=(0, 2, 1))
    result = moved("Slice", samples, [window.before], [-window.after or LARGEST_SIZE], [2])
    return result if bias is None else graph.add("Add", result, moved("Unsqueeze", bias, [1]))
