"""Arguments in, rendered records out. Each module of `commands` is one command."""

from whynx.cli.main import main

__all__ = ["main"]
