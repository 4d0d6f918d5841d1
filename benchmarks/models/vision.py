"""Image classifiers, exported by PyTorch."""

from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.models.export import export
from benchmarks.models.images import pixel_values


def classifier(path: Path, repository: str) -> None:
    _export(path, transformers.AutoModelForImageClassification.from_pretrained(repository), dynamo=False)


def mobilenet_v2(path: Path, dynamo: bool) -> None:
    """MobileNetV2 with seeded weights."""
    torch.manual_seed(0)
    model = transformers.MobileNetV2ForImageClassification(
        transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    )
    # Statistics from one picture keep every layer's activations in a trained network's range.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.normal_(layer.bias, mean=0.5, std=0.2)
    with torch.no_grad():
        model.train()(torch.from_numpy(pixel_values()["pixel_values"]))
    _export(path, model, dynamo)


def _export(path: Path, model: Any, dynamo: bool) -> None:
    # torch.export fixes a dimension whose example has size 1.
    example = {name: pixels.repeat(2 if dynamo else 1, axis=0) for name, pixels in pixel_values().items()}
    export(
        path,
        model,
        lambda model, **feeds: model(**feeds).logits,
        example,
        ["logits"],
        {"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
        opset=20 if dynamo else 17,
        dynamo=dynamo,
    )
