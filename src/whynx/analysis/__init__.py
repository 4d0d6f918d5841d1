"""Types and symbolic shapes of a whole graph."""
