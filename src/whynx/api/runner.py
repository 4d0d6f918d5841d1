"""One run: on the engine where it can, in the interpreter where it must, and explained when it faults."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from whynx.api.options import SessionOptions
from whynx.api.values import unboxed
from whynx.explain import FeedChecker, require_outputs, require_sound, run_explained
from whynx.formats import LoadedModel
from whynx.interpreter import Interpreter, Run


class Runner:
    def __init__(self, loaded: LoadedModel, options: SessionOptions) -> None:
        require_sound(loaded)
        self.model = loaded.model
        self.interpreter = Interpreter(self.model)
        self._hide_values = options.hide_values
        self._finite = options.require_finite
        self._checker = FeedChecker(self.model, hide_values=self._hide_values)

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...] | None, run: Run) -> list[Any]:
        require_outputs(outputs or (), self.interpreter.values, self.model)
        if isinstance(feeds, Mapping):
            feeds = {name: unboxed(value) for name, value in feeds.items()}
        feeds = self._checker.accept(feeds)
        results = run_explained(
            self.interpreter, feeds, outputs, run, hide_values=self._hide_values, finite=self._finite
        )
        return [_owned(result) for result in results]


def _owned(result: Any) -> Any:
    """The interpreter's results may share memory with feeds and weights."""
    if isinstance(result, np.ndarray):
        return result.copy()
    if isinstance(result, list):
        return [_owned(item) for item in result]
    return dict(result) if isinstance(result, dict) else result
