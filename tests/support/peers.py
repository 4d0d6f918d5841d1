"""Peers for tests, and models with a place for a planted fault."""

import atexit
import os
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from tests.support.graphs import parse
from whynx.diagnostics import WhynxError
from whynx.formats import load_model
from whynx.peers import Peer, find_peer
from whynx.tools.comparison import compare

PLANTED = Path(__file__).with_name("planted_peer.py")
REQUIRED_IN_CI = ("onnxruntime", "reference", "node", "web")


def planted(fault, **settings):
    return Peer(find_peer(f"{PLANTED}:fault={fault}"), **settings)


@contextmanager
def real_peer(name):
    """Skips the test where the peer is absent, unless CI is meant to have it."""
    with Peer(find_peer(name)) as peer:
        try:
            peer.start()
        except WhynxError as error:
            if os.environ.get("CI") == "true" and name.split("@")[0].split(":")[0] in REQUIRED_IN_CI:
                raise
            pytest.skip(str(error))
        yield peer


@cache
def shared(fault):
    """One process for all the tests of a fault."""
    atexit.register((peer := planted(fault)).__exit__)
    return peer


def compared(model, feeds, peer):
    return compare(load_model(model), feeds, shared(peer) if isinstance(peer, str) else peer)


def names(comparison):
    return [node.place.name for node in comparison.nodes]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def buried(lines, functions="", depth=6, **weights):
    """`lines` turn `a` into `b`, both float32[4, 6], in the middle of a longer chain."""

    def chain(first, last):
        values = [first, *(f"{last}{i}" for i in range(depth - 1)), last]
        kinds = ("Sin", "Neg", "Softsign")
        return "\n".join(f"{y} = {kinds[i % 3]}({x})" for i, (x, y) in enumerate(pairwise(values)))

    body = f"{chain('x', 'a')}\n{lines}\n{chain('b', 'y')}"
    model = parse(f"g (float[4, 6] x) => (float[4, 6] y) {{ {body} }} {functions}", opset=18, **weights)
    return model, {"x": normal(4, 6)}


LOOP = """
    [loop] b = Loop(trips, "", a) <body = step (int64 i, bool go, float[4, 6] s) => (bool on, float[4, 6] t) {
        on = Identity(go)
        u = Cos(s)
        [inner] v = Sub(u, a)
        t = Tanh(v)
    }>
"""
FUSED = "[mul] m = Mul(a, w) [add] b = Add(m, w)"
LAYOUT = "[turn] t = Transpose(a) [soft] s = Softmax(t) b = Transpose(s)"
WEIGHTS = {"w": normal(4, 6, seed=1), "trips": 3}
