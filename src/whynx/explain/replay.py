"""Runs the graph as the user wrote it, to explain a fault."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from whynx.diagnostics import Diagnostic, EngineWarning
from whynx.diagnostics.bugs import PLEASE_REPORT, raised_notes
from whynx.diagnostics.codes.bugs import ENGINE_DISAGREES
from whynx.diagnostics.codes.runs import BAD_VALUE
from whynx.diagnostics.faults import Fault
from whynx.interpreter import Interpreter, Run


def run_explained(
    interpreter: Interpreter,
    feeds: Mapping[str, Any],
    outputs: Sequence[str] | None = None,
    run: Run | None = None,
    *,
    hide_values: bool = False,
    finite: bool = False,
) -> list[Any]:
    """The interpreter's answer, or a `WhynxError` that says why there is none.

    With `finite`, NaN or infinity in an output is an error too.
    """
    try:
        return interpreter.run(feeds, outputs, run)
    except Fault as fault:
        raise Diagnostic(BAD_VALUE, f"{fault.site.step.node.op_type}: {fault!r}").error() from None


def replay(
    interpreter: Interpreter,
    feeds: Mapping[str, Any],
    outputs: Sequence[str] | None,
    run: Run | None,
    stopped_by: Exception,
    *,
    hide_values: bool = False,
) -> list[Any]:
    """Raise the reason why the engine stopped. If there is none the bug is ours: warn, and answer."""
    results = run_explained(interpreter, feeds, outputs, run, hide_values=hide_values)
    diagnostic = Diagnostic(
        ENGINE_DISAGREES,
        "a bug in whynx stopped its fast path, so this run's answer comes from its slower interpreter",
        raised_notes(stopped_by, hide_values=hide_values),
        (PLEASE_REPORT,),
        severity="warning",
    )
    warnings.warn(EngineWarning(diagnostic), stacklevel=3)
    return results
