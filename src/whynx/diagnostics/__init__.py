"""Faults, repairs and diagnostics as plain data; stable codes, exception classes, rendering."""

from whynx.diagnostics.errors import WhynxError, WhynxWarning
from whynx.diagnostics.record import Code, Diagnostic, Note, Repair

__all__ = ["Code", "Diagnostic", "Note", "Repair", "WhynxError", "WhynxWarning"]
