"""A small vector language and its way to machine code."""
