"""ONNX's binary form."""

from __future__ import annotations

import onnx
from google.protobuf.message import DecodeError

from whynx.diagnostics import Note, WhynxError
from whynx.diagnostics.codes.files import CUT_SHORT, DAMAGED_MODEL, NOT_A_MODEL
from whynx.formats import wire
from whynx.formats.source import Source

FETCH_AGAIN = "download or copy the file again, and compare its size with the original's"


def read_protobuf(source: Source) -> onnx.ModelProto:
    """The model, with its large tensors left in `source`."""
    try:
        proto = onnx.ModelProto.FromString(wire.skeleton(source))
    except wire.Broken as broken:
        raise _explain(source, broken) from None
    except DecodeError as error:
        raise source.refuse(DAMAGED_MODEL, f"is damaged: {str(error).lower()}", help=FETCH_AGAIN) from None
    if not proto.HasField("graph"):
        raise source.refuse(NOT_A_MODEL, "is a protobuf, but holds no ONNX graph")
    return proto


def _explain(source: Source, broken: wire.Broken) -> WhynxError:
    place = ", ".join(f"{kind} '{name}'" for kind, name in broken.inside if name)
    if broken.needs is None:
        return source.refuse(
            DAMAGED_MODEL,
            f"is damaged at byte {broken.offset} of {source.size}",
            *([Note("inside", place)] if place else []),
            help=FETCH_AGAIN,
            offset=broken.offset,
        )
    missing = broken.needs - source.size
    return source.refuse(
        CUT_SHORT,
        f"is cut short: it ends after {source.size} bytes{f', inside {place}' if place else ''}, "
        f"and at least {missing} more are missing",
        help=FETCH_AGAIN,
        size=source.size,
        missing=missing,
        tensor=dict(broken.inside).get("tensor"),
    )
