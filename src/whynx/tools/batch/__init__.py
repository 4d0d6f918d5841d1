"""Runs a model over a data set. A row that has no answer is set aside, and a job that is stopped resumes."""

from whynx.tools.batch.job import run_batch
from whynx.tools.batch.records import Cause, Progress, Summary

__all__ = ["Cause", "Progress", "Summary", "run_batch"]
