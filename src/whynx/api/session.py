"""The session: a loaded model that runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from whynx.formats import ModelSource, load_model
from whynx.interpreter import Interpreter


class InferenceSession:
    def __init__(self, path_or_bytes: ModelSource) -> None:
        self._interpreter = Interpreter(load_model(path_or_bytes).model)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        return self._interpreter.run(input_feed, output_names or None)
