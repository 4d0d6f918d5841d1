"""Pools, resizing, and blocks of pixels moved to channels or back."""

from __future__ import annotations

import math
from dataclasses import replace

from whynx.engine import images
from whynx.engine.copies import copy_into
from whynx.engine.epilogues import take_epilogue
from whynx.engine.lowering.filtering import filtered
from whynx.engine.sites import Site, lowers
from whynx.engine.tensors import Tensor, estimate
from whynx.engine.values import Unsupported
from whynx.kernels.convolution.channelwise import fold_windows
from whynx.kernels.convolution.staging import count_taps
from whynx.kernels.epilogues import PLAIN, Epilogue
from whynx.kernels.expressions import apply, operand
from whynx.kernels.resampling import resample
from whynx.ops.pooling import AveragePool
from whynx.ops.resize import Sampling
from whynx.ops.windows import Window
from whynx.shapes import FLOAT32, product

_AVERAGED = Epilogue(apply("div", operand(0), operand(1)), ("row",))
_ALIGNMENTS = {
    "asymmetric": "start",
    "half_pixel": "centre",
    "pytorch_half_pixel": "centre_or_start",
    "tf_half_pixel_for_nn": "shifted",
    "align_corners": "corners",
}
_MOST_BLENDED_AXES = 3


@lowers("MaxPool", "AveragePool")
def pool(site: Site) -> Tensor:
    if len(site.results) > 1:
        raise Unsupported("it also gives indices")
    windows = images.windows_of(site)
    taps = product(window.kernel for window in windows)
    images.require_few_taps(taps)
    source, is_max = images.pixels_of(site), site.node.op_type == "MaxPool"
    channels, order = source.dims[1], images.channels_last(source.ndim)
    own, divisors = PLAIN, []
    if not is_max:
        counted = [_counted(window, site.operator) for window in windows]
        counts = site.builder.allocate(FLOAT32, (source.dims[0], *(window.output for window in windows)))
        site.call(count_taps.specialise(), images.slides_over(source, counted), counts)
        own, divisors = _AVERAGED, [counts]
    outside = images.padding(site, channels, float("-inf") if is_max else 0.0)
    epilogue, operands = take_epilogue(site, own, divisors, order=order)
    result = site.new_result(order=order)
    kernel = fold_windows.specialise(
        fold="max" if is_max else "sum", line=images.line_of(windows), epilogue=epilogue
    )
    image = source, outside, images.slides_over(source, windows)
    site.call(kernel, image, channels, None, images.whole(result), operands, flops=result.size * taps)
    return result


def _counted(window: Window, operator: AveragePool) -> Window:
    """The window over all that a mean counts: the axis, and perhaps its padding."""
    if not operator.count_include_pad:
        return window
    overhang = window.stride if operator.counts_overhang else 0
    return window._replace(length=window.before + window.length + window.after + overhang, before=0)


@lowers("Resize", "Upsample")
def resize(site: Site) -> Tensor:
    """In whatever layout the operand has."""
    site.require_type(FLOAT32)
    operator, transform = site.operator, site.operator.coordinate_transformation_mode
    if transform not in _ALIGNMENTS:
        raise Unsupported(f"no kernel for {operator.mode} sampling with {transform} coordinates")
    samplings, source = operator.samplings(*site.operands), site.tensor(0)
    if any(math.isnan(sampling.scale or 0) for sampling in samplings):
        raise Unsupported("only a run can tell its scale")
    order = source.order
    changed = [place for place, axis in enumerate(order) if not samplings[axis].is_identity]
    if not changed:
        return source
    if operator.mode != "nearest" and (operator.antialias or operator.exclude_outside):
        for place in changed:
            source = filtered(site, source, order[place], samplings[order[place]], _ALIGNMENTS[transform])
        return source
    if operator.mode != "nearest" and len(changed) > _MOST_BLENDED_AXES:
        raise Unsupported(f"it blends along more than {_MOST_BLENDED_AXES} axes")
    source = site.dense(0, order)
    axes = [order[place] for place in changed]
    passes = [axes]
    if len(axes) > 1 and product(source.dims[axis] for axis in order[changed[-1] + 1 :]) == 1:
        # The innermost axis gathers its elements one by one, so it goes alone, when the tensor is smallest.
        grows = estimate(site.results[0].size) > estimate(source.size)
        passes = [axes[-1:], axes[:-1]] if grows else [axes[:-1], axes[-1:]]
    for each in passes:
        source = _resized(site, source, order, {axis: samplings[axis] for axis in each})
    return source


def _resized(site: Site, source: Tensor, order: tuple[int, ...], samplings: dict[int, Sampling]) -> Tensor:
    """The unchanged axes that lie innermost are read as one run."""
    operator, walked = site.operator, max(map(order.index, samplings)) + 1
    dims = tuple(
        samplings[axis].output if axis in samplings else size for axis, size in enumerate(source.dims)
    )
    samplers, axes = [], []
    for axis in order[:walked]:
        each = samplings.get(axis)
        samplers.append(
            "same"
            if each is None
            else operator.rounding(each)
            if operator.mode == "nearest"
            else operator.mode
        )
        axes.append((source.dims[axis], source.strides[axis], dims[axis], (each and each.scale) or 0.0))
    result, run = site.builder.allocate(FLOAT32, dims, order), product(dims[axis] for axis in order[walked:])
    alignment = _ALIGNMENTS[operator.coordinate_transformation_mode]
    kernel = resample.specialise(
        samplers=tuple(samplers), alignment=alignment, single=run == 1, cubic_a=operator.cubic_coeff_a
    )
    site.call(kernel, source, axes, run, result, flops=result.size)
    return result


@lowers("DepthToSpace", "SpaceToDepth")
def move_blocks(site: Site) -> Tensor:
    """One copy between two views of [batch, channel, y, row of the block, x, column of the block]."""
    source, side = site.tensor(0), site.operator.blocksize
    result = site.new_result(order=images.channels_last(4) if source.strides[1] == 1 else None)
    deep, wide = (source, result) if site.node.op_type == "DepthToSpace" else (result, source)
    batch, channels = wide.dims[:2]
    dims = batch, channels, deep.dims[2], side, deep.dims[3], side
    n, c, y, x = wide.strides
    spread = replace(wide, dims=dims, strides=(n, c, y * side, y, x * side, x))
    n, c, y, x = deep.strides
    channel, place = (c, c * channels) if site.operator.mode == "DCR" else (c * side * side, c)
    stacked = replace(deep, dims=dims, strides=(n, channel, y, place * side, x, place))
    copy_into(site.builder, *((spread, stacked) if wide is result else (stacked, spread)))
    return result
