"""The `whynx` program: finds the commands, and turns exceptions into messages and exit codes."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

import click

from whynx.cli import commands
from whynx.diagnostics.errors import EngineError, WhynxError

FAULT = 1
OUR_BUG = 3


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WhynxError as error:
            click.echo(str(error), err=True)
            ctx.exit(OUR_BUG if isinstance(error, EngineError) else FAULT)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="whynx")
def main() -> None:
    """An ONNX runtime that tells you why.

    Exit codes: 0 fine, 1 a fault in the model or inputs, 2 wrong usage, 3 a bug in whynx.
    """
