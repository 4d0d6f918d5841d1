"""A model's bytes, wherever they are kept."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from whynx.diagnostics import Code, Diagnostic, Note, WhynxError
from whynx.formats.weight import Array


@dataclass(frozen=True)
class Source:
    """A seekable file, its length, and what messages call it."""

    file: io.BufferedIOBase
    size: int
    label: str
    path: Path | None = None

    @classmethod
    def of_bytes(cls, data: bytes, label: str, path: Path | None = None) -> Source:
        return cls(io.BytesIO(data), len(data), label, path)

    @classmethod
    def of_file(cls, file: IO[bytes], label: str, path: Path | None) -> Source:
        """Read from the file's present position. A pipe is taken into memory."""
        if isinstance(file, io.BufferedIOBase) and file.seekable() and file.tell() == 0:
            return cls(file, file.seek(0, os.SEEK_END), label, path)
        return cls.of_bytes(file.read(), label, path)

    def read(self, start: int, count: int) -> bytes:
        self.file.seek(start)
        return self.file.read(count)

    def read_into(self, start: int, array: Array) -> None:
        self.file.seek(start)
        if self.file.readinto(array.reshape(-1).view("u1").data) != array.nbytes:
            raise OSError("it shrank while it was being read")

    def refuse(
        self, code: Code, finding: str, *notes: Note, help: str | None = None, **facts: Any
    ) -> WhynxError:
        """An error whose headline is this file's name and then `finding`."""
        return Diagnostic(
            code, f"{self.label} {finding}", notes, (help,) if help else (), {"file": self.label, **facts}
        ).error()
