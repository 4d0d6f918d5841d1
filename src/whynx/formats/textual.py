"""ONNX's three text forms."""

from __future__ import annotations

import itertools
import re

import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from whynx.diagnostics.codes.files import DAMAGED_MODEL
from whynx.formats.identify import Foreign, Format, decode, refuse_foreign
from whynx.formats.source import Source

MAX_NESTING = 100

_TITLES = {"text": "ONNX's text syntax", "textproto": "protobuf's text form", "json": "JSON"}
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"?|#.*+')


def read_text(source: Source, form: Format) -> onnx.ModelProto:
    content = decode(source.read(0, source.size))
    if form == "json" and '"graph"' not in content:
        foreign = Foreign(
            "JSON with no graph in it", "give the path of the model, not of its settings or feeds"
        )
        raise refuse_foreign(source, foreign, f": it starts with {' '.join(content[:80].split())!r}")
    try:
        _check_nesting(content)
        if form == "text":
            return onnx.parser.parse_model(content)
        proto = onnx.ModelProto()
        (json_format if form == "json" else text_format).Parse(content, proto)
        return proto
    except (
        json_format.ParseError,
        text_format.ParseError,
        onnx.parser.ParseError,
        DecodeError,
        IndexError,  # this and the next two are how the C++ parser's number conversions arrive
        RuntimeError,
        ValueError,
    ) as error:
        reason = error.args[0] if error.args else ""
        reason = " ".join((decode(reason) if isinstance(reason, bytes) else str(error)).split())
        raise source.refuse(
            DAMAGED_MODEL, f"does not parse as a model in {_TITLES[form]}: {reason[:400]}"
        ) from None


def _check_nesting(content: str) -> None:
    """The parsers recurse, and one of them does so on the C stack."""
    brackets = re.findall(r"[({)}]", _STRING_OR_COMMENT.sub("", content))
    if (
        max(itertools.accumulate(1 if bracket in "({" else -1 for bracket in brackets), default=0)
        > MAX_NESTING
    ):
        raise ValueError(f"its brackets nest deeper than the limit of {MAX_NESTING}")
