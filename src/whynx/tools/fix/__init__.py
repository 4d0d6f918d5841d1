"""`whynx fix`: mends a model, checks the result, and only then writes it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from whynx.diagnostics import Diagnostic
from whynx.diagnostics.codes.repairs import WOULD_OVERWRITE
from whynx.formats import LoadedModel, save_model
from whynx.peers import Peer, find_peer
from whynx.tools.fix.checks import check_structure, check_with_runs
from whynx.tools.fix.diagnosed import apply_diagnosed, open_job
from whynx.tools.fix.job import Change, Fixed
from whynx.tools.fix.sizes import Axes, free_sizes, requested_axes
from whynx.tools.fix.standard import make_standard
from whynx.tools.fix.target import suit_target
from whynx.tools.inputs import gather_feeds

__all__ = ["Change", "Fixed", "fix", "require_apart"]


def fix(
    loaded: LoadedModel,
    output: str | os.PathLike[str],
    feeds: Mapping[str, Any] | None = None,
    *,
    dynamic: Axes | None = None,
    target: str | Peer | None = None,
    made_up: bool = False,
) -> Fixed:
    """Write the mended model to `output`, or raise a `WhynxError` and write nothing. `loaded` stays as it is.

    `dynamic` gives a name to each `(input, axis)` that is to be free. With no `feeds`, the checks run on some
    that are made up. A fault in a run on `made_up` feeds is only a warning.
    """
    require_apart(output, [*filter(None, [loaded.path]), *loaded.external_files])
    groups = requested_axes(loaded.model, dynamic or {})
    with Peer(find_peer(target)) if isinstance(target, str) else nullcontext(target) as peer:
        job = open_job(loaded)
        apply_diagnosed(job)
        make_standard(job)
        job.made_up = made_up or feeds is None
        job.feeds = gather_feeds(job.model).values if feeds is None else dict(feeds)
        free_sizes(job, groups)
        if peer is not None:
            suit_target(job, peer)
        check_structure(job)
        check_with_runs(job, peer)
    save_model(job.model, output)
    return Fixed(os.fspath(output), job.changes, job.checks, job.diagnostics)


def require_apart(output: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuse an output that is one of `inputs` by any name. A large model's weights go to `OUTPUT.data`."""
    for source in filter(os.path.exists, inputs):
        for written in (Path(output), Path(f"{os.fspath(output)}.data")):
            if os.path.exists(written) and written.samefile(source):
                raise Diagnostic(
                    WOULD_OVERWRITE,
                    f"writing {os.fspath(output)} would overwrite {os.fspath(source)}, which is an input",
                    help=("give -o another path",),
                ).error()
