"""Medians, quantiles and percentiles. Each takes NumPy's steps, so that it rounds as NumPy does."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.library import order
from opc.compiler.frontends.python.operands import TracedArray, trace
from opc.compiler.frontends.python.operations import arithmetic, reductions
from opc.compiler.frontends.python.operations.numpy_reductions import refuse_out
from opc.compiler.frontends.python.scalars import Symbolic, SymbolicFloat
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, ZERO, Expr, Shape, at_least, product, reduced_shape
from opc.runtime import tree
from opc.runtime.errors import BoundsError, DTypeError, ShapeError
from opc.runtime.types.dtypes import F64, I64


@dataclass(frozen=True)
class _Rows:
    """An array whose reduced axes have become one, which is the last."""

    x: Value
    axes: list[int]
    shape: Shape
    """Of the result, for one quantile."""
    omits_nan: bool

    @staticmethod
    def of(value: Value, axis: Any, keepdims: Any, operation: str) -> _Rows:
        axes = sorted(operands.axes(axis, value.rank, operation))
        kept = tuple(size for k, size in enumerate(value.shape) if k not in axes)
        shape = reduced_shape(value.shape, axes) if keepdims else kept
        omits_nan = operation.startswith("nan") and value.dtype.is_inexact
        order.prefer_short(product(value.shape[k] for k in axes))
        return _Rows(value.merged(axes), axes, shape, omits_nan)

    @property
    def axis(self) -> int:
        return self.x.rank - 1

    @property
    def length(self) -> Expr:
        return self.x.shape[-1]

    def count(self) -> Value:
        """Of the elements that have a rank."""
        size = self.x.builder.size(self.length).reshape((ONE,) * self.x.rank)
        if not self.omits_nan:
            return size
        return size - self.x.apply("isnan").cast(I64).reduce("sum", [self.axis])

    def is_never_empty(self) -> bool:
        """`jit` compiles again for an empty row, which a Program cannot."""
        return trace().promise(at_least(self.length, 1), "for a quantile")

    def filled(self) -> Value:
        """An empty row gets one element, so that rank 0 is there to read."""
        if self.is_never_empty():
            return self.x
        fill = math.nan if self.x.dtype.is_inexact else 0
        return self.x.pad(self.axis, ZERO, 1 - trace().facts.minimum(self.length, 1), fill)

    def at(self, *ranks: Value) -> list[Value]:
        """The elements of these ranks."""
        x = self.filled()
        listed = x.builder.concat([rank.reshape((product(rank.shape),)) for rank in ranks], 0)
        parted = order.sort(x) if x.dtype.is_complex else x.partition(listed, self.axis)
        return [parted.gather({self.axis: rank}) for rank in ranks]

    def middle(self) -> list[Value]:
        """The lower and the upper median."""
        if self.omits_nan:
            count = self.count()
            ends = (count - 1).apply("maximum", 0), count
            return self.at(*(end.apply("floor_divide", 2) for end in ends))
        x, facts = self.filled(), trace().facts
        low, high = (facts.floordiv(x.shape[-1] - k, 2) for k in (1, 0))
        both = order.sort(x).narrow(self.axis, low, high - low + 1)
        return [both.narrow(self.axis, k, ONE) for k in (ZERO, high - low)]

    def or_nan(self, found: Value) -> Value:
        """NaN for each row that has one, unless those are omitted."""
        if self.omits_nan or not self.x.dtype.is_inexact:
            return found
        greatest = self.x.reduce("max", [self.axis])
        return greatest.apply("isnan").where(greatest.promote(found.dtype), found)


def _median(operation: str) -> Callable[..., Value]:
    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        keepdims: Any = False,
    ) -> Value:
        refuse_out(operation, out)
        rows = _Rows.of(operands.built_in(a, operation), axis, keepdims, operation)
        dtype, count = rows.x.dtype if rows.x.dtype.is_inexact else F64, rows.count()
        low, high = (each.promote(dtype) for each in rows.middle())
        found = (count & count.like(1)).apply("equal", 1).where(low, (low + high) / 2)
        found = (
            found if rows.x.dtype.is_inexact else found.unless(count.apply("equal", 0), math.nan)
        )
        return rows.or_nan(found).reshape(rows.shape)

    return function


def _plotting(alpha: float, beta: float) -> Callable[[Value, Value], Value]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest(n: Value, q: Value) -> Value:
    """Of two that are as close, the one of even order, which is an odd index."""
    index = n * q - 1 - 0.5
    below = index.apply("floor")
    stays = index.apply("equal", below) & below.apply("remainder", 2).apply("equal", 1)
    return stays.where(below, below + 1)


def _midpoint(n: Value, q: Value) -> Value:
    return 0.5 * (((n - 1) * q).apply("floor") + ((n - 1) * q).apply("ceil"))


_PICKING: dict[str, Callable[[Value, Value], Value]] = {
    "inverted_cdf": lambda n, q: (n * q - 1).apply("ceil"),
    "closest_observation": _closest,
    "lower": lambda n, q: ((n - 1) * q).apply("floor"),
    "higher": lambda n, q: ((n - 1) * q).apply("ceil"),
    "nearest": lambda n, q: ((n - 1) * q).apply("round"),
}
"""For each method that picks one element: its rank among `n`."""

_INTERPOLATING: dict[str, Callable[[Value, Value], Value]] = {
    "averaged_inverted_cdf": lambda n, q: n * q - 1,
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(0.5, 0.5),
    "weibull": _plotting(0, 0),
    "linear": lambda n, q: (n - 1) * q,
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
    "midpoint": _midpoint,
}
"""For each of the others: a rank that may have a fraction."""


def _fractions(q: Any, whole: int, operation: str) -> Value:
    """From 0 to 1. They are checked now if they are known, and otherwise by the program."""
    given, problem = operands.real(q, operation), f"{operation}: q must be from 0 to {whole}"
    if given.rank > 2:
        raise ShapeError(f"{operation}: q must be a number or a vector")
    if isinstance(q, SymbolicFloat) and q.can_be_guarded:
        is_valid = 0 <= cast("float", q) <= whole
    elif any(isinstance(x, TracedArray | Symbolic) for _, x in tree.leaves(q)):
        fits = arithmetic.apply("greater_equal", given, 0) & arithmetic.apply(
            "less_equal", given, whole
        )
        trace().check(reductions.all_(fits).ssa, ShapeError, problem)
        is_valid = True
    else:
        is_valid = bool(np.all((np.asarray(q) >= 0) & (np.asarray(q) <= whole)))
    if not is_valid:
        raise ShapeError(problem)
    return given if whole == 1 else arithmetic.apply("divide", given, whole)


def _unweighted(rows: _Rows, q: Value, method: str, is_weak: bool) -> Value:
    count = rows.count()

    def rank(index: Value) -> Value:
        return index.cast(I64).apply("minimum", count - 1).apply("maximum", 0)

    if q.dtype.kind != "f":
        q, method = q.cast(F64), "lower" if method == "linear" else method
    index = (_PICKING | _INTERPOLATING)[method](count.cast(q.dtype), q)
    if method in _PICKING:
        return rows.at(rank(index))[0]
    below = index.apply("floor")
    share = index - below
    if method == "averaged_inverted_cdf":
        share = share.apply("equal", 0).where(share.like(0.5), 1)
    low, high = rows.at(rank(below), rank(below + 1))
    gap = arithmetic.apply("subtract", high, low)
    dtype = operands.result_type([gap, 0.0 if is_weak else share])
    low, high, gap = (each.promote(dtype) for each in (low, high, gap))
    near, far = (each.promote(working_dtype(dtype)).demote(dtype) for each in (share, 1 - share))
    return share.apply("less", 0.5).where(low + gap * near, high - gap * far)


def _weighted(rows: _Rows, q: Value, weights: Value, operation: str) -> Value:
    """The first element at which the weights so far reach `q` of their total."""
    x, axis, t = rows.x, rows.axis, trace()
    weights = weights.promote(F64).broadcast(x.shape)
    is_signed = reductions.any_(weights.apply("less", 0))
    t.check(is_signed.apply("bitwise_invert").ssa, ShapeError, f"{operation}: a weight is negative")
    at = x.argsort(axis)
    weights = weights.unless(x.apply("isnan"), 0) if rows.omits_nan else weights
    running = weights.gather({axis: at}).scan("sum", axis)
    total = running.narrow(axis, rows.length - 1, ONE)
    is_usable = (total / total).apply("equal", 1) | rows.count().apply("equal", 0)
    problem = f"{operation}: the weights have a NaN or an infinity, or are all 0"
    t.check(reductions.all_(is_usable).ssa, ShapeError, problem)
    q = q if q.dtype.kind == "f" else q.cast(F64)
    shares = (running / total).promote(q.dtype)
    shares = shares.unless(shares.apply("equal", 0), -1)
    found = shares.searchsorted(q.broadcast(with_size(x.shape, axis, q.shape[-1])))
    return x.gather(
        {axis: at.gather({axis: found.apply("minimum", t.builder.size(rows.length - 1))})}
    )


def _laid_like(rows: _Rows, weights: Value, whole: Value, axis: Any, operation: str) -> Value:
    """They have the array's shape, or else that of the reduced axes, in the order given."""
    if weights.rank == whole.rank and trace().show(weights.shape) == trace().show(whole.shape):
        operands.require_shape(operation, weights, whole.shape)
        return weights.merged(rows.axes)
    if axis is None:
        raise DTypeError(f"{operation}: weights of another shape than the array's need an axis")
    given = operands.axes(axis, whole.rank, operation)
    operands.require_shape(operation, weights, tuple(whole.shape[k] for k in given))
    return weights.merged([given.index(k) for k in rows.axes])


