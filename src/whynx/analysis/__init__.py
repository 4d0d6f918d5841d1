"""Types and symbolic shapes of a whole graph, and the faults that show without running it."""

from whynx.analysis.inputs import analyse, describe_inputs
from whynx.analysis.reach import certain_scopes

__all__ = ["analyse", "certain_scopes", "describe_inputs"]
