"""Groups rejected rows by what is wrong with them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from whynx.tools.batch.records import Cause

MOST_CAUSES = 100


def count_causes(rejects: Iterable[pa.Table]) -> list[Cause]:
    """The commonest first. Where all the rows of a cause blame one element, its text names that element."""
    causes: dict[tuple[str, str], Cause] = {}
    elements: dict[tuple[str, str], str | None] = {}
    for table in rejects:
        columns = (table.column(name).to_pylist() for name in ("row", "code", "cause", "element"))
        for row, code, text, element in zip(*columns):
            cause = causes.get((code, text)) or Cause(code, text, 0, row)
            causes[code, text] = replace(cause, rows=cause.rows + 1)
            if elements.setdefault((code, text), element) != element:
                elements[code, text] = None
    commonest = sorted(causes, key=lambda key: -causes[key].rows)[:MOST_CAUSES]
    return [replace(causes[key], text=_pointed(key[1], elements[key])) for key in commonest]


def _pointed(text: str, element: str | None) -> str:
    if element is None:
        return text
    name = element.rpartition("[")[0] or element
    return re.sub(rf"(?<!\S){re.escape(name)}(?=[ :])", lambda _: element, text, count=1)
