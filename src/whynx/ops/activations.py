"""Activation functions. Each is written so that NaN stays NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from whynx.diagnostics.faults import Axis
from whynx.ops.base import Operator
from whynx.ops.elementwise import RealFunction, Unary, define
from whynx.ops.numerics import gelu, gelu_by_tanh, sigmoid, softplus
from whynx.ops.origins import elementwise
from whynx.ops.registry import operator
from whynx.ops.require import broadcast, require_choice, require_equal
from whynx.shapes import Array, Shape, Shaped, maximum

define("Relu", Unary, run=lambda x: np.maximum(x, x.dtype.type(0)), on_dims=lambda x: maximum(x, 0))
define("Sigmoid", RealFunction, formula=sigmoid)
define("Softplus", RealFunction, formula=softplus)
define("Softsign", RealFunction, formula=lambda x: x / (1 + np.abs(x)))
define("Mish", RealFunction, formula=lambda x: x * np.tanh(softplus(x)))
define("HardSwish", RealFunction, formula=lambda x: x * np.clip(x / 6 + 0.5, 0, 1))


@operator("LeakyRelu")
class LeakyRelu(RealFunction):
    alpha: float

    def formula(self, x: Array) -> Any:
        return np.where(x < 0, self.alpha * x, x)


@operator("ThresholdedRelu")
class ThresholdedRelu(RealFunction):
    alpha: float

    def formula(self, x: Array) -> Any:
        return np.where(x > self.alpha, x, 0)  # the one exception: the spec gives 0 for all else


@operator("Elu")
class Elu(RealFunction):
    alpha: float

    def formula(self, x: Array) -> Any:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


@operator("Selu")
class Selu(RealFunction):
    alpha: float
    gamma: float

    def formula(self, x: Array) -> Any:
        return self.gamma * np.where(x > 0, x, self.alpha * np.expm1(x))


@operator("Celu")
class Celu(RealFunction):
    alpha: float

    def formula(self, x: Array) -> Any:
        return np.maximum(x, 0) + np.minimum(self.alpha * np.expm1(x / self.alpha), 0)


@operator("HardSigmoid")
class HardSigmoid(RealFunction):
    alpha: float
    beta: float

    def formula(self, x: Array) -> Any:
        return np.clip(self.alpha * x + self.beta, 0, 1)


@operator("Swish")
class Swish(RealFunction):
    alpha: float

    def formula(self, x: Array) -> Any:
        return x * sigmoid(self.alpha * x)


@operator("Gelu")
class Gelu(RealFunction):
    approximate: str

    def prepare(self) -> None:
        require_choice("approximate", self.approximate, ("none", "tanh"))

    def formula(self, x: Array) -> Any:
        return gelu_by_tanh(x) if self.approximate == "tanh" else gelu(x)


@operator("Shrink")
class Shrink(RealFunction):
    bias: float
    lambd: float

    def formula(self, x: Array) -> Any:
        return np.where(x < -self.lambd, x + self.bias, np.where(x > self.lambd, x - self.bias, 0))


@operator("PRelu")
class PRelu(Operator):
    origin = elementwise

    def _per_channel(self, x: Shaped, slope: Shaped) -> bool:
        """Before opset 7, a vector holds a slope for each channel."""
        return self.version < 7 and slope.ndim == 1 and x.ndim > 1 and slope.shape != (1,)

    def shape(self, x: Shaped, slope: Shaped) -> Shape:
        if not self._per_channel(x, slope):
            return broadcast(x, slope)
        require_equal(Axis(slope, 0), Axis(x, 1))
        return x.shape

    def run(self, x: Array, slope: Array) -> Array:
        if self._per_channel(x, slope):
            slope = slope.reshape(slope.shape + (1,) * (x.ndim - 2))
        return np.where(x < 0, x * slope, x)
