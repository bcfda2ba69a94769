"""Softmax, normalisations, pooling and losses."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from opc.compiler.frontends.torch.lowerings.movement import padded
from opc.compiler.frontends.torch.lowerings.table import (
    Call,
    Operand,
    Size,
    along,
    lowers,
    static,
    with_rank,
)
from opc.compiler.frontends.torch.tensors import Unsupported
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ZERO, Expr, apply, product
from opc.dialects.nn.positions import from_start
from opc.dialects.nn.softmax import LogSoftmaxOp, SoftmaxOp
from opc.dialects.reductions import identity
from opc.runtime.types.dtypes import I64

_NONE, _MEAN = 0, 1
"""A loss's `reduction`."""

_WIDEST_POOL = 5


@lowers("_softmax")
def _softmax(at: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    x, axis = along(at.operand(x), dim)
    return SoftmaxOp.of(x, axis=axis)


@lowers("_log_softmax")
def _log_softmax(at: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    x, axis = along(at.operand(x), dim)
    return LogSoftmaxOp.of(x, axis=axis)


def safe_softmax(x: Value, axis: int) -> tuple[Value, Value]:
    """The softmax and the logsumexp, which are both 0 in a row that is all masked."""
    peak = x.reduce("max", [axis])
    peak = peak.unless(peak.apply("equal", -math.inf), 0)
    e = (x - peak).apply("exp")
    total = e.reduce("sum", [axis])
    total = total.unless(total.apply("equal", 0), 1)
    return e * (1 / total), peak + total.apply("log")


@lowers("_safe_softmax")
def _safe_softmax(at: Call, x: Value, dim: int) -> Value:
    return safe_softmax(*along(at.operand(x), dim))[0]


def _moments(at: Call, x: Value, axes: Sequence[int], eps: Operand) -> tuple[Value, Value, Value]:
    """The mean, the variance, and the reciprocal of the deviation."""
    centred = x - (mean := x.mean(axes))
    variance = (centred * centred).mean(axes)
    return mean, variance, 1 / (variance + at.factor(eps)).apply("sqrt")


def _beside(x: Value, parameter: Value, first: int) -> Value:
    return with_rank(parameter.promote(x.dtype), x.rank, first)


def _affine(x: Value, weight: Value | None, bias: Value | None, first: int) -> Value:
    """The axes of the weight and the bias are those of `x` from `first` on."""
    x = x * _beside(x, weight, first) if weight else x
    return x + _beside(x, bias, first) if bias else x


@lowers("native_layer_norm")
def _layer_norm(
    at: Call, x: Value, shape: Sequence[Size], weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    x, first = at.operand(x), x.rank - len(shape)
    mean, _, scale = _moments(at, x, range(first, x.rank), eps)
    return [_affine((x - mean) * scale, weight, bias, first), mean, scale]


@lowers("native_group_norm")
def _group_norm(
    at: Call, x: Value, weight: Value | None, bias: Value | None, *sizes_and_eps: Operand
) -> list[Value]:
    *_, groups, eps = sizes_and_eps
    batch, channels, *rest = x.shape
    grouped = at.operand(x).reshape((batch, Expr.of(static(groups)), channels // groups, *rest))  # type: ignore[operator]
    mean, _, scale = _moments(at, grouped, range(2, grouped.rank), eps)
    return [_affine(((grouped - mean) * scale).reshape(x.shape), weight, bias, 1), mean, scale]


@lowers("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(
    at: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: Operand,
    eps: Operand,
) -> list[Value | None]:
    x = at.operand(x)
    scale = 1 / (_beside(x, variance, 1) + at.factor(eps)).apply("sqrt")
    y = _affine((x - _beside(x, mean, 1)) * _affine(scale, weight, None, 1), None, bias, 1)
    return [y, None, None]


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm(
    at: Call, x: Value, weight: Value | None, bias: Value | None, *options: Operand
) -> list[Value]:
    x = at.operand(x)
    mean, _, scale = _moments(at, x, [0, *range(2, x.rank)], options[-1])
    return [_affine((x - mean) * scale, weight, bias, 1), mean, scale]


@lowers("_native_batch_norm_legit_functional")
def _running_batch_norm(
    at: Call,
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
    mean, variance, _ = _moments(at, x, axes, eps)
    count = at.factor(product(x.shape[k] for k in axes))
    pairs = (old_mean, mean), (old_variance, variance * (count / (count - 1)))
    running = [share * new + (1 - share) * _beside(x, old, 1) for old, new in pairs]
    return [*_batch_norm(at, x, weight, bias, eps), *running]


@lowers("max_pool2d_with_indices")
def _max_pool(
    at: Call,
    x: Value,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> list[Value | None]:
    """Down the columns, and then along the rows. Only training needs the positions."""
    x = at.operand(x)
    for side, axis in ((0, x.rank - 2), (-1, x.rank - 1)):
        options = (window, stride or window, padding, dilation)
        count, step, before, gap = (static(option[side]) for option in options)
        if count > _WIDEST_POOL:
            raise Unsupported(f"its window is wider than {_WIDEST_POOL}")
        reach = (at.shape[axis] - 1) * step + (count - 1) * gap + 1
        after = apply("max", reach - before - x.shape[axis], ZERO)
        x = padded(x, axis, Expr.of(before), after, at.operand(identity("max", x.dtype), x.dtype))
        steps = [step if k == axis else 1 for k in range(x.rank)]
        shape = with_size(x.shape, axis, at.shape[axis])
        starts = (with_size((ZERO,) * x.rank, axis, Expr.of(k * gap)) for k in range(count))
        taps = [x.slice(start, steps, shape) for start in starts]
        x = functools.reduce(lambda a, b: a.apply("maximum", b), taps)
    return [x, None]


def _labels(
    at: Call, x: Value, labels: Value, weight: Value | None, ignore: Size
) -> tuple[Value, Value, Value]:
    """Each row's class, its weight, and whether the row is ignored."""
    labels = with_rank(labels.promote(I64), x.rank, 0)
    ignored = labels.apply("equal", at.stored(ignore, I64))
    labels = from_start(labels.unless(ignored, 0), x.shape[-1])
    if weight is None:
        return labels, at.operand(1), ignored
    return labels, with_rank(at.operand(weight), x.rank).gather({x.rank - 1: labels}), ignored


@lowers("nll_loss_forward")
def _nll_loss(
    at: Call, x: Value, labels: Value, weight: Value | None, reduction: int, ignore: Size
) -> list[Value]:
    labels, weights, ignored = _labels(at, x, labels, weight, ignore)
    losses = (-at.operand(x).gather({x.rank - 1: labels}) * weights).unless(ignored, 0)
    if reduction == _NONE and x.rank > 1:
        return [losses, at.operand(0)]
    loss, total = (y.reduce("sum", [0]) for y in (losses, weights.unless(ignored, 0)))
    return [loss / total if reduction == _MEAN else loss, total]


@lowers("nll_loss_backward")
def _nll_loss_backward(
    at: Call,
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
    grad = with_rank(at.operand(grad), x.rank, 0)
    grad = grad / at.operand(total) if reduction == _MEAN else grad
    is_label = x.coordinates(x.rank - 1).apply("equal", labels)
    return is_label.where((-grad * weights).unless(ignored, 0), 0)
