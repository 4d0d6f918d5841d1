"""How long a run takes to fail and say why."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from benchmarks.models import CASES, Feeds
from benchmarks.report import Table, duration
from benchmarks.runtimes import OURS, REFERENCE, RUNTIMES, Run
from benchmarks.sections import Settings

REPEATS = 5


def _last_id_too_large(name: str) -> Callable[[Feeds], Feeds]:
    def spoil(feeds: Feeds) -> Feeds:
        ids = feeds[name].copy()
        ids.flat[-1] = 10**6
        return {**feeds, name: ids}

    return spoil


def _too_long(feeds: Feeds) -> Feeds:
    return {name: np.resize(feed, (1, 600)) for name, feed in feeds.items()}


def _short_mask(feeds: Feeds) -> Feeds:
    return {**feeds, "attention_mask": feeds["attention_mask"][:, :100]}


# The case, its fault, and what the message must say for its time to count.
FAULTS: list[tuple[str, str, Callable[[Feeds], Feeds], str]] = [
    ("dlrm", "the last id is too large", _last_id_too_large("indices"), "indices[25, 127] is 1000000"),
    ("minilm-8x128", "the last id is too large", _last_id_too_large("input_ids"), "input_ids[7, 127]"),
    ("minilm-1x128", "600 tokens", _too_long, "takes at most 512"),
    ("minilm-1x128", "the mask is short", _short_mask, "attention_mask.shape[1], which is 100"),
]


def measure(settings: Settings) -> list[Table]:
    table = Table("Time from a bad feed to its error", ["case", "fault", REFERENCE, OURS])
    for name, fault, spoil, expected in FAULTS:
        case = CASES[name]
        feeds = spoil(case.feeds())
        runs = {runtime: RUNTIMES[runtime].load(case.path(), 1) for runtime in (REFERENCE, OURS)}
        for run in runs.values():
            run(case.feeds())  # so that no failure pays for compiling
        rounds = [{runtime: _fail(run, feeds) for runtime, run in runs.items()} for _ in range(REPEATS)]
        seconds = {runtime: statistics.median(each[runtime][0] for each in rounds) for runtime in runs}
        table.failed |= expected not in rounds[0][OURS][1]
        table.rows.append([name, fault, *map(duration, seconds.values())])
        table.records.append({"case": name, "fault": fault, "seconds": seconds})
    table.notes.append(
        f"One thread, median of {REPEATS}. onnxruntime only stops; whynx also replays and traces."
    )
    return [table]


def _fail(run: Run, feeds: Feeds) -> tuple[float, str]:
    start, message = time.perf_counter(), ""
    try:
        run(feeds)
    except Exception as error:
        message = str(error)
    return time.perf_counter() - start, message
