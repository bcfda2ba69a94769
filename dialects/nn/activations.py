"""Functions of one element."""

from __future__ import annotations

import math
import operator
from abc import ABC
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from opc.dialects.attributes import Flag, Number
from opc.dialects.base import Backward, Gradients, Sizes
from opc.dialects.builder import Value
from opc.dialects.nn.base import Numbers, UnaryOp
from opc.runtime.types.dtypes import BOOL

Multiply = Callable[[Value, Value], Value]


@dataclass(frozen=True)
class Activation:
    """A function that is an operator by itself, and also the gate of one in `gated.py`."""

    build: Callable[[Value], Value]
    slope: Callable[[Value], Value]
    """The derivative; or, if that is only ever 0 or 1, bools that hold where it is 0."""
    numpy: Callable[[Numbers], Any]
    numpy_slope: Callable[[Numbers], Any]

    def chain(self, grad: Value, x: Value, times: Multiply = operator.mul) -> Value:
        """The gradient of `x`, from that of the result."""
        slope = self.slope(x)
        return grad.unless(slope, 0) if slope.dtype is BOOL else times(grad, slope)


def _numpy_sigmoid(x: Numbers) -> Any:
    return 1 / (1 + np.exp(-x))


@irdl_op_definition
class SigmoidOp(UnaryOp):
    name = "nn.sigmoid"

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        return np.asarray(_numpy_sigmoid(*operands))

    def decompose(self, *operands: Value) -> Value:
        return 1 / (1 + (-operands[0]).apply("exp"))

    def gradients(self, at: Backward) -> Gradients:
        return [at.grad.times(at.result * (1 - at.result))]


def _self_gated(inner: Callable[[Any], Any], x_slope: Callable[[Any], Any]) -> Activation:
    """`x * sigmoid(inner(x))`, where `x_slope` is `x` times the derivative of `inner`."""

    def slope(x: Any, s: Any) -> Any:
        return s * (1 + x_slope(x) * (1 - s))

    return Activation(
        lambda x: x * SigmoidOp.of(inner(x)),
        lambda x: slope(x, SigmoidOp.of(inner(x))),
        lambda x: x * _numpy_sigmoid(inner(x)),
        lambda x: slope(x, _numpy_sigmoid(inner(x))),
    )


def _cdf(x: Value) -> Value:
    return 0.5 * (1 + (x * math.sqrt(0.5)).apply("erf"))


def _numpy_cdf(x: Numbers) -> Any:
    return 0.5 * np.vectorize(math.erfc, otypes=[x.dtype])(-x * math.sqrt(0.5))


_PEAK = 1 / math.sqrt(2 * math.pi)
_SCALE, _CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715

SIGMOID = Activation(
    SigmoidOp.of,
    lambda x: (s := SigmoidOp.of(x)) * (1 - s),
    _numpy_sigmoid,
    lambda x: _numpy_sigmoid(x) * (1 - _numpy_sigmoid(x)),
)
RELU = Activation(
    lambda x: x.unless(x.apply("less_equal", 0), 0),
    lambda x: x.apply("less_equal", 0),
    lambda x: np.where(x <= 0, 0, x),
    lambda x: ~(x <= 0),
)
SILU = _self_gated(lambda x: x, lambda x: x)
GELU = Activation(
    lambda x: x * _cdf(x),
    lambda x: _cdf(x) + x * _PEAK * (-0.5 * x * x).apply("exp"),
    lambda x: x * _numpy_cdf(x),
    lambda x: _numpy_cdf(x) + x * _PEAK * np.exp(-0.5 * x * x),
)
# (1 + tanh(u)) / 2 is sigmoid(2 * u), which is cheaper and does not cancel.
GELU_TANH = _self_gated(
    lambda x: x * (_SCALE + _SCALE * _CUBIC * x * x),
    lambda x: x * (_SCALE + 3 * _SCALE * _CUBIC * x * x),
)


def leaky_relu(x: Value, slope: Value | float) -> Value:
    return x.apply("greater", 0).where(x, x * slope)


class _ActivationOp(UnaryOp, ABC):
    def activation(self) -> Activation:
        raise NotImplementedError

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        return np.asarray(self.activation().numpy(*operands))

    def decompose(self, *operands: Value) -> Value:
        return self.activation().build(*operands)

    def gradients(self, at: Backward) -> Gradients:
        return [self.activation().chain(at.grad, at.operands[0], Value.times)]


@irdl_op_definition
class ReluOp(_ActivationOp):
    name = "nn.relu"

    def activation(self) -> Activation:
        return RELU


@irdl_op_definition
class SiluOp(_ActivationOp):
    name = "nn.silu"

    def activation(self) -> Activation:
        return SILU


@irdl_op_definition
class GeluOp(_ActivationOp):
    name = "nn.gelu"
    tanh = opt_prop_def(Flag)

    def activation(self) -> Activation:
        return GELU_TANH if self.tanh else GELU


@irdl_op_definition
class LeakyReluOp(UnaryOp):
    name = "nn.leaky_relu"
    slope = prop_def(Number)

    def check(self) -> None:
        super().check()
        self.check_floats(self.slope)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        (x,) = operands
        return np.where(x > 0, x, x * self.slope.value)

    def decompose(self, *operands: Value) -> Value:
        return leaky_relu(operands[0], self.slope.value)

    def gradients(self, at: Backward) -> Gradients:
        return [at.operands[0].apply("greater", 0).where(at.grad, at.grad * self.slope.value)]


@irdl_op_definition
class SoftplusOp(UnaryOp):
    name = "nn.softplus"
    beta = prop_def(Number)
    threshold = prop_def(Number)

    def check(self) -> None:
        super().check()
        self.check_floats(self.beta, self.threshold)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        (x,), beta = operands, self.beta.value
        return np.where(x * beta > self.threshold.value, x, np.logaddexp(x * beta, 0) / beta)

    def decompose(self, *operands: Value) -> Value:
        (x,), beta = operands, self.beta.value
        is_linear = (x * beta).apply("greater", self.threshold.value)
        return is_linear.where(x, (x * beta).apply("logaddexp", 0) / beta)

    def gradients(self, at: Backward) -> Gradients:
        scaled = at.operands[0] * self.beta.value
        is_linear = scaled.apply("greater", self.threshold.value)
        return [is_linear.where(at.grad, at.grad.times(SigmoidOp.of(scaled)))]


OPERATIONS = (SigmoidOp, ReluOp, SiluOp, GeluOp, LeakyReluOp, SoftplusOp)
