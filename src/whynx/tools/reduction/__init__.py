"""Shrinks a model and its feeds while the same fault remains."""

from whynx.tools.reduction.reduce import Reduction, reduce

__all__ = ["Reduction", "reduce"]
