"""Everything that is amiss with a model, and with one set of feeds for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from whynx.analysis.constraints import Constraint, constraints_of
from whynx.diagnostics import Diagnostic, WhynxError
from whynx.explain import FeedChecker, check_model, run_explained
from whynx.formats import LoadedModel
from whynx.interpreter import Interpreter


@dataclass(frozen=True)
class Report:
    """Errors come first. `ran` says whether feeds were given and gave finite outputs."""

    diagnostics: list[Diagnostic]
    constraints: list[Constraint]
    ran: bool = False

    @property
    def errors(self) -> list[Diagnostic]:
        return [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]


def check(
    loaded: LoadedModel, feeds: Mapping[str, Any] | None = None, *, hide_values: bool = False
) -> Report:
    """With `feeds`, a sound model is also run, and NaN or infinity in an output is traced."""
    found = check_model(loaded)
    if any(diagnostic.severity == "error" for diagnostic in found):
        return Report(found, [])
    constraints = constraints_of(loaded.model)
    if feeds is None:
        return Report(found, constraints)
    try:
        accepted = FeedChecker(loaded.model, hide_values=hide_values).accept(feeds)
        run_explained(Interpreter(loaded.model), accepted, hide_values=hide_values, finite=True)
    except WhynxError as error:
        return Report([*error.diagnostic.each(), *found], constraints)
    return Report(found, constraints, ran=True)
