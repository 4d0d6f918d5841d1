"""Runs any graph node by node."""