def _quantile(operation: str) -> Callable[..., Value]:
    def function(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: Any = "linear",
        keepdims: Any = False,
        *,
        weights: Any = None,
    ) -> Value:
        refuse_out(operation, out)
        value = operands.real(a, operation)
        fractions = _fractions(q, 100 if "percentile" in operation else 1, operation)
        if method not in (methods := [*_PICKING, *_INTERPOLATING]):
            raise ShapeError(f"{operation}: the methods are {', '.join(methods)}; not {method!r}")
        if weights is not None and method != "inverted_cdf":
            raise ShapeError(f"{operation}: only the method 'inverted_cdf' takes weights")
        rows, t = _Rows.of(value, axis, keepdims, operation), trace()
        if operation.startswith("nan") and product(value.shape) == 0:
            return reductions.mean(value, axis, None, keepdims)  # As NumPy does, whatever `q` is.
        if not rows.omits_nan or weights is not None:
            t.require(at_least(rows.length, 1), operation, "an empty row has none", BoundsError)
        listed = fractions.reshape((*(ONE,) * rows.axis, product(fractions.shape)))
        if weights is None:
            found = _unweighted(rows, listed, method, q.__class__ in (int, float))
        else:
            laid = _laid_like(rows, operands.real(weights, operation), value, axis, operation)
            found = _weighted(rows, listed, laid, operation)
        found = rows.or_nan(found).transpose([rows.axis, *range(rows.axis)])
        return found.reshape((*fractions.shape, *rows.shape))

    return function


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{f: _median(f.__name__) for f in (np.median, np.nanmedian)},
    **{
        f: _quantile(f.__name__)
        for f in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile)
    },
}
