"""What each kernel call and numpy step of a run cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from whynx.engine.plan import Plan
from whynx.interpreter.provenance import Source
from whynx.shapes import Array, Dim, substitute


class Timing(NamedTuple):
    """In a loop, it sums all calls from the first one's start, and counts each at the last one's sizes."""

    nodes: tuple[str, ...]  # the user's, several where they fused
    operators: tuple[str, ...]
    kernel: str | None  # None for numpy
    reason: str | None  # why numpy
    start_ns: int  # by `time.monotonic_ns`
    duration_ns: int
    calls: int
    flops: int | None
    bytes: int | None


def read_stopwatches(plan: Plan, stopwatches: Array, registers: Sequence[int]) -> list[Timing]:
    def total(each: Dim | None, calls: int) -> int | None:
        return None if each is None else calls * int(substitute(each, lambda s: registers[plan.symbols[s]]))

    timings = []
    for work, (start, duration, calls) in zip(plan.work, stopwatches.tolist()):
        if calls:
            sources = tuple(dict.fromkeys(work.sources))
            nodes = tuple(map(_name, sources)) or (work.operator,)
            operators = tuple(source[-1].op_type for source in sources) or (work.operator,)
            figures = total(work.flops, calls), total(work.bytes, calls)
            timings.append(
                Timing(nodes, operators, work.kernel, work.reason, start, duration, calls, *figures)
            )
    return timings


def _name(source: Source) -> str:
    def own(node: ir.Node) -> str:
        return node.name or f"{node.op_type}({node.outputs[0].name})"

    return " > ".join(map(own, source))
