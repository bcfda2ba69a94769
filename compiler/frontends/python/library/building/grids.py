"""Grids of numbers and of indices, and conversions between flat indices and coordinates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.operands import array, as_dtype, operand, require_all, trace
from opc.compiler.frontends.python.operations import arithmetic, creation, manipulation, masks
from opc.compiler.frontends.python.scalars import plain
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, Expr, Shape, at_least, product
from opc.runtime.errors import DivisionError, DTypeError, ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, F64, I64, DType


def _parts(item: Any) -> tuple[Any, Any, Any]:
    if not isinstance(item, slice) or item.stop is None:
        raise DTypeError("a grid takes slices, and each needs a stop")
    return 0 if item.start is None else item.start, item.stop, 1 if item.step is None else item.step


def _points(step: Any) -> int | None:
    """An imaginary step is a number of points, of which the stop is the last."""
    return int(abs(plain(step))) if isinstance(step, complex | np.complexfloating) else None


def spaced(item: slice) -> Value:
    """The numbers that a slice stands for in `np.r_`."""
    start, stop, step = _parts(item)
    if (count := _points(step)) is None:
        return creation.arange(start, stop, step)
    return creation.linspace(start, stop, count)[0]


def _steps(start: Any, stop: Any, step: Any, dtype: DType) -> Expr:
    """It is below 0 if the stop lies behind the start."""
    if (step := plain(step)) == 0:
        raise DivisionError("a grid's step cannot be 0")
    if dtype.is_integer:
        bounds = (operands.expr(x, "a bound of a grid") for x in (start, stop, step))
        return computed.range_length(*bounds)
    return Expr.of(math.ceil((plain(stop) - plain(start)) / step))


def _line(item: slice, dtype: DType, *, may_reverse: bool = True) -> Value:
    """Those along one axis of a grid, which round otherwise than `arange`'s and `linspace`'s."""
    start, stop, step = _parts(item)
    if (count := _points(step)) is not None:
        length = Expr.of(count)
        span = arithmetic.apply("subtract", stop, start)
        step = 1 if count == 1 else arithmetic.apply("divide", span, float(count - 1))
    else:
        length = _steps(start, stop, step, dtype)
        if not may_reverse:
            trace().require(at_least(length, 0), "mgrid", "a stop lies behind its start")
        length = trace().facts.maximum(length, 0)
    first, by = (as_dtype(operand(x), dtype) for x in (start, step))
    return trace().builder.iota(length).cast(dtype) * by + first


def grid(key: Any, *, sparse: bool) -> Value | tuple[Value, ...]:
    """`np.mgrid[key]`, or if sparse `np.ogrid[key]`."""
    if isinstance(key, slice):
        start, stop, step = _parts(key)
        if _points(step) is None:
            return creation.arange(start, stop, step)
        return _line(key, operands.result_type([operand(start), operand(stop), 0.0]))
    numbers = [x for item in key for x in _parts(item)]
    dtype = operands.result_type(0.0 if _points(x) is not None else operand(x) for x in numbers)
    lines = creation.meshgrid([_line(x, dtype, may_reverse=sparse) for x in key], "ij", sparse)
    return lines if sparse else manipulation.stack(lines)


def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Value | tuple[Value, ...]:
    shape, builder = operands.shape(dimensions, "indices"), trace().builder
    wanted = dtypes.from_numpy(dtype)
    lines = creation.meshgrid([builder.iota(n).promote(wanted) for n in shape], "ij", sparse)
    if sparse:
        return lines
    return manipulation.stack(lines) if lines else builder.full(0, wanted, (Expr.of(0),))


def ix_(*args: Any) -> tuple[Value, ...]:
    found = []
    for k, given in enumerate(args):
        if (line := array(given)).rank != 1:
            raise ShapeError(f"ix_ takes vectors, not shape {trace().show(line.shape)}")
        if line.dtype is BOOL:
            line = masks.true_indices(line)
        if isinstance(given, Sequence) and not given:
            line = line.cast(I64)
        found.append(line.reshape(with_size((ONE,) * len(args), k, line.shape[0])))
    return tuple(found)


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Value:
    if array(base).rank:
        start, stop, base = manipulation.broadcast_arrays(start, stop, base)
    powers = arithmetic.apply("pow", base, creation.linspace(start, stop, num, endpoint)[0])
    powers = powers if dtype is None else arithmetic.astype(powers, dtype)
    return manipulation.moveaxis(powers, 0, axis)


def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Value:
    ends = manipulation.broadcast_arrays(start, stop)
    first, last = (operands.real(x, "geomspace").promote(F64) for x in ends)
    require_all(
        first.apply("not_equal", 0) & last.apply("not_equal", 0),
        "geomspace: a geometric sequence cannot include zero",
    )
    sign = first.apply("sign")
    low, high = ((x / sign).apply("log10") for x in (first, last))
    points = sign * logspace(low, high, num, endpoint)
    at = points.coordinates(0)  # The ends are exact.
    if endpoint:
        points = at.apply("equal", at.builder.size(points.shape[0] - 1)).where(last, points)
    points = at.apply("equal", 0).where(first, points)
    points = points if dtype is None else arithmetic.astype(points, dtype)
    return manipulation.moveaxis(points, 0, axis)


def confined(index: Any, length: Expr, mode: Any, operation: str) -> Value:
    """An index from 0 to below `length`, by one of NumPy's modes. None counts from the end."""
    at = array(index)
    if at.dtype.kind not in "biu":
        raise DTypeError(f"{operation}: indices must be integers, not {at.dtype}; use astype")
    at, size = operands.as_indices(at), at.builder.size(length)
    if mode == "wrap":
        return at.apply("remainder", size)
    if mode == "clip":
        return at.apply("minimum", size - 1).apply("maximum", 0)
    if mode != "raise":
        raise ShapeError(f"{operation}: the mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    is_inside = at.apply("greater_equal", 0) & at.apply("less", size)
    require_all(is_inside, f"{operation}: an index is out of range")
    return at


def _slowest_first(shape: Shape, order: Any, operation: str) -> range:
    if order not in ("C", "F"):
        raise ShapeError(f"{operation}: the order is 'C' or 'F', not {order!r}")
    return range(len(shape))[:: 1 if order == "C" else -1]


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Value:
    name = "ravel_multi_index"
    shape, given = operands.shape(dims, name), manipulation.pieces(multi_index, name)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if not len(shape) == len(given) == len(modes):
        raise ShapeError(f"{name}: each of the {len(shape)} axes needs an index and a mode")
    given, flat = operands.broadcast(name, given), trace().builder.full(0, I64)
    for k in _slowest_first(shape, order, name):
        flat = flat * flat.builder.size(shape[k]) + confined(given[k], shape[k], modes[k], name)
    return flat


def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[Value, ...]:
    name = "unravel_index"
    sizes = operands.shape(shape, name)
    rest, found = confined(indices, product(sizes), "raise", name), {}
    axes = _slowest_first(sizes, order, name)
    for k in reversed(axes[1:]):
        size = rest.builder.size(sizes[k])
        quotient = rest.apply("floor_divide", size)
        found[k], rest = rest - quotient * size, quotient
    return tuple(found.get(k, rest) for k in range(len(sizes)))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.indices: indices,
    np.logspace: logspace,
    np.geomspace: geomspace,
    np.ravel_multi_index: ravel_multi_index,
    np.unravel_index: unravel_index,
}

VIEWS: dict[Callable[..., Any], Callable[..., Any]] = {np.ix_: ix_}
