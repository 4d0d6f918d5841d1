"""No command writes over a file that it reads."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from itertools import product

from whynx.diagnostics import Code, Diagnostic
from whynx.diagnostics.codes.files import UNWRITABLE_FILE
from whynx.formats import LoadedModel

AnyPath = str | os.PathLike[str]


def files_read(loaded: LoadedModel, inputs: Iterable[str] = ()) -> list[AnyPath]:
    """A model's files, and any that `inputs` may name, as FILE or as NAME=FILE."""
    paths: list[AnyPath] = [*filter(None, [loaded.path]), *loaded.external_files]
    for spec in inputs:
        parts = spec.split("=")  # both a name and a path may hold one
        paths += (os.path.expanduser("=".join(parts[start:])) for start in range(len(parts)))
    return [path for path in paths if os.path.exists(path)]


def require_apart(written: Iterable[AnyPath], read: Sequence[AnyPath], code: Code = UNWRITABLE_FILE) -> None:
    """Refuse to write a file that is read, under whatever name or link."""
    for output, source in product(filter(os.path.exists, written), read):
        if os.path.samefile(output, source):
            raise Diagnostic(
                code,
                f"writing {os.fspath(output)} would overwrite {os.fspath(source)}, which is an input",
                help=("choose another path for the output",),
            ).error()
