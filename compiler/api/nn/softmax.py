"""Softmax, and the operators that take its logarithm."""

from __future__ import annotations

from typing import Any

from opc.compiler.api.functions import computed
from opc.compiler.api.nn.arguments import choice, floats, indices
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.dialects.attributes import Array
from opc.dialects.builder import with_size
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, reduced_shape
from opc.dialects.nn import softmax as ops
from opc.runtime.errors import RangeError, ShapeError
from opc.runtime.types.dtypes import I64


@computed("axis")
def softmax(x: Any, axis: int = -1) -> Any:
    """`exp(x) / sum(exp(x), axis)`, without overflow. A row of only `-inf` gives NaN."""
    (value,) = floats("softmax", x)
    return ops.SoftmaxOp.of(value, axis=operands.axis(axis, value.rank, "softmax"))


@computed("axis")
def log_softmax(x: Any, axis: int = -1) -> Any:
    """`x - log(sum(exp(x), axis))`, without overflow."""
    (value,) = floats("log_softmax", x)
    return ops.LogSoftmaxOp.of(value, axis=operands.axis(axis, value.rank, "log_softmax"))


def logsumexp(x: Any, axis: int | tuple[int, ...] | None = -1, keepdims: bool = False) -> Any:
    """`log(sum(exp(x), axis))`, without overflow. An axis of None means all of them."""
    # By keyword, since outside a trace a positional tuple is taken for an array.
    return _logsumexp(x, axis=axis, keepdims=keepdims)


@computed("axis", "keepdims")
def _logsumexp(x: Any, *, axis: Any, keepdims: bool) -> Any:
    (value,) = floats("logsumexp", x)
    axes = tuple(sorted(operands.axes(axis, value.rank, "logsumexp")))
    if not axes:
        return value
    kept = reduced_shape(value.shape, axes)
    result = value.builder.make(ops.LogSumExpOp, [value], Array(value.dtype, kept), axes=axes)
    dropped = tuple(size for k, size in enumerate(kept) if k not in axes)
    return result if keepdims else result.reshape(dropped)


@computed("ignore_index")
def cross_entropy(
    logits: Any, labels: Any, *, ignore_index: int = -100, reduction: str = "mean"
) -> Any:
    """`-log_softmax(logits)[label]`, averaged over the labels that are not `ignore_index`.

    The classes are on axis 1 of `logits`, or on its only axis, and `labels` has the other axes.
    `reduction` may also be "sum" or "none". A label that is no class raises `IndexError`.
    """
    name, t = "cross_entropy", trace()
    (scores,), wanted = floats(name, logits), indices(name, "labels", labels)
    choice(name, "reduction", reduction, ("mean", "sum", "none"))
    ignore = operands.integer(ignore_index, "ignore_index")
    if not operands.fits(ignore, I64):
        raise RangeError(f"{name}: ignore_index {ignore} is out of range for int64")
    if not scores.rank:
        raise ShapeError(f"{name}: the logits have shape (), but need an axis of classes")
    axis = min(scores.rank - 1, 1)
    shape, kept = (
        (*scores.shape[:axis], *scores.shape[axis + 1 :]),
        with_size(scores.shape, axis, ONE),
    )
    problem = (
        f"the labels have shape {t.show(wanted.shape)}, but must be {t.show(shape)}: that of the "
        f"logits, {t.show(scores.shape)}, without axis {axis}, which holds the classes"
    )
    operands.require_shape(name, wanted, shape, problem)
    wanted = wanted.reshape(kept)
    losses = t.builder.make(
        ops.CrossEntropyOp, [scores, wanted], Array(scores.dtype, kept), axis=axis, ignore=ignore
    )
    if reduction == "none":
        return losses.reshape(shape)
    others = [k for k in range(scores.rank) if k != axis]
    total = losses.reduce("sum", others)
    if reduction == "mean":
        count = wanted.apply("not_equal", ignore).cast(I64).reduce("sum", others)
        total /= count.cast(working_dtype(total.dtype)).demote(total.dtype)
    return total.reshape(())
