"""The benchmark's command line."""

import json
from dataclasses import asdict
from fnmatch import filter as matching
from importlib.util import find_spec
from pathlib import Path

import click

from benchmarks.models import CASES
from benchmarks.plot import plot
from benchmarks.report import Table, machine
from benchmarks.runtimes import OURS, REFERENCE, RUNTIMES
from benchmarks.sections import Settings, section, section_names


@click.command(epilog=f"Sections: {', '.join(section_names())}.\n\nCases: {', '.join(CASES)}.")
@click.argument("names", nargs=-1)
@click.option("--threads", "-t", type=click.IntRange(1), multiple=True, default=(1, 2), show_default=True)
@click.option(
    "--runtime",
    "-r",
    "runtimes",
    type=click.Choice(list(RUNTIMES)),
    multiple=True,
    help=f"What to time beside {REFERENCE}.  [default: {OURS}, and openvino if installed]",
)
@click.option(
    "--seconds",
    "-s",
    type=click.FloatRange(0),
    default=3.0,
    show_default=True,
    help="Time for one row at one thread count, shared among the runtimes.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for benchmark.json, benchmark.md and benchmark.svg.",
)
def main(
    names: tuple[str, ...],
    threads: tuple[int, ...],
    runtimes: tuple[str, ...],
    seconds: float,
    output: Path | None,
) -> None:
    """Measure whynx beside its peers.

    NAMES are sections, cases, or patterns such as 'minilm-*'. Cases alone select the speed section; no
    names select every section. --threads and --runtime may be repeated.
    """
    sections = [name for name in names if name in section_names()] or (
        ["speed"] if names else section_names()
    )
    cases = _cases([name for name in names if name not in sections])
    runtimes = runtimes or ((OURS, "openvino") if find_spec("openvino") else (OURS,))
    settings = Settings(cases, tuple(dict.fromkeys(runtimes)), threads, seconds)
    if output:
        output.mkdir(parents=True, exist_ok=True)

    host = machine()
    heading = "; ".join(f"{name} {fact}" for name, fact in host.items())
    click.echo(heading)
    results: dict[str, list[Table]] = {}
    for name in sections:
        results[name] = section(name).measure(settings)
        for table in results[name]:
            click.echo(f"\n{table.markdown()}")
        if output:  # after each section, so that a later one's failure loses nothing
            _save(output, host, heading, results)
    if any(table.failed for tables in results.values() for table in tables):
        raise SystemExit(1)


def _cases(patterns: list[str]) -> tuple[str, ...]:
    for pattern in patterns:
        if not matching(CASES, pattern):
            raise click.UsageError(f"no section or case is named {pattern!r}; --help lists them")
    return tuple(dict.fromkeys(name for pattern in patterns for name in matching(CASES, pattern)))


def _save(folder: Path, host: dict[str, str], heading: str, results: dict[str, list[Table]]) -> None:
    sections = {name: [asdict(table) for table in tables] for name, tables in results.items()}
    (folder / "benchmark.json").write_text(
        json.dumps({"version": 1, "machine": host, "sections": sections}, indent=1)
    )
    pages = [heading, *(table.markdown() for tables in results.values() for table in tables)]
    (folder / "benchmark.md").write_text("\n\n".join(pages) + "\n", encoding="utf-8")
    if "speed" in results:
        (folder / "benchmark.svg").write_text(plot(results["speed"], host["CPU"]), encoding="utf-8")


if __name__ == "__main__":
    main()
