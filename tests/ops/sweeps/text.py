"""Operators on text and tokens."""

import itertools

import numpy as np

from tests.ops.sweeps.shared import sweep
from tests.support.operators import node

TEXTS = np.array(["", " ", "a b", " a  b c ", "a,,b,", "Straße É", "a-b", "12.5", "αβγ", "A]-"], object)


@sweep("StringSplit")
def string_split(rng, op_type):
    for options in [
        {},
        {"delimiter": ","},
        {"maxsplit": 1},
        {"delimiter": " ", "maxsplit": 2},
        {"maxsplit": 0},
    ]:
        yield node(TEXTS.reshape(2, -1), outputs=2, **options)
    yield node(TEXTS[:0], outputs=2)


@sweep("RegexFullMatch")
def regex(rng, op_type):
    for pattern in [
        *[
            r"\w+ \w+",
            r"(?i)STRAßE é",
            r"\pL+",
            r"[\PL]*",
            r"[[:digit:].]+",
            r"\Q12.5\E",
            r"a.b$\n?",
            r"(?s).*\z",
        ],
        *[
            r"[^\S\n]*",
            r"[]A-]{3}",
            r"\x{3b1}.*|\x61\040b",
            r"(?P<x>a(?i) B)|a]-",
            r".*\bb\b.*",
            r"\d{1,}\.\d??",
        ],
    ]:
        yield node(TEXTS, pattern=pattern)


@sweep("StringNormalizer")
def string_normalizer(rng, op_type):
    for action, sensitive in itertools.product(("LOWER", "UPPER", "NONE"), (0, 1)):
        options = {"case_change_action": action, "is_case_sensitive": sensitive, "locale": "C.UTF-8"}
        yield node(TEXTS[None], stopwords=["A B", " "], **options)


@sweep("TfIdfVectorizer")
def tfidf(rng, op_type):
    pool = {"pool_int64s": [1, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2], "ngram_counts": [0, 2, 8]}
    for shape, mode, skips in itertools.product([(0,), (1,), (30,), (3, 12)], ("TF", "IDF", "TFIDF"), (0, 2)):
        columns = rng.permutation(6).tolist()
        options = {"min_gram_length": int(rng.integers(1, 3)), "max_gram_length": 3, "max_skip_count": skips}
        weights = rng.random(6).tolist()
        yield node(
            rng.integers(4, size=shape), mode=mode, ngram_indexes=columns, weights=weights, **pool, **options
        )
