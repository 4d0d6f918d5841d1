"""Lowers a graph to a plan and runs it."""

from whynx.engine.engine import Engine

__all__ = ["Engine"]
