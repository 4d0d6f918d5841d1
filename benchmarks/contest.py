"""Runtimes take turns on one case, so that a change in the machine's speed meets them all alike."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from textwrap import shorten
from typing import Any

from benchmarks.agreement import distance
from benchmarks.child import in_new_process, median_seconds, new_process, wait_until_idle
from benchmarks.models import Case
from benchmarks.models.case import load_feeds
from benchmarks.runtimes import INTERPRETER, OURS, REFERENCE, RUNTIMES, UNSATURATED

ROUNDS = 11
_PEER_ALLOWANCE = 2  # times the case's tolerance, so that a near miss does not spare whynx a rival


@dataclass
class Entry:
    """One runtime's result. It has times only if its outputs agree with the reference's."""

    seconds: list[float] = field(default_factory=list)  # the median run of each round
    distance: float | None = None
    problem: str | None = None

    def speed_ups(self, other: "Entry") -> list[float]:
        """The other's time over this one's, in each round."""
        return [theirs / ours for theirs, ours in zip(other.seconds, self.seconds)]


def fastest(entries: Iterable[Entry]) -> Entry:
    return min(entries, key=lambda entry: median(entry.seconds or [math.inf]))


def contest(case: Case, runtimes: Sequence[str], threads: int, seconds: float) -> dict[str, Entry]:
    """Share `seconds` among the runtimes, of which one must be the reference."""
    model, feeds = case.path(), case.feeds_path()
    entries = {name: Entry() for name in runtimes}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(new_process()) for name in runtimes}
        answers = {name: processes[name].submit(_load, name, model, feeds, threads) for name in runtimes}
        expected = answers[REFERENCE].result()
        # Peers that saturate are still timed, as their users would run them. whynx owes the exact sums.
        exact = in_new_process(_load, UNSATURATED, model, feeds, threads) if case.saturates else expected
        for name, entry in entries.items():
            if name in (OURS, INTERPRETER):
                _judge(entry, answers[name], exact, case.tolerance)
            else:
                _judge(entry, answers[name], expected, _PEER_ALLOWANCE * case.tolerance)

        order = [name for name in runtimes if not entries[name].problem]
        for _ in range(ROUNDS):
            for name in order:
                turn = processes[name].submit(_take_turn, seconds / ROUNDS / len(order))
                entries[name].seconds.append(turn.result())
            order = order[1:] + order[:1]
    return entries


def _judge(entry: Entry, answer: Future[Sequence[Any]], expected: Sequence[Any], tolerance: float) -> None:
    if error := answer.exception():
        entry.problem = f"cannot run it: {shorten(str(error), 200)}"
        return
    entry.distance = distance(answer.result(), expected)
    if entry.distance > tolerance:
        entry.problem = f"differs from {REFERENCE} by {entry.distance:.2g}, where {tolerance:g} is allowed"


# What follows runs in the child, which holds one loaded model between its turns.
_run: Callable[[], Sequence[Any]]


def _load(runtime: str, model: Path, feeds: Path, threads: int) -> Sequence[Any]:
    global _run
    try:
        _run = partial(RUNTIMES[runtime](model, threads), load_feeds(feeds))
        _run()
        outputs = _run()  # the first run may take another path than those that are timed
    except Exception as error:  # a runtime's own exception may not survive pickling
        raise RuntimeError(f"{type(error).__name__}: {error}") from error
    wait_until_idle()
    return outputs


def _take_turn(seconds: float) -> float:
    result = median_seconds(_run, seconds)
    wait_until_idle()
    return result
