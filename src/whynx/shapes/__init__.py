"""Element types, dimension expressions and guards."""
