"""Rules: a function for a root operator that gives other values for its results, or None to pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum, auto

import onnx_ir as ir

from whynx.rewrites.fold import Folded, fold_added
from whynx.rewrites.typed import TypedGraph, qualified_name
from whynx.shapes import Undecidable

Rule = Callable[[TypedGraph, ir.Node], ir.Value | Sequence[ir.Value | None] | None]


class Stage(IntEnum):
    """Each stage passes over the graph once, in order. It also visits the nodes that its rules add."""

    AS_WRITTEN = auto()  # before operators are split, and before folding would expand quantised weights
    CANONICAL = auto()  # one spelling for one meaning
    PATTERNS = auto()  # attention, norms, activations
    WEIGHTS = auto()  # products with constant operands
    MERGE = auto()  # siblings and neighbours that share one kernel


_rules: dict[Stage, dict[str, list[Rule]]] = {stage: {} for stage in Stage}


def rule(stage: Stage, *op_types: str) -> Callable[[Rule], Rule]:
    """A rule must keep every fault: what it removes on shapes is guarded, on values its own to check."""

    def register(function: Rule) -> Rule:
        for op_type in op_types:
            _rules[stage].setdefault(op_type, []).append(function)
        return function

    return register


def apply_rules(root: TypedGraph, stage: Stage, folded: Folded) -> None:
    rules = _rules[stage]
    for graph, first in root.nodes() if rules else ():
        pending = [first]
        while pending:
            node = pending.pop()
            candidates = rules.get(qualified_name(node))
            if candidates and node.graph is not None and node not in graph.pinned:
                added = _rewrite(graph, node, candidates)
                for new in added:
                    if new.graph is not None:
                        fold_added(graph, new, folded)
                pending += reversed(added)


def _rewrite(graph: TypedGraph, node: ir.Node, rules: Sequence[Rule]) -> list[ir.Node]:
    """Apply the first rule that fits, and give the nodes that it added."""
    graph.anchor, graph.added = node, []
    for function in rules:
        try:
            values = function(graph, node)
        except Undecidable:
            values = None
        if values is not None:
            graph.replace(node, [values] if isinstance(values, ir.Value) else values)
            return graph.added
        graph.discard_added()
    return []
