"""The one record of a problem, whoever finds it and wherever it is shown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from whynx.diagnostics.errors import WhynxError


@dataclass(frozen=True)
class Code:
    """A kind of problem. Its id never changes meaning."""

    id: str
    title: str
    exception: type[WhynxError]

    def __str__(self) -> str:
        return self.id


class Note(NamedTuple):
    """A labelled line under the headline."""

    label: str
    text: str


@dataclass(frozen=True)
class Repair:
    """A change that mends the model: its kind, and what `whynx fix` needs to make it."""

    kind: str
    summary: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Diagnostic:
    code: Code
    headline: str
    notes: tuple[Note, ...] = ()
    help: tuple[str, ...] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    repairs: tuple[Repair, ...] = ()
    severity: Literal["error", "warning"] = "error"
    others: tuple[Diagnostic, ...] = ()

    def error(self) -> WhynxError:
        return self.code.exception(self)

    def __str__(self) -> str:
        notes = (*self.notes, *(Note("help", text) for text in self.help))
        lines = [f"[{self.code}] {self.headline}", *(f"  {label:<9} {text}" for label, text in notes)]
        return "\n".join([*lines, *map(str, self.others)])
