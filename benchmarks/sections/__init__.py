"""One module for each kind of measurement.

The driver finds every module here by its name. Each has
`measure(settings) -> list[Table]`.
"""

import pkgutil
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, cast

from benchmarks.models import CASES, Case
from benchmarks.report import Table


@dataclass(frozen=True)
class Settings:
    named_cases: tuple[str, ...]
    runtimes: tuple[str, ...]
    threads: tuple[int, ...]
    seconds: float  # for one row at one thread count

    def cases(self, *default: str) -> list[Case]:
        """The cases named on the command line, or else the section's own."""
        return [CASES[name] for name in self.named_cases or default]


class Section(Protocol):
    def measure(self, settings: Settings) -> list[Table]: ...


def section_names() -> list[str]:
    return sorted(
        (module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: name != "speed"
    )


def section(name: str) -> Section:
    return cast(Section, import_module(f"{__name__}.{name}"))
