"""Bytes to a graph or to feeds, and back."""
