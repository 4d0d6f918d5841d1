"""Seeded nodes on corner shapes and values. Each sweep yields the arguments of `check_node`."""

from tests.ops.sweeps import arithmetic, movement, signals, text  # noqa: F401  they register their sweeps
from tests.ops.sweeps.shared import SWEEPS

__all__ = ["SWEEPS"]
