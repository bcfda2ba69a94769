"""Operators that combine the elements along axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from xdsl.ir import Block, Operation, SSAValue

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.known import Given
from opc.compiler.frontends.onnx.operators.common import axes_of, axis_of, require
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python.operands import trace
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.elementwise import CastOp, operation
from opc.dialects.expr import at_least, product, reduced_shape
from opc.dialects.nn.softmax import LogSumExpOp, SoftmaxOp
from opc.dialects.reductions import ReduceOp
from opc.runtime.types.dtypes import BOOL, F64, U8

_Reduction = Callable[[Value, Sequence[int]], Value]


def _plain(kind: str, x: Value, axes: Sequence[int]) -> Value:
    if x.dtype is BOOL:  # The minimum of no bytes is 255, which is True too.
        return x.cast(U8).reduce(kind, axes).cast(BOOL)
    return x.reduce(kind, axes)


def _in_floats(reduction: _Reduction) -> _Reduction:
    return lambda x, axes: (
        reduction(x, axes) if x.dtype.kind == "f" else reduction(x.cast(F64), axes).cast(x.dtype)
    )


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    array = Array(x.dtype, reduced_shape(x.shape, axes))
    return x.builder.make(LogSumExpOp, [x], array, axes=tuple(axes)) if axes else x


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceL1": lambda x, axes: x.apply("abs").reduce("sum", axes),
    "ReduceL2": _in_floats(lambda x, axes: (x * x).reduce("sum", axes).root()),
    "ReduceLogSum": _in_floats(lambda x, axes: x.reduce("sum", axes).apply("log")),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": functools.partial(_plain, "max"),
    "ReduceMean": _in_floats(Value.mean),
    "ReduceMin": functools.partial(_plain, "min"),
    "ReduceProd": functools.partial(_plain, "prod"),
    "ReduceSum": functools.partial(_plain, "sum"),
    "ReduceSumSquare": lambda x, axes: (x * x).reduce("sum", axes),
}


def _without(x: Value, axes: Sequence[int], keepdims: int) -> Value:
    return x if keepdims else x.reshape(tuple(n for k, n in enumerate(x.shape) if k not in axes))


def _reduce(
    reduction: _Reduction,
    x: Value,
    axes: Given | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Value:
    listed = [] if axes is None else known.numbers(axes)
    # Unlike NumPy, ONNX lets an axis be named twice.
    chosen = sorted({axis_of(x, axis) for axis in listed})
    chosen = chosen if chosen or noop_with_empty_axes else axes_of(x, None)
    return _without(reduction(x, chosen), chosen, keepdims)


for _name, _reduction in _REDUCTIONS.items():
    operator(_name, _reduction)(_reduce)


@operator("ArgMax", "argmax")
@operator("ArgMin", "argmin")
def _search(kind: str, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
    length = x.shape[k := axis_of(x, axis)]
    require(at_least(length, 1), f"axis {k} is empty")
    if select_last_index:
        return _without(x.builder.size(length - 1) - x.flip(k).reduce(kind, [k]), [k], keepdims)
    return _without(x.reduce(kind, [k]), [k], keepdims)


@operator("CumSum", "sum")
@operator("CumProd", "prod")
def _cumulative(kind: str, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    k = axis_of(x, known.number(axis))
    totals = (x.flip(k) if reverse else x).scan(kind, k)
    if exclusive:
        totals = totals.shifted(k, int(kind == "prod"))
    return totals.flip(k) if reverse else totals


def _log_of_sum(terms: Value, axes: Sequence[int]) -> Value:
    """A term of 1 is set aside for `log1p`, so that it does not absorb the small ones."""
    is_one = terms.apply("equal", 1)
    ones = is_one.cast(terms.dtype).reduce("sum", axes)
    others = terms.unless(is_one, 0).reduce("sum", axes)
    return ones.apply("equal", 0).where(others.apply("log"), (ones - 1 + others).apply("log1p"))


@operator("Log")
def _log(x: Value) -> Value:
    """Exporters write LogSoftmax out, and it is then as accurate as the operator."""
    if isinstance(total := _before_rounding(x.ssa), ReduceOp) and total.kind.data == "sum":
        if isinstance(_before_rounding(total.source), operation("exp")):
            return _log_of_sum(Value(x.builder, total.source), total.axes.data)
    return x.apply("log")


def _before_rounding(value: SSAValue) -> Operation | Block:
    op = value.owner
    return op.args[0].owner if isinstance(op, CastOp) and op.inputs[0] == op.array else op


def _softmax(x: Value, *, axis: int) -> Value:
    if not (dtype := x.dtype).is_half:
        return SoftmaxOp.of(x, axis=axis)
    # ONNX's definition rounds each step, and its tests tell. Only the sum may not overflow.
    terms = (x - x.reduce("max", [axis])).cast(dtype).apply("exp").cast(dtype)
    rounded = (total := terms.reduce("sum", [axis])).cast(dtype)
    return terms / rounded.apply("isinf").where(total, rounded)


def _log_softmax(x: Value, *, axis: int) -> Value:
    shifted = x - x.reduce("max", [axis])
    return shifted - _log_of_sum(shifted.apply("exp"), [axis])


def _hardmax(x: Value, *, axis: int) -> Value:
    if not trace().can_assume(at_least(x.shape[axis], 1), "for Hardmax"):
        return x
    return x.coordinates(axis).apply("equal", x.reduce("argmax", [axis])).cast(x.dtype)


@operator("Softmax", _softmax)
@operator("LogSoftmax", _log_softmax)
@operator("Hardmax", _hardmax)
def _by_rows(function: Callable[..., Value], x: Value, *, axis: int, version: int) -> Value:
    k = axis_of(x, axis)
    if version >= 13:
        return function(x, axis=k)
    # Until then, a row was all the axes from this one on.
    return function(x.reshape((*x.shape[:k], product(x.shape[k:]))), axis=k).reshape(x.shape)
