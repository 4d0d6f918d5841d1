"""Lowers a graph to a plan and runs it."""
