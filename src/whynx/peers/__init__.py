"""Other runtimes behind one interface."""
