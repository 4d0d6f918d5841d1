"""Normalisation, projections and attention, however an exporter spelled them."""

from __future__ import annotations

from typing import Literal

import numpy as np

from whynx.ops.base import Operator
from whynx.ops.normalization import standardize
from whynx.ops.numerics import softmax, widened
from whynx.ops.registry import PRIVATE, operator
from whynx.shapes import Array, Shape, Shaped


@operator("Normalize", domain=PRIVATE)
class Normalize(Operator):
    """LayerNorm over the axes from `axis` on, or RMSNorm. Scale and bias have the shape of those axes."""

    axis: int
    epsilon: float
    centred: bool

    def shape(self, x: Shaped, scale: Shaped | None = None, bias: Shaped | None = None) -> Shape:
        return x.shape

    def run(self, x: Array, scale: Array | None = None, bias: Array | None = None) -> Array:
        result = standardize(widened(x), tuple(range(self.axis, x.ndim)), self.epsilon, self.centred)[0]
        if scale is not None:
            result *= widened(scale).reshape(x.shape[self.axis :])
        if bias is not None:
            result += widened(bias).reshape(x.shape[self.axis :])
        return result.astype(x.dtype, copy=False)


@operator("Projections", domain=PRIVATE)
class Projections(Operator):
    """The products of x with several weight matrices, side by side."""

    def shape(self, x: Shaped, *weights: Shaped) -> Shape:
        return (*x.shape[:-1], sum(each.shape[1] for each in weights))

    def run(self, x: Array, *weights: Array) -> Array:
        return np.concatenate([x @ each for each in weights], -1)


@operator("Attention", domain=PRIVATE)
class Attention(Operator):
    """softmax(masks(scale * q @ kᵀ)) @ v, on [batch, head, row, column] tensors.

    k and v may have fewer heads, each for a run of q's, and a batch of 1. A mask broadcasts to the scores.
    It is added to them, or replaces them wherever it is not NaN. Weights that come out as NaN are `zeroed`:
    never, in a row whose scores are all -inf, or always. If `causal`, each query sees one key more than
    the one before, and they line up with the keys at the "start" or at the "end".
    """

    scale: float
    mask_kinds: tuple[Literal["add", "replace"], ...] = ()
    zeroed: Literal["none", "masked", "undefined"] = "none"
    causal: Literal["none", "start", "end"] = "none"

    def shape(self, q: Shaped, k: Shaped, v: Shaped, *masks: Shaped) -> Shape:
        return (*q.shape[:3], v.shape[3])

    def run(self, q: Array, k: Array, v: Array, *masks: Array) -> Array:
        k, v = (widened(x).repeat(q.shape[1] // max(x.shape[1], 1), axis=1) for x in (k, v))
        scores = widened(q) @ k.swapaxes(2, 3) * self.scale
        for mask, kind in zip(map(widened, masks), self.mask_kinds):
            scores = scores + mask if kind == "add" else np.where(np.isnan(mask), scores, mask)
        if self.causal != "none":
            past = k.shape[2] - q.shape[2] if self.causal == "end" else 0
            scores = np.where(np.tri(q.shape[2], k.shape[2], past, bool), scores, -np.inf)
        weights = softmax(scores, (3,)) if scores.size else scores
        if self.zeroed != "none":
            rows = np.isnan(weights).any(3) if self.zeroed == "undefined" else (scores == -np.inf).all(3)
            weights[rows] = 0
        return np.asarray(weights @ v, q.dtype)
