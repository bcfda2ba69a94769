"""Functions of one element."""

from __future__ import annotations

from typing import Any

from opc.compiler.api.functions import computed
from opc.compiler.api.nn.arguments import floats, number, uses_tanh
from opc.compiler.frontends.python import operands
from opc.dialects.nn import activations as ops
from opc.runtime.types.dtypes import F16


@computed()
def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`. Integers become floats, as for `exp`."""
    value = operands.built_in(x, "sigmoid")
    value = value if value.dtype.kind == "f" else value.cast(operands.result_type([value, F16]))
    return ops.SigmoidOp.of(value)


@computed()
def relu(x: Any) -> Any:
    """`maximum(x, 0)`. Its gradient at 0 is 0."""
    value = operands.array(x)
    if value.dtype.is_integer:
        return value.apply("maximum", 0)
    return ops.ReluOp.of(*floats("relu", value))


@computed("negative_slope")
def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    """`where(x > 0, x, negative_slope * x)`."""
    slope = number("leaky_relu", "negative_slope", negative_slope)
    return ops.LeakyReluOp.of(*floats("leaky_relu", x), slope=slope)


@computed()
def gelu(x: Any, approximate: str = "none") -> Any:
    """`x * (1 + erf(x / sqrt(2))) / 2`.

    With `approximate="tanh"`, it is `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2`.
    """
    return ops.GeluOp.of(*floats("gelu", x), tanh=uses_tanh("gelu", approximate))


@computed()
def silu(x: Any) -> Any:
    """`x * sigmoid(x)`."""
    return ops.SiluOp.of(*floats("silu", x))


@computed("beta", "threshold")
def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x > threshold`."""
    return ops.SoftplusOp.of(
        *floats("softplus", x),
        beta=number("softplus", "beta", beta),
        threshold=number("softplus", "threshold", threshold),
    )
