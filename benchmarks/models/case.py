"""A model with its feeds, built once and kept outside the repository."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]

FLOAT32_TOLERANCE = 1e-4


def models_directory() -> Path:
    return Path(os.environ.get("WHYNX_MODELS_DIR") or Path.home() / ".cache" / "whynx-models")


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """The file `name` in the cache. If it is absent, one process writes it, whole or not at all."""
    path = models_directory() / name
    if not path.exists():
        from filelock import FileLock

        locks = path.parent / ".locks"
        locks.mkdir(parents=True, exist_ok=True)
        with FileLock(locks / name), tempfile.TemporaryDirectory(dir=locks) as scratch:
            if not path.exists():
                draft = Path(scratch, name)
                write(draft)
                draft.replace(path)
    return path


class Recipe:
    """A call of `module.function` in this package. Naming it as text keeps torch unloaded until it runs."""

    def __init__(self, function: str, **options: object) -> None:
        self.module, self.function = function.split(".")
        self.options = options

    def __call__(self, *arguments: object) -> Any:
        module = import_module(f"{__package__}.{self.module}")
        return getattr(module, self.function)(*arguments, **self.options)


@dataclass(frozen=True)
class Model:
    name: str
    write: Callable[[Path], object]

    def path(self) -> Path:
        return cached(f"{self.name}.onnx", self.write)


class Role(Enum):
    MEAN = "timed by default, and part of the geometric mean"
    APART = "timed by default, but its ratio is too large to average with the others"
    EXTRA = "timed on request"


@dataclass(frozen=True)
class Case:
    name: str
    model: Model
    make_feeds: Callable[[], Feeds]
    role: Role = Role.MEAN
    tolerance: float = FLOAT32_TOLERANCE  # as a share of each output's largest magnitude
    saturates: bool = False  # the peers' int8 sums do, on x86 without VNNI

    def path(self) -> Path:
        return self.model.path()

    def feeds_path(self) -> Path:
        def write(path: Path) -> None:
            feeds: dict[str, Any] = self.make_feeds()
            np.savez(path, **feeds)

        return cached(f"{self.name}.npz", write)

    def feeds(self) -> Feeds:
        return load_feeds(self.feeds_path())


def load_feeds(path: Path) -> Feeds:
    with np.load(path) as stored:
        arrays = dict(stored)
    return {
        name: array.astype(object) if array.dtype.kind == "U" else array for name, array in arrays.items()
    }
