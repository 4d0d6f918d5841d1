"""Types and symbolic shapes of a whole graph, and the faults that show without running it."""

from whynx.analysis.inputs import analyse, describe_inputs
from whynx.analysis.reach import analysed_nodes, certain_scopes, defined_at

__all__ = ["analyse", "analysed_nodes", "certain_scopes", "defined_at", "describe_inputs"]
