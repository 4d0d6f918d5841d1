"""Graph to graph."""

from __future__ import annotations

from whynx._startup import import_modules
from whynx.rewrites.chains import IsElementwise, gather_chains
from whynx.rewrites.duplicates import merge_duplicates
from whynx.rewrites.flat import analysed_copy, is_flat
from whynx.rewrites.fold import Folded, fold
from whynx.rewrites.inline import working_copy
from whynx.rewrites.rules import Stage, apply_rules
from whynx.rewrites.typed import TypedGraph

__all__ = ["Folded", "TypedGraph", "analysed_copy", "is_flat", "optimise", "working_copy"]

import_modules(__name__, skip=["repairs"])  # only `whynx fix` needs those


def optimise(graph: TypedGraph, folded: Folded, is_elementwise: IsElementwise) -> None:
    """Rewrite a working graph in place. The result means the same wherever its guards hold."""
    unfolded, *stages = Stage
    apply_rules(graph, unfolded, folded)
    fold(graph, folded, is_elementwise)
    merge_duplicates(graph)
    for stage in stages:
        apply_rules(graph, stage, folded)
    gather_chains(graph, is_elementwise)
