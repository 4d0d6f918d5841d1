"""Numerical kernels, written in the vector language."""
