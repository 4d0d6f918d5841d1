"""W08: stated limits, and memory."""

from whynx.diagnostics.errors import InvalidGraph, RuntimeException
from whynx.diagnostics.record import Code

PAST_LIMIT = Code("W0801", "a model is past a stated limit", InvalidGraph)
TENSOR_TOO_LARGE = Code("W0802", "a tensor is too large for memory", RuntimeException)
