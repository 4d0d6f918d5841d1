"""Finds the first place where a peer goes wrong.

A `Case` is a model with feeds, and can be cut. An `Examiner` makes a `Trial` of it, whose values a `Judge`
holds against the spec. A `Search` chooses the cuts.
"""

from whynx.tools.comparison.compare import compare
from whynx.tools.comparison.page import render_page
from whynx.tools.comparison.records import Comparison

__all__ = ["Comparison", "compare", "render_page"]
