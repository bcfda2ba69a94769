"""Normalisations. Unlike ONNX's own definitions, these take a variance that does not cancel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from opc.compiler.frontends.onnx.evaluation import SMALL, fixed
from opc.compiler.frontends.onnx.graph import DTYPES
from opc.compiler.frontends.onnx.operators.common import along, axes_of, axis_of, conform, require
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python.operands import trace
from opc.dialects.attributes import Number
from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import Expr, equal
from opc.dialects.nn import norms
from opc.dialects.nn.pools import reduce_windows
from opc.dialects.nn.windows import Window

_Stash = Literal[1, 10, 11, 16]
"""The floats that statistics may be taken in."""


def _stashed(x: Value, stash_type: int) -> Value:
    """A float64 stays one, although the attribute's default would narrow it."""
    return x.promote(max(working_dtype(x.dtype), DTYPES[stash_type], key=lambda dtype: dtype.size))


def _spatial(x: Value) -> range:
    require(x.rank >= 2, "it needs an axis each for the batch and the channels")
    return range(2, x.rank)


@operator("LayerNormalization")
def _layer(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: _Stash,
) -> list[Value]:
    axes = range(axis_of(x, axis), x.rank)
    y, mean, inverse = norms.standardize(_stashed(x, stash_type), axes, epsilon)
    y = y.promote(x.dtype) * conform(scale, x.shape)
    y = y + conform(bias, x.shape) if bias else y
    return [y, mean.promote(DTYPES[stash_type]), inverse.promote(DTYPES[stash_type])]


@operator("RMSNormalization")
def _rms(x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: _Stash) -> Value:
    axes = tuple(range(axis_of(x, axis), x.rank))
    y = norms.RmsNormOp.of(_stashed(x, stash_type), axes=axes, eps=Number.spell(float(epsilon)))
    return y.promote(x.dtype).promote(scale.dtype) * conform(scale, x.shape)


@operator("InstanceNormalization")
def _instance(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    y = norms.standardize(x, _spatial(x), epsilon).y
    return y * along(scale, 1, x) + along(bias, 1, x)


@operator("GroupNormalization")
def _group(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    epsilon: float,
    num_groups: int,
    version: int,
    stash_type: _Stash = 1,
) -> Value:
    _spatial(x)
    require(num_groups > 0, "num_groups must be positive")
    members = trace().facts.floordiv(x.shape[1], num_groups)
    require(equal(members * num_groups, x.shape[1]), "the channels do not divide into the groups")
    groups = norms.in_groups(_stashed(x, stash_type), num_groups, members)
    y = norms.standardize(groups, _spatial(groups), epsilon).y.promote(x.dtype)
    # The scale and the bias were once for each group, and are now for each channel.
    y = y.reshape(x.shape) if version >= 21 else y
    return (y * along(scale, 1, y) + along(bias, 1, y)).reshape(x.shape)


@operator("BatchNormalization")
def _batch(
    x: Value,
    *parameters: Value,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> list[Value]:
    dtype = max((working_dtype(v.dtype) for v in (x, *parameters)), key=lambda dtype: dtype.size)
    wide = x.promote(dtype).reshape(x.shape if x.rank > 1 else (*x.shape, Expr.of(1)))
    axes = [0, *_spatial(wide)]
    scale, bias, *running = (along(v.promote(dtype), 1, wide) for v in parameters)
    mean, variance = moments = norms.moments(wide, axes) if training_mode else running
    y = norms.batch_norm(wide, mean, variance, scale, epsilon) + bias
    updated = [
        (old * momentum + new * (1 - momentum)).reshape(given.shape).promote(given.dtype)
        for old, new, given in zip(running, moments, parameters[2:], strict=True)
        if training_mode
    ]
    return [y.reshape(x.shape).promote(x.dtype), *updated]


@operator("MeanVarianceNormalization")
def _mean_variance(x: Value, *, axes: Sequence[int], epsilon: float = 1e-9) -> Value:
    mean, variance = norms.moments(x, axes_of(x, axes or None))
    return (x - mean) / (variance.root() + epsilon)


@operator("LpNormalization")
def _lp(x: Value, *, axis: int, p: Literal[1, 2]) -> Value:
    total = (x.apply("abs") if p == 1 else x * x).reduce("sum", [axis_of(x, axis)])
    norm = total if p == 1 else total.root()
    return (x / norm).unless(norm.apply("equal", 0), 0)


@operator("LRN")
def _local_response(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    _spatial(x)
    require(size > 0, "its size must be positive")
    before, after = (size - 1) // 2, size // 2
    if size > SMALL:  # No window needs to reach further than there are channels.
        before, after = (min(n, fixed(x.shape[1])) for n in (before, after))
    window = Window(x.shape[1], before + 1 + after, padding=Expr.of(before))
    total = reduce_windows("sum", x * x, 1, [window])
    return x / (total * (alpha / size) + bias).apply("pow", beta)
