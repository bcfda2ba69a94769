"""`reduce`, `accumulate` and `at` of any ufunc of two operands.

Where the dialect has a reduction that means the same, that is used. Any other ufunc is applied in
order by a `graph.for`, and so has NumPy's bits, and the loop's gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import array, as_dtype, operand, trace
from opc.compiler.frontends.python.operations import arithmetic, manipulation, reductions
from opc.dialects import control
from opc.dialects.attributes import array_of
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, at_least, product, reduced_shape
from opc.dialects.function import YieldOp
from opc.dialects.reductions import identity
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, DType

_KINDS: dict[np.ufunc, tuple[str, type | None]] = {
    np.add: ("sum", None),
    np.multiply: ("prod", None),
    np.maximum: ("max", None),
    np.minimum: ("min", None),
    np.logical_or: ("sum", bool),
    np.logical_and: ("prod", bool),
    np.logical_xor: ("bitwise_xor", bool),
    np.bitwise_and: ("bitwise_and", None),
    np.bitwise_or: ("bitwise_or", None),
    np.bitwise_xor: ("bitwise_xor", None),
}
"""The dialect's kind of reduction for a ufunc, and any dtype that the ufunc imposes."""

_SKIPPING_NAN: dict[np.ufunc, np.ufunc] = {np.fmax: np.maximum, np.fmin: np.minimum}

_LANES = 64
_IN_LANES = np.hypot, np.logaddexp, np.logaddexp2
"""These are slow and associative, so a long run of one becomes `_LANES` runs, side by side."""


def loop(
    count: Expr, first: Value, step: Callable[[Expr, Value], Value], *, collects: bool = False
) -> Value:
    """The last value that `step` gives; or each of them, along a new first axis."""
    t = trace()
    index = t.new_name("i", count)
    body = t.loop_body(index, count, [array_of(first.ssa)])
    with t.inside(body):
        following = step(Expr.of(index), Value(t.builder, body.block.args[0])).reshape(first.shape)
        t.builder.insert(YieldOp.make([following.ssa] * (1 + collects)))
    op = control.make_loop(index, count, [first.ssa], body.block, at=t.builder.location)
    t.builder.insert(op)
    t.sources[op.results[-1]] = [first.ssa, *op.captured()]
    return Value(t.builder, op.results[-1])


def _row(rows: Value, index: Expr) -> Value:
    return rows.narrow(0, index, ONE).reshape(rows.shape[1:])


def _dtype(ufunc: np.ufunc, x: Value, dtype: Any, operation: str) -> DType:
    """NumPy needs a loop whose result can be its next operand."""
    given = x.dtype if dtype is None else dtypes.from_numpy(dtype)
    found = arithmetic.UFUNCS[ufunc](*[x.builder.full(0, given)] * 2).dtype
    if found is not given and (found is BOOL or dtype is not None):
        raise DTypeError(f"{operation} is not defined for {given}; convert with astype first")
    return found  # type: ignore[no-any-return]


def _identity(ufunc: np.ufunc, dtype: DType) -> Value | None:
    return None if ufunc.identity is None else trace().builder.full(ufunc.identity, dtype)


