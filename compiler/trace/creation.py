"""Functions that make an array from sizes and numbers."""

from __future__ import annotations

import math
from typing import Any

from opc.compiler.trace import operands
from opc.compiler.trace.manipulation import spread
from opc.compiler.trace.operands import array, as_dtype, operand, trace
from opc.compiler.trace.scalars import plain
from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import Expr
from opc.runtime import dtypes
from opc.runtime.errors import DTypeError, ShapeError


def asarray(x: Any, dtype: Any = None) -> Value:
    return array(x) if dtype is None else as_dtype(operand(x), dtypes.from_numpy(dtype))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    return spread(asarray(fill_value, dtype), operands.shape(shape, "full"), "full")


def full_like(x: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Value:
    like = array(x)
    sizes = like.shape if shape is None else operands.shape(shape, "full_like")
    return spread(
        asarray(fill_value, like.dtype.numpy if dtype is None else dtype), sizes, "full_like"
    )


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Value:
    start, stop = (0, start) if stop is None else (start, stop)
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
        if any(e.is_constant and abs(e.offset) >= 1 << 56 for e in (first, last)):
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
    positions = t.builder.iota(Expr.of(max(math.ceil(steps), 0))).promote(working)
    return (head + positions * (second - head)).promote(result)
