"""The time of one run of each model, beside the peers."""

import sys
from dataclasses import asdict
from statistics import geometric_mean, median

from benchmarks.contest import ROUNDS, Entry, contest
from benchmarks.models import CASES, Role
from benchmarks.report import Table, duration, threads_text
from benchmarks.runtimes import INTERPRETER, OURS, REFERENCE
from benchmarks.sections import Settings


def measure(settings: Settings) -> list[Table]:
    return [_table(settings, threads) for threads in settings.threads]


def _table(settings: Settings, threads: int) -> Table:
    rivals = [name for name in settings.runtimes if name != REFERENCE]
    runtimes = [REFERENCE, *rivals]
    table = Table(
        f"Speed, {threads_text(threads)}", ["case", *runtimes, *(f"{name} speed-up" for name in rivals)]
    )
    table.notes.append(
        f"A speed-up is {REFERENCE}'s time over the runtime's: the median and range of {ROUNDS} rounds."
    )
    for case in settings.cases(*(name for name, case in CASES.items() if case.role is not Role.EXTRA)):
        entries = contest(case, runtimes, threads, settings.seconds)
        ratios = {name: _ratios(entries[REFERENCE], entries[name]) for name in rivals}
        times = [duration(median(entry.seconds)) if entry.seconds else "–" for entry in entries.values()]
        table.rows.append([case.name, *times, *map(_spread, ratios.values())])
        table.records.append(
            {
                "case": case.name,
                "threads": threads,
                "speedup": {name: median(rounds) for name, rounds in ratios.items() if rounds},
                "runtimes": {name: asdict(entry) for name, entry in entries.items()},
            }
        )
        for name, entry in entries.items():
            if entry.problem:
                ours = name in (OURS, INTERPRETER)
                # A peer's own words go to the JSON alone.
                problem = entry.problem if ours else entry.problem.partition(":")[0]
                table.notes.append(f"{case.name}: {name} {problem}")
                table.failed |= ours
        print(threads_text(threads), *table.rows[-1], sep="  ", file=sys.stderr)

    averaged = [record["speedup"] for record in table.records if CASES[record["case"]].role is Role.MEAN]
    if len(averaged) > 1:
        means = [_mean([row[name] for row in averaged if name in row]) for name in rivals]
        table.rows.append(["geometric mean", *[""] * len(runtimes), *means])
    return table


def _ratios(reference: Entry, rival: Entry) -> list[float]:
    return [theirs / ours for theirs, ours in zip(reference.seconds, rival.seconds)]


def _spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})" if ratios else "–"


def _mean(ratios: list[float]) -> str:
    return f"{geometric_mean(ratios):.2f}× ({len(ratios)} cases)" if ratios else "–"
