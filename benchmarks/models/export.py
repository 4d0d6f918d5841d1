"""PyTorch's two exporters behind one call."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.models.case import Feeds

Axes = Mapping[str, Mapping[int, str]]


class _Traced(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, model: Any, call: Callable[..., Any], names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.call, self.names = model, call, names

    def forward(self, *tensors: Any) -> Any:
        return self.call(self.model, **dict(zip(self.names, tensors)))


def export(
    path: Path,
    model: Any,
    call: Callable[..., Any],
    example: Feeds,
    outputs: Sequence[str],
    axes: Axes,
    *,
    opset: int = 17,
    dynamo: bool = False,
) -> None:
    """Write `call(model, **example)` as one ONNX file in which `axes` may take any size."""
    if dynamo:
        sizes = tuple(dict(axes.get(name, {})) for name in example)
        options: dict[str, Any] = {"dynamic_shapes": (sizes,), "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": axes}
    with torch.no_grad():
        torch.onnx.export(
            _Traced(model, call, list(example)).eval(),
            tuple(torch.from_numpy(array) for array in example.values()),
            str(path),
            input_names=list(example),
            output_names=list(outputs),
            opset_version=opset,
            dynamo=dynamo,
            **options,
        )
