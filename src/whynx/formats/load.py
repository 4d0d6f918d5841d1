"""From a path, bytes or a file to a graph."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import onnx
import onnx_ir as ir

from whynx.diagnostics import Diagnostic
from whynx.diagnostics.codes.files import UNREADABLE_FILE
from whynx.formats.external import ExternalFiles
from whynx.formats.graphs import Irregularity, build_model
from whynx.formats.protobuf import read_protobuf
from whynx.formats.source import Source
from whynx.formats.tensors import TensorReader

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | onnx.ModelProto
Format = Literal["onnx", "text", "textproto", "json", "ort", "mlnet"]


@dataclass(frozen=True)
class LoadedModel:
    model: ir.Model
    path: Path | None
    format: Format
    warnings: tuple[Diagnostic, ...] = ()
    irregularities: tuple[Irregularity, ...] = ()
    external_files: tuple[Path, ...] = ()


def load_model(source: ModelSource) -> LoadedModel:
    """Read a model and all its weights. Nothing refers to `source` afterwards."""
    with _opened(source) as opened:
        proto = source if isinstance(source, onnx.ModelProto) else read_protobuf(opened)
        with ExternalFiles(opened, opened.path and opened.path.parent) as external:
            model, irregularities = build_model(proto, TensorReader(opened, external))
    return LoadedModel(model, opened.path, "onnx", (), irregularities, tuple(external.paths))


@contextmanager
def _opened(source: ModelSource) -> Iterator[Source]:
    if isinstance(source, onnx.ModelProto):
        yield Source.of_bytes(b"", "the model")
    elif isinstance(source, bytes | bytearray | memoryview):
        yield Source.of_bytes(bytes(source), "the model")
    elif isinstance(source, str | os.PathLike):
        try:
            with open(source, "rb") as file:
                yield Source.of_file(file, os.fspath(source), Path(source))
        except OSError as error:
            headline = f"{os.fspath(source)} cannot be read: {(error.strerror or str(error)).lower()}"
            raise Diagnostic(UNREADABLE_FILE, headline).error() from None
    else:
        yield Source.of_file(source, "the model", None)
