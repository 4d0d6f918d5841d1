"""The operators that rewrites make. They have a meaning like any other, so the interpreter tests each rewrite."""
