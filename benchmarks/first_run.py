"""What it costs a new process to give its first answer."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.child import megabytes
from benchmarks.models.case import load_feeds
from benchmarks.runtimes import RUNTIMES


@dataclass(frozen=True)
class FirstRun:
    process_seconds: float  # from starting Python to the answer
    seconds: float  # the load and the run, imports aside
    peak_megabytes: float  # above what the imports and the feeds took


def first_run(runtime: str, model: Path, feeds: Path, threads: int) -> FirstRun:
    command = [sys.executable, "-m", __name__, runtime, str(model), str(feeds), str(threads)]
    start = time.time()
    child = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parents[1])
    end, seconds, peak = json.loads(child.stdout)
    return FirstRun(end - start, seconds, peak)


def _answer(runtime: str, model: str, feeds_path: str, threads: str) -> None:
    RUNTIMES[runtime].import_modules()
    feeds = load_feeds(Path(feeds_path))
    resident, start = megabytes("VmRSS"), time.perf_counter()
    run = RUNTIMES[runtime].load(Path(model), int(threads))
    run(feeds)
    print(json.dumps([time.time(), time.perf_counter() - start, megabytes("VmHWM") - resident]))


if __name__ == "__main__":
    _answer(*sys.argv[1:])
