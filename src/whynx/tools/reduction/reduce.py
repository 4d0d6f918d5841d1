"""`whynx reduce`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from whynx.diagnostics import Diagnostic
from whynx.diagnostics.codes.files import UNWRITABLE_FILE
from whynx.diagnostics.codes.peers import NOTHING_TO_REDUCE
from whynx.formats import LoadedModel, save_model, write_arrays, write_atomically
from whynx.peers import Peer, find_peer
from whynx.tools.comparison.case import Case
from whynx.tools.comparison.compare import describe
from whynx.tools.comparison.records import Comparison
from whynx.tools.comparison.trials import Examiner
from whynx.tools.overwriting import files_read, require_apart
from whynx.tools.reduction.bundle import report, repro_script
from whynx.tools.reduction.disguise import with_other_names, with_other_numbers
from whynx.tools.reduction.goals import Goal, OwnDiagnostic, PeerFault
from whynx.tools.reduction.shrink import shrink
from whynx.tools.reduction.variations import tensors_of

FILES = ("model.onnx", "inputs.npz", "expected.npz", "repro.py", "report.md")


@dataclass(frozen=True)
class Size:
    nodes: int
    elements: int


@dataclass(frozen=True)
class Reduction:
    """A `comparison` for a peer's fault, else a `diagnostic`. `kept` is what could not be disguised."""

    before: Size
    after: Size
    files: tuple[Path, ...] = ()
    comparison: Comparison | None = None
    diagnostic: Diagnostic | None = None
    runs: int = 0
    interrupted: bool = False
    kept: tuple[str, ...] = ()


def reduce(
    loaded: LoadedModel,
    feeds: Mapping[str, Any],
    folder: str | os.PathLike[str],
    peer: Peer | None = None,
    *,
    private: bool = False,
    sources: Iterable[str] = (),
    progress: Callable[[Size], None] = lambda size: None,
) -> Reduction:
    """Write to `folder` the smallest case found that has the same fault. With no peer, that is whynx's
    own diagnostic.

    `private` replaces names and numbers. `sources` are the files of the feeds, which are never overwritten.
    After a KeyboardInterrupt it writes the best so far.
    """
    require_apart((Path(folder, name) for name in FILES), files_read(loaded, sources))
    _require_writable(Path(folder))
    before, runs = _size(Case(loaded.model, feeds)), peer.runs if peer else 0

    def on_step(case: Case) -> None:
        progress(_size(case))

    goal = OwnDiagnostic(on_step) if peer is None else PeerFault(Examiner(peer), on_step)
    interrupted = False
    try:
        goal.isolate(loaded, feeds)
        assert goal.best is not None
        shrink(goal.best, goal.accepts)
    except KeyboardInterrupt:
        if goal.best is None:
            raise
        interrupted = True
    kept = _disguise(goal) if private else ()
    assert goal.best is not None
    result = Reduction(before, _size(goal.best), interrupted=interrupted, kept=kept)
    if isinstance(goal, OwnDiagnostic):
        return _write_diagnostic(result, goal, Path(folder))
    return _write_comparison(replace(result, runs=goal.examiner.peer.runs - runs), goal, Path(folder))


def _size(case: Case) -> Size:
    return Size(case.size, sum(map(np.size, tensors_of(case).values())))


def _require_writable(folder: Path) -> None:
    """Before the search, which may be long."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise Diagnostic(UNWRITABLE_FILE, f"{nearest} is not a folder that can be written to").error()


def _disguise(goal: Goal) -> tuple[str, ...]:
    assert goal.best is not None
    case, kept = with_other_numbers(goal.best, goal.accepts)
    if not goal.accepts(with_other_names(case), renamed=True):
        headline = "the fault goes away when the names are replaced, so nothing was written"
        raise Diagnostic(NOTHING_TO_REDUCE, headline, help=("leave out --private",)).error()
    return tuple(kept)


def _write_comparison(result: Reduction, goal: PeerFault, folder: Path) -> Reduction:
    examiner, trial, peer = goal.examiner, goal.trial, goal.examiner.peer
    comparison = describe(examiner, trial, minimal=not result.interrupted)
    comparison = replace(comparison, notes=(*comparison.notes, *examiner.notes), runs=result.runs)
    model, wrong = examiner.adapted(trial.case.model), trial.first_wrong()
    # The line about the peer holds a path on the user's machine.
    lines = [f"{label:<10} {text}" for label, text in comparison.details() if label != "peer"]
    lines += ["", *str(comparison.diagnostic).splitlines()] if comparison.diagnostic else []
    package = peer.spec.npm_package
    steps = [*([f"npm install {package.name}@{peer.version}"] if package else []), "python repro.py"]
    texts = {
        "repro.py": repro_script(peer.spec, model, trial.case.feeds, wrong),
        "report.md": report(comparison.headline, lines, model, steps, f"{peer.name} {peer.version}"),
    }
    expected = {"expected": wrong.expected} if wrong else None
    return replace(
        result, comparison=comparison, files=_write(folder, Case(model, trial.case.feeds), expected, texts)
    )


def _write_diagnostic(result: Reduction, goal: OwnDiagnostic, folder: Path) -> Reduction:
    case, diagnostic = goal.best, goal.diagnostic
    assert case is not None
    steps = ["whynx run model.onnx inputs.npz", "python repro.py  # what onnxruntime makes of it"]
    texts = {
        "repro.py": repro_script(find_peer("onnxruntime"), case.model, case.feeds, None),
        "report.md": report(diagnostic.headline, str(diagnostic).splitlines(), case.model, steps, None),
    }
    return replace(result, diagnostic=diagnostic, files=_write(folder, case, None, texts))


def _write(
    folder: Path, case: Case, expected: Mapping[str, Any] | None, texts: Mapping[str, str]
) -> tuple[Path, ...]:
    save_model(case.model, folder / "model.onnx")
    write_arrays(folder / "inputs.npz", case.feeds)
    if expected is None:  # an earlier reduction's may hold what this one was told to keep private
        (folder / "expected.npz").unlink(missing_ok=True)
    else:
        write_arrays(folder / "expected.npz", expected)
    for name, text in texts.items():
        with write_atomically(folder / name) as file:
            file.write(text.encode())
    return tuple(folder / name for name in FILES if (folder / name).exists())
