"""whynx's own word on a case."""

from __future__ import annotations

from whynx.diagnostics import Diagnostic, WhynxError
from whynx.explain import FeedChecker, require_sound, run_explained
from whynx.formats import Irregularity, LoadedModel
from whynx.interpreter import Interpreter
from whynx.tools.comparison.case import Case


def diagnose_model(loaded: LoadedModel) -> Diagnostic | None:
    try:
        require_sound(loaded)
    except WhynxError as error:
        return error.diagnostic
    return None


def diagnose(case: Case, irregularities: tuple[Irregularity, ...] = ()) -> Diagnostic | None:
    """Why a session would give no answer."""
    if unsound := diagnose_model(LoadedModel(case.model, None, "onnx", irregularities=irregularities)):
        return unsound
    try:
        feeds = FeedChecker(case.model).accept(case.feeds)
        if case.stuck is not None:
            run_explained(Interpreter(case.model), feeds)
    except WhynxError as error:
        return error.diagnostic
    return None


def is_tangled(loaded: LoadedModel) -> bool:
    """Whether its nodes have no order to run in."""
    return any(item.kind in ("cycle", "missing_value") for item in loaded.irregularities)


def case_of(loaded: LoadedModel, feeds: dict[str, object]) -> Case:
    """A peer gets the user's own file wherever that is plain ONNX in one piece."""
    whole = loaded.format == "onnx" and not loaded.external_files
    return Case(loaded.model, feeds, loaded.path if whole and loaded.path and loaded.path.is_file() else None)
