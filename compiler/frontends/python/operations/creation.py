"""Functions that make an array from sizes and numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.computed import ComputedInt
from opc.compiler.frontends.python.operands import array, as_dtype, operand, trace
from opc.compiler.frontends.python.operations.manipulation import spread
from opc.compiler.frontends.python.scalars import plain
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import broadcast_shape, working_dtype
from opc.dialects.expr import ONE, Expr, at_least, product
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types import dtypes


def asarray(x: Any, dtype: Any = None) -> Value:
    return array(x) if dtype is None else operands.converted(x, dtypes.from_numpy(dtype)).rounded()


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    return spread(asarray(fill_value, dtype).rounded(), operands.shape(shape, "full"), "full")


def full_like(x: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Value:
    like = array(x)
    sizes = like.shape if shape is None else operands.shape(shape, "full_like")
    return spread(
        asarray(fill_value, like.dtype.numpy if dtype is None else dtype), sizes, "full_like"
    )


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Value:
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop = (ComputedInt(x) if (x := operands.data_integer(n)) else n for n in (start, stop))
    step = 1 if step is None else plain(step)
    if not all(
        isinstance(n, int | float) or hasattr(n, "__array_priority__") for n in (start, stop, step)
    ):
        raise DTypeError("arange takes Python numbers and sizes, since they decide its length")
    if step == 0:
        raise ShapeError("arange: the step cannot be 0")
    t = trace()
    if all(hasattr(n, "__index__") for n in (start, stop, step)):
        first, last = (operands.expr(n, "a bound of arange") for n in (start, stop))
        if any(e.is_constant and abs(e.offset) >= operands.LONGEST for e in (first, last)):
            first, last = Expr.of(int(start)), Expr.of(int(stop))
        distance = (last - first) * (1 if step > 0 else -1)
        length = t.facts.maximum(t.facts.floordiv(distance + abs(step) - 1, abs(int(step))), 0)
        value = t.builder.iota(length) * int(step) + t.builder.size(first)
        return value if dtype is None else value.promote(dtypes.from_numpy(dtype))

    # NumPy rounds the first two elements to the dtype, and steps by their difference.
    start, stop, step = float(start), float(stop), float(step)
    if not math.isfinite(steps := (stop - start) / step):
        raise ShapeError(f"arange: there is no end to the steps from {start} to {stop} by {step}")
    result = dtypes.from_numpy(float if dtype is None else dtype)
    working = working_dtype(result)
    head, second = (as_dtype(n, result).promote(working) for n in (start, start + step))
    indices = t.builder.iota(Expr.of(max(math.ceil(steps), 0))).promote(working)
    return (head + indices * (second - head)).promote(result)


def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None
) -> tuple[Value, Value]:
    """The points, along a new first axis, and the step between them."""
    t, ends, count = trace(), [operand(start), operand(stop)], operands.expr(num, "num")
    t.require(at_least(count, 0), "linspace", "the number of points cannot be negative")
    result = operands.result_type([*ends, 0.0])
    first, last = operands.broadcast("linspace", [as_dtype(end, result) for end in ends])
    working = working_dtype(result)
    first, last = first.promote(working), last.promote(working)

    intervals = count - 1 if endpoint else count
    divisor = t.builder.size(t.facts.maximum(intervals, 1))
    step = (last - first) / divisor.cast(working)
    indices = t.builder.iota(count).reshape((count, *(ONE,) * step.rank))
    points = indices.cast(working) * step + first
    if endpoint:  # The last point is exact.
        points = indices.apply("equal", divisor).where(last, points)
    step = t.builder.size(intervals).apply("greater", 0).where(step, math.nan)

    wanted = result if dtype is None else dtypes.from_numpy(dtype)
    points = points.apply("floor") if wanted.is_integer else points
    return points.promote(wanted), step.promote(result)


def beside_diagonal(rows: Expr, columns: Expr, relation: str, k: Any) -> Value:
    """A mask of where the column compares so with that of the `k`th diagonal."""
    builder, offset = trace().builder, operands.expr(k, "the diagonal k")
    diagonal = builder.iota(rows).reshape((rows, ONE))
    if offset != 0:  # One that is beyond every row means the same, and could overflow.
        diagonal += builder.size(offset).apply("minimum", operands.LONGEST)
    return builder.iota(columns).apply(relation, diagonal)


def eye(n_rows: Any, n_cols: Any = None, k: Any = 0, dtype: Any = None) -> Value:
    rows, columns = operands.shape((n_rows, n_rows if n_cols is None else n_cols), "eye")
    mask = beside_diagonal(rows, columns, "equal", k)
    return mask.promote(dtypes.from_numpy(float if dtype is None else dtype))


def meshgrid(arrays: Sequence[Any], indexing: str = "xy", sparse: Any = False) -> tuple[Value, ...]:
    if indexing not in ("xy", "ij"):
        raise ShapeError(f"meshgrid: indexing is 'xy' or 'ij', not {indexing!r}")
    values, axes = [array(x) for x in arrays], list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = tuple(
        value.reshape(with_size((ONE,) * len(values), k, product(value.shape)))
        for k, value in zip(axes, values, strict=True)
    )
    if sparse:
        return lines
    return tuple(line.broadcast(broadcast_shape([x.shape for x in lines])) for line in lines)
