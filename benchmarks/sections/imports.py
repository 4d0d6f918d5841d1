"""The time of `import whynx` and of `whynx --help`."""

import subprocess
import sys
from functools import partial

from benchmarks.child import median_seconds
from benchmarks.report import Table, duration
from benchmarks.sections import Settings

PROGRAMS = {
    "Python alone": "pass",
    "`import whynx`": "import whynx",
    "`whynx --help`": "import sys; from whynx.cli import main; sys.argv[1:] = ['--help']; main()",
    "`import onnxruntime`": "import onnxruntime",
}


def measure(settings: Settings) -> list[Table]:
    table = Table("Imports", ["new process", "time"])
    for name, program in PROGRAMS.items():
        start = partial(
            subprocess.run, [sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL
        )
        start()  # writes the bytecode
        seconds = median_seconds(start, settings.seconds / len(PROGRAMS))
        table.rows.append([name, duration(seconds)])
        table.records.append({"program": name, "seconds": seconds})
    return [table]
