"""One run: on the engine where it can, in the interpreter where it must, and explained when it faults."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from whynx.api.options import GraphOptimizationLevel, SessionOptions
from whynx.api.values import unboxed
from whynx.diagnostics.faults import Fault
from whynx.engine import Engine, Timing
from whynx.explain import FeedChecker, replay, require_outputs, require_sound, run_explained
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
        # Finding the first NaN means watching every value, which only the interpreter can do.
        is_native = (
            options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL and not self._finite
        )
        self.engine = Engine(self.model, options.intra_op_num_threads) if is_native else None

    def run(
        self,
        feeds: Mapping[str, Any],
        outputs: tuple[str, ...] | None,
        run: Run,
        timed: list[Timing] | None = None,
    ) -> list[Any]:
        if outputs:
            require_outputs(outputs, self.interpreter.values, self.model)
        # Most feeds are just as the model declares them, which the engine sees at far less cost.
        if type(feeds) is dict and (results := self._run_natively(feeds, outputs, run, timed)) is not None:
            return results
        given = feeds
        if isinstance(feeds, Mapping):
            feeds = {name: unboxed(value) for name, value in feeds.items()}
        feeds = self._checker.accept(feeds)
        is_new = type(given) is not dict or any(value is not given.get(name) for name, value in feeds.items())
        if is_new and (results := self._run_natively(feeds, outputs, run, timed)) is not None:
            return results
        results = run_explained(
            self.interpreter, feeds, outputs, run, hide_values=self._hide_values, finite=self._finite
        )
        return [_owned(result) for result in results]

    def _run_natively(
        self,
        feeds: Mapping[str, Any],
        outputs: tuple[str, ...] | None,
        run: Run,
        timed: list[Timing] | None = None,
    ) -> list[Any] | None:
        try:
            return None if self.engine is None else self.engine.run(feeds, outputs, run, timed)
        except Fault as fault:
            stopped_by = fault
        feeds = self._checker.accept(feeds)
        results = replay(self.interpreter, feeds, outputs, run, stopped_by, hide_values=self._hide_values)
        return [_owned(result) for result in results]


def _owned(result: Any) -> Any:
    """The interpreter's results may share memory with feeds and weights."""
    if isinstance(result, np.ndarray):
        return result.copy()
    if isinstance(result, list):
        return [_owned(item) for item in result]
    return dict(result) if isinstance(result, dict) else result
