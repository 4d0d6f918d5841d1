"""Random operands. Every test starts from the same seed, so none depends on which ran before it."""

import numpy as np

rng = np.random.default_rng(0)
_SEEDED = rng.bit_generator.state


def reseed():
    rng.bit_generator.state = _SEEDED


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape, np.float32).astype(dtype)
