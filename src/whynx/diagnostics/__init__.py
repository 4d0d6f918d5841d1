"""Faults, repairs and diagnostics as plain data; stable codes, exception classes, rendering."""

from whynx.diagnostics.errors import EngineWarning, WhynxError, WhynxWarning
from whynx.diagnostics.record import Code, Diagnostic, Dimension, Element, Location, Note, Repair
from whynx.diagnostics.render import escaped, plain_data

__all__ = [
    "Code",
    "Diagnostic",
    "Dimension",
    "Element",
    "EngineWarning",
    "Location",
    "Note",
    "Repair",
    "WhynxError",
    "WhynxWarning",
    "escaped",
    "plain_data",
]
