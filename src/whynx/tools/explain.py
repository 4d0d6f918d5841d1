"""The page of one of whynx's codes, and the meaning of other runtimes' messages."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Container, Iterator
from dataclasses import dataclass
from importlib.resources import files

from whynx.diagnostics import Note
from whynx.diagnostics.codes import all_codes

PASTE_LIMIT = 20_000  # characters looked at, at each end of a long log


@dataclass(frozen=True)
class Page:
    """`text` is Markdown."""

    code: str
    title: str
    text: str


@dataclass(frozen=True)
class Recognised:
    """Another runtime's message: what it means, its causes with the likeliest first, and what to run next."""

    meaning: str
    causes: list[str]
    commands: list[str]
    codes: list[str]

    def details(self) -> Iterator[Note]:
        yield from (Note("likely", cause) for cause in self.causes)
        yield from (Note("run next", command) for command in self.commands)
        if self.codes:
            yield Note("read", f"whynx explain {' '.join(self.codes)}")


def pages(ids: Container[str] | None = None) -> list[Page]:
    """Those of the codes named, or all."""
    folder = files("whynx.diagnostics") / "pages"
    codes = (code for code in all_codes() if ids is None or code.id in ids)
    return [Page(code.id, code.title, (folder / f"{code.id}.md").read_text("utf-8")) for code in codes]


def explain(text: str) -> list[Page] | list[Recognised]:
    """`text` is a code, a message of whynx that has codes, or another runtime's message."""
    text = text if len(text) <= 2 * PASTE_LIMIT else f"{text[:PASTE_LIMIT]}\n{text[-PASTE_LIMIT:]}"
    named = re.findall(r"\bW\d{4}\b", text.upper())
    if shortened := re.fullmatch(r"(?:W0?|0)(\d{3})", text.strip().upper()):
        named = [f"W0{shortened[1]}"]
    if found := pages(named):
        return found
    flat = " ".join(text.split())  # terminals and trackers wrap lines anywhere
    known = tomllib.loads((files("whynx.tools") / "messages.toml").read_text("utf-8"))["message"]
    matched = [entry for entry in known if re.search(entry["pattern"], flat, re.IGNORECASE)]
    specific = [entry for entry in matched if not entry.get("vague")] or matched[:1]
    return [
        Recognised(entry["meaning"], entry["causes"], entry["commands"], entry["codes"]) for entry in specific
    ]
