"""Real models, and the driver that times whynx beside its peers on them. Run `python -m benchmarks`."""
