"""Gated linear units, and their gradients."""

from __future__ import annotations

from typing import Any

from opc.compiler.api.functions import computed
from opc.compiler.api.nn.arguments import choice, flag, floats, halved, uses_tanh
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.nn import gated as ops
from opc.dialects.nn.base import NamedOp


def _forward(kind: type[NamedOp], x: Any, axis: int, **properties: object) -> Value:
    name = kind.name.removeprefix("nn.")
    (value,) = floats(name, x)
    k = operands.axis(axis, value.rank, name)
    result = Array(value.dtype, halved(name, value, k))
    return value.builder.make(kind, [value], result, axis=k, **properties)


def _backward(kind: type[NamedOp], grad: Any, x: Any, axis: int, **properties: object) -> Value:
    name = kind.name.removeprefix("nn.")
    gradient, value = floats(name, grad, x)
    k = operands.axis(axis, value.rank, name)
    half, t = halved(name, value, k), trace()
    problem = (
        f"grad has shape {t.show(gradient.shape)}, but must be {t.show(half)}: "
        f"that of x, {t.show(value.shape)}, with axis {k} halved"
    )
    operands.require_shape(name, gradient, half, problem)
    result = Array(value.dtype, value.shape)
    return value.builder.make(kind, [gradient, value], result, axis=k, **properties)


def _layout(operation: str, gate: str, interleaved: bool) -> dict[str, object]:
    return {"gate": choice(operation, "gate", gate, ops.GATES), "interleaved": flag(interleaved)}


@computed("axis")
def glu(x: Any, axis: int = -1) -> Any:
    """The gated linear unit: `a * sigmoid(b)`, for the halves `a` and `b` of `x` on `axis`."""
    return _forward(ops.GluOp, x, axis)


@computed("axis")
def glu_backward(grad: Any, x: Any, axis: int = -1) -> Any:
    """The gradient of `glu` with respect to `x`, given `grad`, the gradient of its result.

    With `s = sigmoid(b)`, it is `concat([grad * s, grad * s * a * (1 - s)], axis)`.
    """
    return _backward(ops.GluBackwardOp, grad, x, axis)


@computed("axis")
def swiglu(x: Any, axis: int = -1, *, gate: str = "first", interleaved: bool = False) -> Any:
    """`silu(a) * b`, for the halves `a` and `b` of `x` on `axis`.

    With `gate="second"` it is `a * silu(b)`. With `interleaved`, `a` is the even elements and `b`
    the odd ones.
    """
    layout = _layout("swiglu", gate, interleaved)
    return _forward(ops.SwigluOp, x, axis, **layout)


@computed("axis")
def swiglu_backward(
    grad: Any, x: Any, axis: int = -1, *, gate: str = "first", interleaved: bool = False
) -> Any:
    """The gradient of `swiglu`: `grad * b * silu'(a)` for `a`, and `grad * silu(a)` for `b`."""
    layout = _layout("swiglu_backward", gate, interleaved)
    return _backward(ops.SwigluBackwardOp, grad, x, axis, **layout)


@computed("axis")
def geglu(
    x: Any,
    axis: int = -1,
    *,
    gate: str = "first",
    interleaved: bool = False,
    approximate: str = "none",
) -> Any:
    """`gelu(a, approximate) * b`, for the halves `a` and `b` of `x`, as in `swiglu`."""
    layout = _layout("geglu", gate, interleaved)
    return _forward(ops.GegluOp, x, axis, **layout, tanh=uses_tanh("geglu", approximate))


@computed("axis")
def geglu_backward(
    grad: Any,
    x: Any,
    axis: int = -1,
    *,
    gate: str = "first",
    interleaved: bool = False,
    approximate: str = "none",
) -> Any:
    """The gradient of `geglu`: `grad * b * gelu'(a)` for `a`, and `grad * gelu(a)` for `b`."""
    layout = _layout("geglu_backward", gate, interleaved)
    return _backward(
        ops.GegluBackwardOp, grad, x, axis, **layout, tanh=uses_tanh("geglu_backward", approximate)
    )


@computed("axis")
def reglu(x: Any, axis: int = -1, *, gate: str = "first", interleaved: bool = False) -> Any:
    """`relu(a) * b`, for the halves `a` and `b` of `x`, as in `swiglu`."""
    layout = _layout("reglu", gate, interleaved)
    return _forward(ops.RegluOp, x, axis, **layout)


@computed("axis")
def reglu_backward(
    grad: Any, x: Any, axis: int = -1, *, gate: str = "first", interleaved: bool = False
) -> Any:
    """The gradient of `reglu`: `grad * b * relu'(a)` for `a`, and `grad * relu(a)` for `b`."""
    layout = _layout("reglu_backward", gate, interleaved)
    return _backward(ops.RegluBackwardOp, grad, x, axis, **layout)
