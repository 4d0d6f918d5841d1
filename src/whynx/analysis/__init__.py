"""Types and symbolic shapes of a whole graph."""

from whynx.analysis.inputs import analyse, describe_inputs

__all__ = ["analyse", "describe_inputs"]
