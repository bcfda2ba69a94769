"""Softmax, normalisations and losses."""

from __future__ import annotations

from collections.abc import Sequence

from opc.compiler.frontends.torch.lowerings.table import (
    LoweringContext,
    Operand,
    Size,
    along,
    lowers,
    static,
)
from opc.dialects.builder import Value
from opc.dialects.expr import product
from opc.dialects.nn import norms
from opc.dialects.nn.positions import from_start
from opc.dialects.nn.softmax import LogSoftmaxOp, SoftmaxOp, safe_softmax
from opc.runtime.types.dtypes import I64

_NONE, _MEAN = 0, 1
"""A loss's `reduction`."""


@lowers("_softmax")
def _softmax(at: LoweringContext, x: Value, dim: int, half_to_float: bool) -> Value:
    x, axis = along(at.operand(x), dim)
    return SoftmaxOp.of(x, axis=axis)


@lowers("_log_softmax")
def _log_softmax(at: LoweringContext, x: Value, dim: int, half_to_float: bool) -> Value:
    x, axis = along(at.operand(x), dim)
    return LogSoftmaxOp.of(x, axis=axis)


@lowers("_safe_softmax")
def _safe_softmax(at: LoweringContext, x: Value, dim: int) -> Value:
    return safe_softmax(*along(at.operand(x), dim))[0]


def _beside(x: Value, parameter: Value, first: int) -> Value:
    return parameter.promote(x.dtype).with_rank(x.rank, first)


def _affine(x: Value, weight: Value | None, bias: Value | None, first: int) -> Value:
    """The axes of the weight and the bias are those of `x` from `first` on."""
    x = x * _beside(x, weight, first) if weight else x
    return x + _beside(x, bias, first) if bias else x


@lowers("native_layer_norm")
def _layer_norm(
    at: LoweringContext,
    x: Value,
    shape: Sequence[Size],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value]:
    x, first = at.operand(x), x.rank - len(shape)
    y, mean, scale = norms.standardize(x, range(first, x.rank), at.factor(eps))
    return [_affine(y, weight, bias, first), mean, scale]


@lowers("native_group_norm")
def _group_norm(
    at: LoweringContext, x: Value, weight: Value | None, bias: Value | None, *sizes_and_eps: Operand
) -> list[Value]:
    *_, groups, eps = sizes_and_eps
    grouped = norms.in_groups(at.operand(x), static(groups), x.shape[1] // static(groups))
    y, mean, scale = norms.standardize(grouped, range(2, grouped.rank), at.factor(eps))
    return [_affine(y.reshape(x.shape), weight, bias, 1), mean, scale]


@lowers("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(
    at: LoweringContext,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: Operand,
    eps: Operand,
) -> list[Value | None]:
    x = at.operand(x)
    mean, variance = (_beside(x, statistic, 1) for statistic in (mean, variance))
    y = norms.batch_norm(x, mean, variance, weight and _beside(x, weight, 1), at.factor(eps))
    return [_affine(y, None, bias, 1), None, None]


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm(
    at: LoweringContext, x: Value, weight: Value | None, bias: Value | None, *options: Operand
) -> list[Value]:
    axes = [0, *range(2, x.rank)]
    y, mean, scale = norms.standardize(at.operand(x), axes, at.factor(options[-1]))
    return [_affine(y, weight, bias, 1), mean, scale]


@lowers("_native_batch_norm_legit_functional")
def _running_batch_norm(
    at: LoweringContext,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    old_mean: Value,
    old_variance: Value,
    training: bool,
    momentum: Operand,
    eps: Operand,
) -> list[Value | None]:
    if not training:
        frozen = _frozen_batch_norm(at, x, weight, bias, old_mean, old_variance, momentum, eps)
        return [*frozen, old_mean, old_variance]
    x, axes, share = at.operand(x), [0, *range(2, x.rank)], at.factor(momentum)
    mean, variance = norms.moments(x, axes)
    variance = norms.unbiased(variance, product(x.shape[k] for k in axes))
    pairs = (old_mean, mean), (old_variance, variance)
    running = [share * new + (1 - share) * _beside(x, old, 1) for old, new in pairs]
    return [*_batch_norm(at, x, weight, bias, eps), *running]


def _labels(
    at: LoweringContext, x: Value, labels: Value, weight: Value | None, ignore: Size
) -> tuple[Value, Value, Value]:
    """Each row's class, its weight, and whether the row is ignored."""
    labels = labels.promote(I64).with_rank(x.rank, 0)
    ignored = labels.apply("equal", at.stored(ignore, I64))
    labels = from_start(labels.unless(ignored, 0), x.shape[-1])
    if weight is None:
        return labels, at.operand(1), ignored
    return labels, at.operand(weight).with_rank(x.rank).gather({x.rank - 1: labels}), ignored


@lowers("nll_loss_forward")
def _nll_loss(
    at: LoweringContext, x: Value, labels: Value, weight: Value | None, reduction: int, ignore: Size
) -> list[Value]:
    labels, weights, ignored = _labels(at, x, labels, weight, ignore)
    losses = (-at.operand(x).gather({x.rank - 1: labels}) * weights).unless(ignored, 0)
    if reduction == _NONE and x.rank > 1:
        return [losses, at.operand(0)]
    loss, total = (y.reduce("sum", [0]) for y in (losses, weights.unless(ignored, 0)))
    return [loss / total if reduction == _MEAN else loss, total]


@lowers("nll_loss_backward")
def _nll_loss_backward(
    at: LoweringContext,
    grad: Value,
    x: Value,
    labels: Value,
    weight: Value | None,
    reduction: int,
    ignore: Size,
    total: Value,
) -> Value:
    """A comparison fuses with what follows, which the scatter in PyTorch's version cannot."""
    labels, weights, ignored = _labels(at, x, labels, weight, ignore)
    grad = at.operand(grad).with_rank(x.rank, 0)
    grad = grad / at.operand(total) if reduction == _MEAN else grad
    is_label = x.coordinates(x.rank - 1).apply("equal", labels)
    return is_label.where((-grad * weights).unless(ignored, 0), 0)
