"""Normalisations."""

from __future__ import annotations

from typing import Any

import numpy as np

from opc.compiler.api.functions import computed
from opc.compiler.api.nn.arguments import floats, number
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import updates
from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, Shape, at_least, equal, product
from opc.dialects.nn import norms as ops
from opc.dialects.nn.base import StopGradientOp, UnaryOp
from opc.runtime.errors import DTypeError, ShapeError


def _with_parameters(operation: str, x: Any, **given: Any) -> tuple[Value, dict[str, Value]]:
    """`x`, and those of the weight and the bias that are not None, in one dtype."""
    found = {name: operands.array(y) for name, y in given.items() if y is not None}
    for name, value in found.items():
        if value.dtype.kind != "f":
            raise DTypeError(
                f"{operation}: the {name} must hold floats, not {value.dtype}; "
                "it is an array, and there is no argument for the normalised shape"
            )
    value, *rest = floats(operation, *floats(operation, x), *found.values())
    return value, dict(zip(found, rest, strict=True))


def _placed(
    operation: str, x: Value, parameters: dict[str, Value], shape: Shape, placed: Shape
) -> dict[str, Value]:
    """Each parameter must have `shape`, and broadcasts as `placed`."""
    t = trace()
    for name, value in parameters.items():
        problem = (
            f"the {name} has shape {t.show(value.shape)}, but must be {t.show(shape)} "
            f"for x of shape {t.show(x.shape)}"
        )
        operands.require_shape(operation, value, shape, problem)
    return {name: value.reshape(placed) for name, value in parameters.items()}


def _affine(
    operation: str, y: Value, parameters: dict[str, Value], shape: Shape, placed: Shape
) -> Value:
    for name, value in _placed(operation, y, parameters, shape, placed).items():
        y = y.apply("multiply" if name == "weight" else "add", value)
    return y


def _over_last_axes(
    operation: str, kind: type[UnaryOp], x: Value, parameters: dict[str, Value], eps: Any
) -> Value:
    if not x.rank:
        raise ShapeError(f"{operation}: x has shape (), but needs an axis to normalise")
    first = max(x.rank - max([1, *(value.rank for value in parameters.values())]), 0)
    normed = kind.of(x, axes=tuple(range(first, x.rank)), eps=number(operation, "eps", eps))
    return _affine(operation, normed, parameters, x.shape[first:], x.shape[first:])


@computed("eps")
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`.

    The mean and the biased variance are over the last axis, or as many last axes as `weight` has.
    """
    value, parameters = _with_parameters("layer_norm", x, weight=weight, bias=bias)
    return _over_last_axes("layer_norm", ops.LayerNormOp, value, parameters, eps)


def _rms_norm(operation: str, x: Any, weight: Any, eps: float | None) -> Value:
    value, parameters = _with_parameters(operation, x, weight=weight)
    eps = float(np.finfo(working_dtype(value.dtype).numpy).eps) if eps is None else eps
    return _over_last_axes(operation, ops.RmsNormOp, value, parameters, eps)


@computed("eps")
def rms_norm(x: Any, weight: Any = None, eps: float | None = None) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the same axes as `layer_norm`.

    `eps` defaults to the machine epsilon of float64 for that dtype, and otherwise of float32.
    """
    return _rms_norm("rms_norm", x, weight, eps)


@computed("eps")
def add_rms_norm(x: Any, residual: Any, weight: Any, eps: float = 1e-6) -> Any:
    """`(rms_norm(x + residual, weight, eps), x + residual)`."""
    a, b = operands.broadcast("add_rms_norm", floats("add_rms_norm", x, residual))
    total = a + b
    return _rms_norm("add_rms_norm", total, weight, eps), total


@computed("num_groups", "eps")
def group_norm(
    x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, for `x` of shape `(N, C, ...)`.

    The mean and the biased variance are over each sample's `num_groups` runs of channels, with the
    axes after them. `weight` and `bias` have shape `(C,)`.
    """
    value, parameters = _with_parameters("group_norm", x, weight=weight, bias=bias)
    groups, t = operands.integer(num_groups, "num_groups"), trace()
    if value.rank < 2:
        raise ShapeError(f"group_norm: x has shape {t.show(value.shape)}, but must be (N, C, ...)")
    channels = value.shape[1]
    problem = (
        f"axis 1 of shape {t.show(value.shape)} does not split into {groups} groups; "
        "num_groups must be a positive divisor of the channels"
    )
    if not 0 < groups < operands.LONGEST:
        raise ShapeError(f"group_norm: {problem}")
    t.require(equal(t.facts.mod(channels, groups), 0), "group_norm", problem)
    normed = ops.GroupNormOp.of(value, groups=groups, eps=number("group_norm", "eps", eps))
    placed = (channels, *(ONE,) * (value.rank - 2))
    return _affine("group_norm", normed, parameters, (channels,), placed)


@computed("training", "momentum", "eps")
def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, for each channel of `x`, `(N, C, ...)`.

    The statistics are the running ones. In `training` they are the batch's own, and the running
    ones, which may then be None, move towards those by `momentum`, in place.
    """
    name, t = "batch_norm", trace()
    given = {"running_mean": running_mean, "running_var": running_var}
    value, parameters = _with_parameters(name, x, weight=weight, bias=bias, **given)
    share, epsilon = (float(number(name, *pair)) for pair in (("momentum", momentum), ("eps", eps)))
    if value.rank < 2:
        raise ShapeError(f"{name}: x has shape {t.show(value.shape)}, but must be (N, C, ...)")
    if not (
        given.keys() <= parameters.keys() or (training and given.keys().isdisjoint(parameters))
    ):
        raise DTypeError(f"{name} needs running_mean and running_var, or in training neither")
    placed = (value.shape[1], *(ONE,) * (value.rank - 2))
    found = _placed(name, value, parameters, value.shape[1:2], placed)
    if training:
        axes = [0, *range(2, value.rank)]
        count = product(value.shape[k] for k in axes)
        problem = f"x has shape {t.show(value.shape)}, but training needs two values a channel"
        t.require(at_least(count, 2), name, problem)
        mean, variance = ops.moments(value, axes)
        for key, new in zip(given, (mean, ops.unbiased(variance, count)), strict=True):
            if key in found:
                moved = found[key] * (1 - share) + StopGradientOp.of(new) * share
                updates.store(given[key], moved.reshape(value.shape[1:2]), name, True)
    else:
        mean, variance = (found[key] for key in given)
    y = ops.batch_norm(value, mean, variance, found.get("weight"), epsilon)
    return y + found["bias"] if "bias" in found else y
