"""A deep-learning recommendation model with seeded weights, in the shape of the Criteo task.

At opset 11 PyTorch writes each EmbeddingBag as a Loop of Gather and ReduceSum.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.models.case import Feeds
from benchmarks.models.export import export

DENSE_FEATURES = 13
WIDTH = 16
TABLE_ROWS = [int(rows) for rows in np.random.default_rng(0).permutation(np.geomspace(4, 100_000, 26))]


def feeds(batch: int) -> Feeds:
    """One id in each bag; low ids are the popular ones."""
    random = np.random.default_rng(batch)
    return {
        "dense_x": np.log1p(random.exponential(5, (batch, DENSE_FEATURES))).astype(np.float32),
        "offsets": np.tile(np.arange(batch, dtype=np.int64), (len(TABLE_ROWS), 1)),
        "indices": np.array([rows * random.random(batch) ** 3 for rows in TABLE_ROWS]).astype(np.int64),
    }


def write(path: Path) -> None:
    torch.manual_seed(0)
    features = len(TABLE_ROWS) + 1
    model = torch.nn.ModuleDict(
        {
            "tables": torch.nn.ModuleList(torch.nn.EmbeddingBag(n, WIDTH, mode="sum") for n in TABLE_ROWS),
            "bottom": _perceptron([DENSE_FEATURES, 512, 256, 64, WIDTH], torch.nn.ReLU()),
            "top": _perceptron([WIDTH + features * (features - 1) // 2, 512, 256, 1], torch.nn.Sigmoid()),
        }
    )
    axes = {"dense_x": {0: "batch"}, "offsets": {1: "batch"}, "indices": {1: "ids"}, "click": {0: "batch"}}
    export(path, model, _predict, feeds(4), ["click"], axes, opset=11)


def _perceptron(widths: list[int], last: Any) -> Any:
    layers = [layer for pair in pairwise(widths) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    return torch.nn.Sequential(*layers[:-1], last)


def _predict(model: Any, dense_x: Any, offsets: Any, indices: Any) -> Any:
    dense = model.bottom(dense_x)
    bags = [table(indices[k], offsets[k]) for k, table in enumerate(model.tables)]
    features = torch.cat([dense, *bags], dim=1).view(dense.shape[0], -1, WIDTH)
    products = torch.bmm(features, features.transpose(1, 2))
    rows, columns = (torch.from_numpy(index) for index in np.tril_indices(len(bags) + 1, k=-1))
    return model.top(torch.cat([dense, products[:, rows, columns]], dim=1))
