"""whynx inspect"""

from __future__ import annotations

import click

from whynx.cli.feeds import parse_sizes
from whynx.cli.output import json_option, print_heading, print_json, print_rows
from whynx.diagnostics.render import clipped


@click.command("inspect")
@click.argument("model")
@click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=N",
    callback=parse_sizes,
    help="Size of a free dimension, for counting FLOPs. The default is 1.",
)
@json_option
def command(model: str, dims: dict[str, int], as_json: bool) -> None:
    """Show a model's inputs, outputs, operators and size."""
    from whynx.explain.words import in_bytes
    from whynx.formats import load_model
    from whynx.tools.inspect import inspect

    summary = inspect(load_model(model), dims)
    if as_json:
        print_json(summary)
        return
    sizes = ", ".join(f"{name}={size}" for name, size in summary.sizes.items())
    flops = f"{'' if summary.all_flops else 'at least '}{summary.flops:,}{f', with {sizes}' if sizes else ''}"
    unsized = f" with {sizes} (change with --dim NAME=N)" if sizes else " without a run"
    general = [
        ("format", f"{summary.format}, IR version {summary.ir_version}"),
        ("producer", summary.producer or "not given"),
        ("opsets", ", ".join(f"{domain} {version}" for domain, version in summary.opsets.items())),
        ("nodes", f"{sum(summary.operators.values()):,}"),
        ("parameters", f"{summary.parameters:,} ({in_bytes(summary.parameter_bytes)})"),
        ("FLOPs", flops if summary.flops or summary.all_flops else f"not known{unsized}"),
    ]
    defaults = sum(port.has_default for port in summary.inputs)
    inputs = [(port.name, port.type) for port in summary.inputs if not port.has_default]
    sections: dict[str, list[tuple[object, ...]]] = {
        "model": [*general, *([("overridable", f"{defaults:,} of the weights")] if defaults else ())],
        "inputs": [*inputs],
        "outputs": [(port.name, port.type) for port in summary.outputs],
        "operators": [(count, name) for name, count in summary.operators.items()],
        "functions": [(name,) for name in summary.functions],
        "metadata": [(key, clipped(value, 80)) for key, value in summary.metadata.items()],
    }
    for heading, rows in sections.items():
        if rows:
            print_heading(heading)
            print_rows(rows)
