"""One run: on the engine where it can, in the interpreter where it must, and explained when it faults."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from whynx.api.options import SessionOptions
from whynx.api.values import unboxed
from whynx.formats import LoadedModel, typed_value
from whynx.interpreter import Interpreter, Run


class Runner:
    def __init__(self, loaded: LoadedModel, options: SessionOptions) -> None:
        self.model = loaded.model
        self.interpreter = Interpreter(self.model)

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...] | None, run: Run) -> list[Any]:
        values = self.interpreter.values
        feeds = {name: typed_value(name, unboxed(value), values[name].type) for name, value in feeds.items()}
        return [_owned(result) for result in self.interpreter.run(feeds, outputs, run)]


def _owned(result: Any) -> Any:
    """The interpreter's results may share memory with feeds and weights."""
    if isinstance(result, np.ndarray):
        return result.copy()
    if isinstance(result, list):
        return [_owned(item) for item in result]
    return dict(result) if isinstance(result, dict) else result
