"""Text and JSON as people save them. Whatever does not read is a ValueError that says where."""

from __future__ import annotations

import json
import re
from typing import Any

# Strings are matched first, so that what looks like a comment inside one stays.
_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\r\n]*+|/\*(?s:.*?)(?:\*/|\Z)')
_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*+[\]}])')


def decode(data: bytes, errors: str = "strict") -> str:
    """Text in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None


def read_json(content: str) -> Any:
    """JSON, with comments and trailing commas allowed."""
    for extra in (_COMMENT, _LAST_COMMA):  # blanked, so that errors keep their line and column
        content = extra.sub(lambda match: match[1] or re.sub(".", " ", match[0]), content)
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        found = (
            repr(content[error.pos : error.pos + 20]) if error.pos < len(content) else "the end of the file"
        )
        raise ValueError(
            f"it stops being JSON at line {error.lineno}, column {error.colno}, at {found}"
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"it gives '{key}' twice")
        result[key] = value
    return result
