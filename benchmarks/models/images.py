"""Seeded pictures with the flat regions, edges and grain of a photograph."""

import numpy as np

from benchmarks.models.case import Array, Feeds


def picture(height: int, width: int, seed: int = 0) -> Array:
    """Overlapping discs of colour, as uint8 of shape (height, width, 3)."""
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[:height, :width] / max(height, width)
    canvas = np.full((height, width, 3), 128.0)
    for radius in np.geomspace(0.5, 0.02, 60):
        row, column = random.random(2)
        canvas[np.hypot(rows - row, columns - column) < radius] = random.uniform(0, 255, 3)
    return np.asarray(np.clip(canvas + random.normal(0, 6, canvas.shape), 0, 255), np.uint8)


def pixel_values() -> Feeds:
    scaled = picture(224, 224).transpose(2, 0, 1)[None] / 127.5 - 1
    return {"pixel_values": np.ascontiguousarray(scaled, np.float32)}
