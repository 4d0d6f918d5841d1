"""Arguments in, rendered records out."""
