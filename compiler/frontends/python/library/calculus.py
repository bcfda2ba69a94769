"""Functions that are known by samples or by coefficients: their values, slopes and integrals."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.library import byte_tables, order
from opc.compiler.frontends.python.operands import TracedArray, array, trace
from opc.compiler.frontends.python.operations import folds, manipulation, reductions, selection
from opc.compiler.frontends.python.operations.arithmetic import apply
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, at_least
from opc.dialects.nn.base import StopGradientOp
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types.dtypes import BOOL, F64

_MOST_UNROLLED = 32
"""A polynomial with more coefficients is a loop."""


def _float64(x: Any) -> Value:
    return operands.real(x, "interp").promote(F64)


def _periodic(xp: Value, fp: Value, period: Value) -> tuple[Value, Value]:
    """The points of one period in order, and their neighbour on either side."""
    xp = xp.apply("remainder", period)
    ranks, last = order.argsort(xp, 0), xp.shape[0] - 1
    xp, fp = xp.gather({0: ranks}), fp.gather({0: ranks})
    around = [xp.narrow(0, last, ONE) - period, xp, xp.narrow(0, ZERO, ONE) + period]
    return xp.builder.concat(around, 0), fp.continued(0, ONE, ONE, "wrap")


def _interpolated(x: Value, xp: Value, fp: Value, left: Value | None, right: Value | None) -> Value:
    flat, last = manipulation.reshape(x, -1) if x.rank != 1 else x, xp.shape[0] - 1
    passed = order.searchsorted(xp, flat, "right")
    lower, upper = (passed - 1).apply("maximum", 0), passed.apply("minimum", x.builder.size(last))
    x0, x1, f0, f1 = (table.gather({0: k}) for table in (xp, fp) for k in (lower, upper))
    slope = (f1 - f0) / (x1 - x0)
    found = slope * (flat - x0) + f0
    # As in NumPy, where infinities give NaN from one end, the other end has its turn.
    found = found.apply("isnan").where(slope * (flat - x1) + f1, found)
    found = (found.apply("isnan") & f0.apply("equal", f1)).where(f0, found)
    # A point's own value is exact. Where the line gives just that, it stays, for its slope.
    signs = found.apply("signbit").apply("bitwise_xor", f0.apply("signbit"))
    found = (flat.apply("equal", x0) & (found.apply("not_equal", f0) | signs)).where(f0, found)
    found = (flat.apply("isnan") & x.builder.size(last).apply("greater", 0)).where(flat, found)
    for relation, end, beyond in (("less", ZERO, left), ("greater", last, right)):
        is_beyond = flat.apply(relation, xp.narrow(0, end, ONE))
        found = is_beyond.where(beyond, found) if beyond else found
    return found.reshape(x.shape)


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Value:
    if array(fp).dtype.is_complex:
        given = [None if y is None else array(y) for y in (fp, left, right)]
        parts = [y and y.real for y in given], [y and y.imag for y in given]
        real, imag = (interp(x, xp, own, low, high, period) for own, low, high in parts)
        return real.complex(imag)
    points, values = _float64(xp), _float64(fp)
    problem = "xp and fp must be vectors of one length"
    operands.require_shape("interp", values, points.shape[:1] or (ONE,), problem)
    operands.require_shape("interp", points, values.shape, problem)
    trace().require(at_least(points.shape[0], 1), "interp", "there must be at least one point")
    ends = [None if y is None else _float64(y) for y in (left, right)]
    length = None if period is None else _float64(period).apply("abs")
    for number in filter(None, (*ends, length)):
        operands.require_shape("interp", number, (), "left, right and period are numbers")
    if length:
        computed.refuse(length.apply("equal", 0), ShapeError, "interp: the period cannot be 0")
        (points, values), ends = _periodic(points, values, length), [None, None]

    def at(places: Value) -> Value:
        places = _float64(places)
        places = places.apply("remainder", length) if length else places
        return _interpolated(places, points, values, *ends)

    return byte_tables.mapped(at, array(x))


def _is_number(x: Any) -> bool:
    return not (array(x).rank if isinstance(x, TracedArray) else operands.is_sequence(x))


def _combined(f: Value, axis: int, start: Expr, length: Expr, weights: Sequence[Any]) -> Value:
    """Each weight times the next neighbour, from `start` on."""
    terms = (apply("multiply", w, f.narrow(axis, start + k, length)) for k, w in enumerate(weights))
    return functools.reduce(functools.partial(apply, "add"), terms)


def _quotient(f: Value, axis: int, start: Expr, length: Expr, apart: int, step: Any) -> Value:
    later, earlier = (f.narrow(axis, start + k, length) for k in (apart, 0))
    return apply("divide", apply("subtract", later, earlier), step)


def _even_slopes(f: Value, axis: int, step: Any, edge_order: int) -> list[Value]:
    """At the first sample, the inner ones, and the last. `step` may be a Python number."""
    n = f.shape[axis]
    inner = _quotient(f, axis, ZERO, n - 2, 2, 2.0 * step)
    if edge_order == 1:
        first, last = (_quotient(f, axis, start, ONE, 1, step) for start in (ZERO, n - 2))
    else:
        first = _combined(f, axis, ZERO, ONE, [c / step for c in (-1.5, 2.0, -0.5)])
        last = _combined(f, axis, n - 3, ONE, [c / step for c in (0.5, -2.0, 1.5)])
    return [first, inner, last]


def _uneven_slopes(f: Value, axis: int, steps: Value, edge_order: int) -> list[Value]:
    """The same, from the parabola through each three samples."""
    n = f.shape[axis]

    def pair(start: Expr, length: Expr) -> tuple[Value, Value, Value]:
        a, b = (steps.narrow(axis, start + k, length) for k in (0, 1))
        return a, b, a + b

    a, b, both = pair(ZERO, n - 2)
    inner = _combined(f, axis, ZERO, n - 2, [-b / (a * both), (b - a) / (a * b), a / (b * both)])
    if edge_order == 1:
        first, last = (
            _quotient(f, axis, k, ONE, 1, steps.narrow(axis, k, ONE)) for k in (ZERO, n - 2)
        )
        return [first, inner, last]
    a, b, both = pair(ZERO, ONE)
    weights = [-(2.0 * a + b) / (a * both), both / (a * b), -a / (b * both)]
    first = _combined(f, axis, ZERO, ONE, weights)
    a, b, both = pair(n - 3, ONE)
    weights = [b / (a * both), -both / (a * b), (2.0 * b + a) / (b * both)]
    return [first, inner, _combined(f, axis, n - 3, ONE, weights)]


def _with_gradient_of(general: Value, special: Value) -> Value:
    """`special`, which holds only for equal steps, and so cannot say what moving a sample does."""
    nothing = general.apply("isfinite").where(StopGradientOp.of(general) - general, 0)
    return StopGradientOp.of(special) - nothing


def _slopes(f: Value, axis: int, spacing: Any, edge_order: int) -> Value:
    problem = f"each axis needs {edge_order + 1} samples, but the shape is {trace().show(f.shape)}"
    trace().require(at_least(f.shape[axis], edge_order + 1), "gradient", problem)
    if _is_number(spacing):
        pieces = _even_slopes(f, axis, spacing, edge_order)
    else:
        places, problem = array(spacing), f"axis {axis} needs a step, or a place for each sample"
        operands.require_shape("gradient", places, (f.shape[axis],), problem)
        steps = selection.diff(places.promote(F64) if places.dtype.kind in "biu" else places)
        steps = steps.reshape(with_size((ONE,) * f.rank, axis, f.shape[axis] - 1))
        step = steps.narrow(axis, ZERO, ONE)
        # NumPy takes equal steps for one, so that a NaN does not reach its own slope.
        is_even = reductions.all_(steps.apply("equal", step))
        uneven = _uneven_slopes(f, axis, steps, edge_order)
        even = _even_slopes(f, axis, step, edge_order)
        pieces = [
            is_even.where(_with_gradient_of(b, a), b) for a, b in zip(even, uneven, strict=True)
        ]
    return f.builder.concat([x.promote(f.dtype) for x in pieces], axis, f.shape[axis])


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    value, degree = operands.built_in(f, "gradient"), operands.integer(edge_order, "edge_order")
    if value.dtype is BOOL:
        raise DTypeError("gradient is not defined for bool; convert with astype first")
    value = value.promote(F64) if value.dtype.is_integer else value
    axes, spacings = operands.axes(axis, value.rank, "gradient"), varargs or (1.0,)
    if len(spacings) == 1 and _is_number(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise DTypeError(f"gradient takes one step, or a spacing for each of its {len(axes)} axes")
    if degree not in (1, 2):
        raise ShapeError(f"gradient: edge_order is 1 or 2, not {degree}")
    found = tuple(_slopes(value, k, each, degree) for k, each in zip(axes, spacings, strict=True))
    return found[0] if len(found) == 1 else found


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Value:
    heights = array(y)
    k = operands.axis(axis, heights.rank, "trapezoid")
    if x is not None and (places := array(x)).rank == 1:
        dx = selection.diff(places)
        dx = dx.reshape(with_size((ONE,) * heights.rank, k, dx.shape[0]))
    elif x is not None:
        dx = selection.diff(places, axis=axis)
    length = trace().facts.maximum(heights.shape[k] - 1, 0)
    sides = apply("add", heights.narrow(k, ONE, length), heights.narrow(k, ZERO, length))
    return reductions.reduce("sum", apply("divide", apply("multiply", dx, sides), 2.0), axis)


def polyval(p: Any, x: Any) -> Value:
    coefficients, at, t = array(p), array(x), trace()
    if not coefficients.rank:
        raise DTypeError("polyval takes a sequence of coefficients, not one number")
    count = coefficients.shape[0]

    def step(y: Value, k: Expr) -> Value:
        coefficient = coefficients.narrow(0, k, ONE).reshape(coefficients.shape[1:])
        return apply("add", apply("multiply", y, at), coefficient)

    if count.is_constant and count.offset <= _MOST_UNROLLED:
        return functools.reduce(step, map(Expr.of, range(count.offset)), at.zeros())
    if t.foresee(at_least(count, 1), "for polyval") is False:
        return at.zeros()
    zeros = apply("add", at.zeros(), t.builder.full(0, coefficients.dtype, coefficients.shape[1:]))
    return folds.loop(count, zeros, lambda k, y: step(y, k))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.interp: interp,
    np.gradient: gradient,
    np.trapezoid: trapezoid,
    np.polyval: polyval,
}
