"""Transforms and windows."""

import itertools

import numpy as np

from tests.ops.sweeps.shared import plain, sweep
from tests.support.operators import node
from tests.support.oracles import run_reference


@sweep("DFT")
def dft(rng, op_type):
    for parts, inverse, onesided in [(1, 0, 0), (2, 0, 0), (2, 1, 0), (1, 0, 1), (2, 1, 1)]:
        for length in (None, np.int64(4), np.int64(9)):
            oracle = {"oracle": run_reference} if inverse and onesided else {}
            signal = plain(rng, (2, 6, 3, parts))
            yield node(signal, length, np.int64(1), inverse=inverse, onesided=onesided, atol=1e-4, **oracle)


@sweep("STFT")
def stft(rng, op_type):
    for shape, onesided in [((2, 30, 1), 1), ((2, 30, 1), 0), ((1, 30, 2), 0), ((2, 30), 1)]:
        yield node(plain(rng, shape), np.int64(4), plain(rng, (8,)), onesided=onesided, atol=1e-4)


@sweep("HannWindow HammingWindow BlackmanWindow")
def windows(rng, op_type):
    for size, periodic in itertools.product((1, 2, 9), (0, 1)):
        yield node(np.int64(size), periodic=periodic)


@sweep("MelWeightMatrix")
def mel(rng, op_type):
    for bands, length, high in [(8, 16, 4000), (80, 400, 8000)]:
        yield node(np.int64(bands), np.int64(length), np.int64(16000), np.float32(20), np.float32(high))