def reduce(
    ufunc: np.ufunc,
    x: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    name = f"{ufunc.__name__}.reduce"
    if ufunc in _KINDS:
        kind, imposed = _KINDS[ufunc]
        return reductions.reduce(
            kind, x, axis, imposed or dtype, keepdims, initial, where, operation=name
        )
    result = _dtype(ufunc, value := array(x), dtype, name)
    value = value if ufunc is np.ldexp else value.promote(result)  # Exponents stay integers.
    if ufunc in _SKIPPING_NAN and not value.dtype.is_complex:
        return _extreme(ufunc, value, axis, keepdims, initial, where)
    axes = reductions.axes_of(axis, value, name)
    mask = reductions.mask_of(where, value, name)
    if len(axes) > 1 and ufunc.identity is None and ufunc not in _SKIPPING_NAN:
        raise ShapeError(f"{name} depends on the order of the elements, so it takes only one axis")
    start = _identity(ufunc, result)
    if initial is not None:
        start = as_dtype(operand(initial), result)
        operands.require_shape(name, start, (), "initial= must be one number")
    if mask is not None and start is None:
        raise ShapeError(f"{name}: where= may select nothing, so pass initial= as well")

    def rows(of: Value) -> Value:
        return manipulation.moveaxis(of.merged(axes), -1, 0)

    rest = rows(value)
    if start is None:
        trace().require(at_least(rest.shape[0], 1), name, "the axis is empty; pass initial=")
        start, rest = _row(rest, ZERO).promote(result), rest.narrow(0, ONE, rest.shape[0] - 1)
    found = _folded(ufunc, rest, start, mask and rows(mask))
    return found.reshape(reduced_shape(value.shape, axes)) if keepdims else found


def _filler_of_lanes(ufunc: np.ufunc, rows: Value) -> Value | None:
    """The identity, if the rows are so many and so short that lanes pay."""
    count, width = map(trace().likely, (rows.shape[0], product(rows.shape[1:])))
    pays = ufunc in _IN_LANES and count > 4 * _LANES and width < _LANES // 4
    return _identity(ufunc, rows.dtype) if pays else None


def _padded(rows: Value, filler: Value) -> tuple[Value, Expr]:
    """With as many rows for each lane, and how many that is."""
    steps = trace().facts.floordiv(rows.shape[0], _LANES) + 1
    return rows.pad(0, ZERO, steps * _LANES - rows.shape[0], filler, steps * _LANES), steps


def _running(ufunc: np.ufunc, rows: Value, start: Value) -> Value:
    """The result after each row."""
    combine, (count, *shape) = arithmetic.UFUNCS[ufunc], rows.shape
    if not (nothing := _filler_of_lanes(ufunc, rows)):
        return loop(count, start, lambda i, total: combine(total, _row(rows, i)), collects=True)
    padded, steps = _padded(rows, nothing)
    lanes = manipulation.swapaxes(padded.reshape((Expr.of(_LANES), steps, *shape)), 0, 1)
    within = _running(ufunc, lanes, nothing.broadcast(lanes.shape[1:]))
    totals = _running(ufunc, _row(within, steps - 1).narrow(0, ZERO, Expr.of(_LANES - 1)), start)
    before = start.builder.concat([start.reshape((ONE, *shape)), totals], 0)
    found = manipulation.swapaxes(combine(before, within), 0, 1)
    return found.reshape(padded.shape).narrow(0, ZERO, count)


def _folded(ufunc: np.ufunc, rows: Value, start: Value, mask: Value | None) -> Value:
    combine = arithmetic.UFUNCS[ufunc]
    if nothing := _filler_of_lanes(ufunc, rows):
        padded, steps = _padded(mask.where(rows, nothing) if mask else rows, nothing)
        lanes = padded.reshape((steps, Expr.of(_LANES), *rows.shape[1:]))
        rows, mask = _folded(ufunc, lanes, nothing, None), None

    def step(i: Expr, total: Value) -> Value:
        following: Value = combine(total, _row(rows, i))
        return _row(mask, i).where(following, total) if mask else following

    return loop(rows.shape[0], start.broadcast(rows.shape[1:]), step)


def _extreme(
    ufunc: np.ufunc, x: Value, axis: Any, keepdims: Any, initial: Any, where: Any
) -> Value:
    if not x.dtype.is_inexact:
        return reduce(_SKIPPING_NAN[ufunc], x, axis, None, keepdims, initial, where)
    is_number, loser = x.apply("equal", x), identity("max" if ufunc is np.fmax else "min", x.dtype)
    numbers, worst = is_number.where(x, loser), None if initial is None else loser
    best = reduce(_SKIPPING_NAN[ufunc], numbers, axis, None, keepdims, worst, where)
    has_number = reductions.reduce(
        "max", is_number.cast(x.dtype.real), axis, None, keepdims, 0, where
    )
    best = best.unless(has_number.apply("equal", 0), math.nan)
    if initial is None:
        return best
    return arithmetic.UFUNCS[ufunc](as_dtype(operand(initial), x.dtype), best)  # type: ignore[no-any-return]


def accumulate(ufunc: np.ufunc, x: Any, axis: Any = 0, dtype: Any = None) -> Value:
    name, value, t = f"{ufunc.__name__}.accumulate", array(x), trace()
    if not value.rank or (axis is None and value.rank > 1):
        raise ShapeError(f"{name} runs along one axis; name one of the array's {value.rank}")
    if ufunc in _KINDS:
        kind, imposed = _KINDS[ufunc]
        return reductions.scan(kind, value, axis, imposed or dtype, name)
    value, k = manipulation.with_axis(value.promote(_dtype(ufunc, value, dtype, name)), axis, name)
    if ufunc in _SKIPPING_NAN and not value.dtype.is_inexact:
        return accumulate(_SKIPPING_NAN[ufunc], value, k)
    if t.settle(at_least(value.shape[k], 1), f"for {name}") is False:
        return value
    rows = manipulation.moveaxis(value, k, 0)
    head = rows.narrow(0, ZERO, t.facts.minimum(rows.shape[0], 1))
    first = _row(rows if head.shape[0] == 1 else rows.pad(0, ZERO, ONE, 0), ZERO)
    rest = _running(ufunc, rows.narrow(0, ONE, rows.shape[0] - head.shape[0]), first)
    return manipulation.moveaxis(t.builder.concat([head, rest], 0), 0, k)


def at_each(
    table: Value, places: Value, terms: Sequence[Value], apply: Callable[..., Value]
) -> Value:
    """The table after `apply` at each flat index in turn. The terms have the indices' shape."""
    t, size, count = trace(), product(table.shape), product(places.shape)
    flat = [x.reshape((count,)) for x in (places, *terms)]

    def step(i: Expr, elements: Value) -> Value:
        place, *others = (_row(x, i) for x in flat)
        k = t.bind(place, size - 1)
        new = apply(_row(elements, k), *others)
        return elements.updated(new.reshape((ONE,)), [k], [1])

    return loop(count, table.reshape((size,)), step).reshape(table.shape)
