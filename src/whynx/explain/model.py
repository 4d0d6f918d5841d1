"""All that is wrong with a model, found without running it."""

from __future__ import annotations

from whynx.diagnostics import Diagnostic
from whynx.diagnostics.codes.models import CYCLE, MISSING_VALUE
from whynx.formats import LoadedModel


def require_sound(loaded: LoadedModel) -> None:
    """Refuse a model that no run could finish, with all its faults at once."""
    codes = {"cycle": CYCLE, "missing_value": MISSING_VALUE}
    errors = [
        Diagnostic(codes[item.kind], f"{item.name}: {codes[item.kind].title}")
        for item in loaded.irregularities
        if item.kind in codes
    ]
    if errors:
        raise Diagnostic.together(errors).error()
