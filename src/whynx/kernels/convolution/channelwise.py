"""Windows that keep channels apart: depthwise convolution and pooling."""

# Machine loops are traced once, so their closures are called at once.
# ruff: noqa: B023

from __future__ import annotations

from typing import Literal, TypeAlias

from whynx import codegen as cg
from whynx.codegen import Floats, Int, Value, kernel, loop
from whynx.kernels.convolution.products import store_finished
from whynx.kernels.convolution.windows import (
    Image,
    Result,
    even_share,
    locate_rows,
    locate_taps,
    most_windows,
)
from whynx.kernels.epilogues import PLAIN, Epilogue, EpilogueOperands

Fold: TypeAlias = Literal["weighted", "sum", "max"]

_ROWS, _VECTORS = 4, 2
_MOST_WINDOWS = 160


@kernel
def fold_windows(
    image: Image,
    channels: Int,
    weights: Floats,
    result: Result,
    operands: EpilogueOperands,
    *,
    fold: Fold,
    epilogue: Epilogue = PLAIN,
) -> None:
    """result[window, c] = epilogue(fold of each tap's pixel[c]). Only "weighted" reads `weights[tap, c]`.

    The result shares no memory with an operand.
    """
    cg.return_if(image.windows == 0)
    taps, lanes = image.taps, cg.lanes()
    cycles = image.windows * (taps + 2) * cg.ceil_div(channels, lanes)
    share = cg.ceil_div(image.windows, 4 * cg.useful_threads(cycles) - 3)
    size = even_share(
        image.windows, cg.smaller(cg.smaller(share, _MOST_WINDOWS), most_windows(taps) - _ROWS), _ROWS
    )
    for task in cg.parallel(cg.ceil_div(image.windows, size), cycles=cycles):
        count = cg.smaller(image.windows - task * size, size)
        sources = locate_taps(image, task * size, count)
        rows = locate_rows(result, image, task * size, count)

        def fold_tile(window: Value, channel: Value, vectors: int, left: Value | None) -> None:
            start = cg.splat(float("-inf") if fold == "max" else 0.0)
            totals = cg.Registers(_ROWS, vectors, lambda i, j: start)
            for tap in loop(taps):
                if fold == "weighted":
                    factors = [
                        (weights + (tap * channels + channel)).load(j * lanes, count=left)
                        for j in range(vectors)
                    ]
                for i, j in totals:
                    value = (sources.skipping(window).pixel(tap, i) + channel).load(j * lanes, count=left)
                    if fold == "weighted":
                        totals[i, j] = cg.fma(value, factors[j], totals[i, j])
                    else:
                        totals[i, j] = (
                            cg.maximum(totals[i, j], value) if fold == "max" else totals[i, j] + value
                        )
            for i, j in totals:
                store_finished(
                    totals[i, j],
                    result,
                    rows.at(0, window + i),
                    channel + j * lanes,
                    operands,
                    epilogue,
                    left,
                )

        whole = channels & -(_VECTORS * lanes)
        for window in loop(0, count, _ROWS):
            for channel in loop(0, whole, _VECTORS * lanes):
                fold_tile(window, channel, _VECTORS, None)
            for channel in loop(whole, channels, lanes):
                fold_tile(window, channel, 1, channels - channel)
