"""The time and memory that a first answer takes, with an empty code cache and a warm one."""

from dataclasses import asdict
from statistics import median

from benchmarks.child import empty_code_cache
from benchmarks.first_run import FirstRun, first_run
from benchmarks.models import CASES, Case, Role
from benchmarks.report import Table, duration
from benchmarks.runtimes import OURS, REFERENCE
from benchmarks.sections import Settings

REPEATS = 3
COLD, WARM = f"{OURS}, empty cache", f"{OURS}, warm cache"


def measure(settings: Settings) -> list[Table]:
    columns = ["case", REFERENCE, WARM, COLD]
    figures = [
        (Table("Load and first run, imports aside", columns), "seconds", duration),
        (Table("A new process, to its first answer", columns), "process_seconds", duration),
        (Table("Peak memory above imports", columns), "peak_megabytes", "{:.0f} MB".format),
    ]
    one_for_each_model = {case.model: name for name, case in CASES.items() if case.role is not Role.EXTRA}
    for case in settings.cases(*one_for_each_model.values()):
        trials = _trials(case, max(settings.threads))
        for table, figure, show in figures:
            values = {name: [asdict(trial)[figure] for trial in trials[name]] for name in columns[1:]}
            table.rows.append([case.name, *(show(median(each)) for each in values.values())])
            table.records.append({"case": case.name, figure: values})
    return [table for table, _, _ in figures]


def _trials(case: Case, threads: int) -> dict[str, list[FirstRun]]:
    work = (case.path(), case.feeds_path(), threads)
    trials: dict[str, list[FirstRun]] = {REFERENCE: [], WARM: []}
    with empty_code_cache():
        first_run(REFERENCE, *work)  # brings the file into the page cache
        trials[COLD] = [first_run(OURS, *work)]
        for _ in range(REPEATS):
            trials[REFERENCE].append(first_run(REFERENCE, *work))
            trials[WARM].append(first_run(OURS, *work))
    return trials
