"""A diagnostic as lines of text or as plain data. Whatever a model or a feed supplied stays text."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from whynx.diagnostics.record import Diagnostic

Role: TypeAlias = Literal["error", "warning", "headline", "label", "help"]
Paint: TypeAlias = Callable[[str, Role], str]

LABEL_WIDTH = 9
LINE_LIMIT = 600
TEXT_LIMIT = 3500  # of an exception's text; a log entry is no place for a whole report


def escaped(text: str) -> str:
    """`text` with line breaks, terminal escapes and invisible characters spelled as Python spells them."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def clipped(text: str, limit: int) -> str:
    """Without its middle, if too long: both ends of a name tell something."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def lines_of(diagnostic: Diagnostic, paint: Paint = lambda text, role: text) -> Iterator[str]:
    """One diagnostic, without its `others`."""

    def safe(text: str) -> str:
        return escaped(clipped(text, LINE_LIMIT))

    code = paint(f"[{diagnostic.code}]", diagnostic.severity)
    yield f"{code} {paint(safe(diagnostic.headline), 'headline')}"
    rows = [*diagnostic.notes, *(("help", text) for text in diagnostic.help)]
    width = max([LABEL_WIDTH, *(len(label) for label, _ in rows)])
    previous = None
    for label, text in rows:
        shown = "" if label == previous else safe(label)
        yield f"  {paint(shown.ljust(width), 'help' if label == 'help' else 'label')} {safe(text)}"
        previous = label


def as_text(diagnostic: Diagnostic) -> str:
    """In full while there is room, then by headline, then by count."""
    first, *rest = diagnostic.each()
    text = "\n".join(lines_of(first))
    for done, other in enumerate(rest):
        lines = list(lines_of(other))
        headlines_to_come = sum(len(later.headline) + 10 for later in rest[done + 1 : done + 20])
        if len(text) + sum(map(len, lines)) + headlines_to_come > TEXT_LIMIT:
            del lines[1:]
        if len(text) + len(lines[0]) > TEXT_LIMIT:
            return f"{text}\n… and {len(rest) - done} more, in this error's diagnostic.others"
        text = "\n".join([text, *lines])
    return text


def plain_data(value: Any) -> Any:
    """Records, arrays and paths as what JSON can hold. NaN and the infinities become strings."""
    if hasattr(value, "to_json"):
        return value.to_json()
    if dataclasses.is_dataclass(value):
        return {item.name: plain_data(getattr(value, item.name)) for item in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return plain_data(value._asdict())
    if hasattr(value, "tolist"):
        return plain_data(value.tolist())
    match value:
        case Mapping():
            return {str(key): plain_data(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return [plain_data(item) for item in value]
        case float():
            return value if math.isfinite(value) else str(value)
        case None | int() | str():
            return value
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
