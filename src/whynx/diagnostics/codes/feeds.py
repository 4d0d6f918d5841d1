"""W01: feeds that do not fit the model's inputs."""

from whynx.diagnostics.errors import InvalidArgument, MissingFeed
from whynx.diagnostics.record import Code

MISSING_FEED = Code("W0101", "an input has no feed", MissingFeed)
STRAY_FEED = Code("W0102", "a feed names no input", InvalidArgument)
FEED_TYPE = Code("W0103", "a feed has the wrong type", InvalidArgument)
FEED_SHAPE = Code("W0104", "a feed has the wrong shape", InvalidArgument)
RAGGED_FEED = Code("W0105", "a feed's rows differ in length", InvalidArgument)
UNKNOWN_OUTPUT = Code("W0106", "the model has no value of that name", InvalidArgument)
