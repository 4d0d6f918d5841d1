"""Lowers a graph to a plan and runs it."""

from whynx._startup import import_modules
from whynx.engine.engine import Engine
from whynx.engine.runtime import owned
from whynx.engine.timings import Timing

__all__ = ["Engine", "Timing", "owned"]

import_modules("whynx.engine.lowering")
