"""The speed tables as one SVG: a bar for each case, on a logarithmic axis that starts from onnxruntime."""

import math
from collections.abc import Sequence
from fractions import Fraction
from html import escape

from benchmarks.report import Table
from benchmarks.runtimes import OURS, REFERENCE

_LABELS, _PANEL, _GAP, _TOP, _ROW = 160, 300, 50, 70, 22
_BLUE, _ORANGE = "#2563eb", "#d97706"


def plot(tables: Sequence[Table], caption: str) -> str:
    cases = [record["case"] for record in tables[0].records]
    ratios = [ratio for table in tables for record in table.records for ratio in record["speedup"].values()]
    low, high = math.floor(math.log2(min([0.5, *ratios]))), math.ceil(math.log2(max([2, *ratios])))
    bottom = _TOP + _ROW * len(cases)
    parts = [
        _text(10, 20, f"{REFERENCE}'s time over each runtime's: right of 1× is faster", "start"),
        _text(10, bottom + 42, f"■ {OURS}", "start", _BLUE),
        _text(80, bottom + 42, "◆ openvino", "start", _ORANGE),
        _text(_LABELS + 10, bottom + 42, caption, "start"),
        *(_text(_LABELS - 10, _TOP + _ROW * row + 15, case, "end") for row, case in enumerate(cases)),
    ]
    for index, table in enumerate(tables):
        parts += _panel(table, _LABELS + index * (_PANEL + _GAP), bottom, low, high)
    width = _LABELS + max(len(tables), 2) * (_PANEL + _GAP)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 56}" width="{width}"'
            ' font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _panel(table: Table, left: int, bottom: int, low: int, high: int) -> list[str]:
    def x(ratio: float) -> float:
        return round(left + _PANEL * (math.log2(ratio) - low) / (high - low), 1)

    parts = [_text(left + _PANEL / 2, _TOP - 14, table.title, "middle")]
    for tick in (2.0**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{x(tick)} {_TOP}V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        parts.append(_text(x(tick), bottom + 15, f"{Fraction(tick)}×", "middle"))
    for row, record in enumerate(table.records):
        y, speedup = _TOP + _ROW * row + _ROW // 2, record["speedup"]
        if OURS in speedup:
            parts.append(f'<path d="M{x(1)} {y}H{x(speedup[OURS])}" stroke="{_BLUE}" stroke-width="13"/>')
            label = x(max(1, *speedup.values())) + 8
            parts.append(_text(label, y + 4, f"{speedup[OURS]:.2f}×", "start", _BLUE))
        if "openvino" in speedup:
            parts.append(f'<path d="M{x(speedup["openvino"])} {y - 5}l5 5-5 5-5-5z" fill="{_ORANGE}"/>')
    return parts


def _text(x: float, y: float, words: str, anchor: str, color: str = "#222") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{color}">{escape(words)}</text>'
