"""The arguments by which a command gets its feeds."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from whynx.diagnostics import WhynxError, escaped
from whynx.diagnostics.codes.sessions import BAD_ARGUMENT

if TYPE_CHECKING:
    import onnx_ir as ir

    from whynx.tools.inputs import Feeds

Command = TypeVar("Command", bound=Callable[..., Any])


def feed_arguments(command: Command) -> Command:
    """Adds the parameters `inputs`, `dims` and `seed`, as `gather_feeds` takes them."""
    for add in (
        click.option(
            "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seed of made-up inputs."
        ),
        click.option(
            "--dim",
            "dims",
            multiple=True,
            metavar="NAME=N",
            callback=parse_sizes,
            help="Size of a free dimension in made-up inputs. The default is 1.",
        ),
        click.argument("inputs", nargs=-1),
    ):
        command = add(command)
    return command


def parse_sizes(context: click.Context, parameter: click.Parameter, items: tuple[str, ...]) -> dict[str, int]:
    sizes = {}
    for item in items:
        name, _, size = (part.strip() for part in item.rpartition("="))
        if not (name and size.isdecimal()):
            raise click.BadParameter(f"{item!r} is not of the form batch=8")
        sizes[name] = int(size)
    return sizes


def feeds_for(model: ir.Model, inputs: tuple[str, ...], dims: dict[str, int], seed: int) -> dict[str, Any]:
    """The feeds that a command's arguments ask for."""
    from whynx.tools.inputs import gather_feeds

    try:
        feeds = gather_feeds(model, inputs, dims, seed)
    except WhynxError as error:
        if error.diagnostic.code != BAD_ARGUMENT:
            raise
        raise click.UsageError(
            escaped("; ".join([error.diagnostic.headline, *error.diagnostic.help]))
        ) from None
    announce(feeds)
    return feeds.values


def announce(feeds: Feeds) -> None:
    """Say so if the feeds are made up."""
    if feeds.seed is not None:
        sizes = ", ".join(f"{escaped(name)}={size}" for name, size in feeds.sizes.items())
        detail = f", with {sizes} (change with --dim NAME=N)" if sizes else ""
        click.echo(f"no inputs given: made them up from seed {feeds.seed}{detail}", err=True)
