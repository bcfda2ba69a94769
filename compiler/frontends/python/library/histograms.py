"""Sorting values into bins, and counting them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.library import byte_tables, order
from opc.compiler.frontends.python.numpy_versions import DIGITIZE_REFUSES_NAN
from opc.compiler.frontends.python.operands import Operand, TracedArray, array, as_dtype, trace
from opc.compiler.frontends.python.operations import manipulation, reductions, selection
from opc.compiler.frontends.python.operations.arithmetic import apply
from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, ZERO, Expr, at_least, product
from opc.runtime.errors import ShapeError, TraceError
from opc.runtime.types.dtypes import BOOL, F64, I32, I64, U8, DType


def _real(x: Any, operation: str) -> Value:
    value = operands.real(x, operation)
    return value.cast(U8) if value.dtype is BOOL else value.rounded()


def _steps(edges: Value, relation: str) -> Value:
    """Whether each edge compares so with the next."""
    length = trace().facts.maximum(edges.shape[0] - 1, 0)
    return apply(relation, *(edges.narrow(0, k, length) for k in (ZERO, ONE)))


def _any_step(edges: Value, relation: str) -> Value:
    return reductions.any_(_steps(edges, relation))


def _first_step(edges: Value, relation: str) -> Value:
    """The index of the first that is so, or else a larger one."""
    found, none = _steps(edges, relation), I64.limits[1]
    return reductions.reduce("min", found.where(found.coordinates(0), none), initial=none)


def _narrowed(indices: Value, count: Expr) -> Value:
    """As integers from 0 to `count`, by way of the dtype that is the cheapest to store."""
    if count.is_constant and count.offset <= I32.limits[1]:
        indices = indices.cast(I32)
    return indices.promote(I64)


@dataclass(frozen=True)
class _Bins:
    """Each holds its lower edge, and the last its upper edge too."""

    edges: Value

    @property
    def count(self) -> Expr:
        return self.edges.shape[0] - 1

    def of(self, x: Value) -> Value:
        """The bin of each element; or `count`, if it is in none."""
        none, last = x.builder.size(self.count), self.edges.narrow(0, self.count, ONE)
        found = order.searchsorted(self.edges, x, "right") - 1
        found = apply("equal", x, last).where(none - 1, found)
        return _narrowed(found.apply("less", 0).where(none, found), self.count)


@dataclass(frozen=True)
class _Spacing:
    """The edges of `np.linspace`, as a formula that needs no table."""

    first: Value
    last: Value
    count: Expr
    precision: DType
    dtype: DType

    def edge(self, number: Value) -> Value:
        number, count = number.promote(self.first.dtype), self.first.builder.size(self.count)
        count, rounded = count.cast(number.dtype), self._rounded
        step = rounded(rounded(self.last - self.first) / rounded(count))
        inner = rounded(rounded(rounded(number) * step) + self.first)
        return number.apply("equal", count).where(self.last, inner).promote(self.dtype)

    def _rounded(self, x: Value) -> Value:
        """Between 16-bit ends, NumPy rounds each step, which moves values to other bins."""
        return x.promote(self.precision).promote(x.dtype)

    def edges(self) -> Value:
        return self.edge(self.first.builder.iota(self.count + 1))


@dataclass(frozen=True)
class _EqualBins(_Bins):
    spacing: _Spacing
    whole_range: Sequence[Operand]
    """Its ends, if they are integers. Large ones compare exactly with integers, unlike floats."""

    def of(self, x: Value) -> Value:
        """Arithmetic finds the bin or its neighbour, and comparing with the edges decides."""
        spacing, working = self.spacing, working_dtype(self.edges.dtype)
        at, first, last = (
            y.promote(spacing.dtype).promote(working) for y in (x, spacing.first, spacing.last)
        )
        count = x.builder.size(self.count).cast(working)
        found = ((at - first) / (last - first) * count).apply("floor").apply("minimum", count - 1)
        lower, upper = (spacing.edge(k).promote(working) for k in (found, found + 1))
        found = at.apply("greater_equal", upper).where(found + 1, found)
        found = at.apply("less", lower).where(found - 1, found).apply("minimum", count - 1)
        is_whole = self.whole_range and x.dtype.is_integer
        given, low, high = (x, *self.whole_range) if is_whole else (at, first, last)
        is_inside = apply("greater_equal", given, low) & apply("less_equal", given, high)
        return _narrowed(is_inside.where(found, count), self.count)


def _ends(x: Value, given: Any, operation: str) -> list[Operand]:
    """The range as it is given, or else that of the values."""
    if given is not None:
        items = manipulation.unstack(given) if isinstance(given, TracedArray) else given
        ends = [operands.operand(end) for end in operands.listed(items)]
        if len(ends) != 2 or any(isinstance(end, Value) and end.rank for end in ends):
            raise ShapeError(f"{operation}: a range is two numbers, the lower and the upper end")
        return ends
    has_values = trace().foresee(at_least(x.shape[0], 1), f"for {operation}")
    if has_values is False:
        return [0, 1]
    ends = [x.reduce(kind, [0]).reshape(()) for kind in ("min", "max")]
    if has_values:
        return ends
    is_empty = x.builder.size(x.shape[0]).apply("equal", 0)
    return [array(end).unless(is_empty, default) for default, end in enumerate(ends)]


def _are_known(ends: Sequence[Any]) -> bool:
    return all(type(end) in (int, float) for end in ends)


def _spacing(
    ends: Sequence[Any], bins: Any, operation: str, dtype: DType | None = None
) -> _Spacing:
    count = operands.expr(bins, f"the bins of {operation}")
    trace().require(at_least(count, 1), operation, "there must be at least one bin")
    own = operands.result_type([*ends, 0.0])
    first, last = (as_dtype(end, own).promote(working_dtype(own)) for end in ends)
    problem = f"{operation}: the range must be finite, with its lower end first"
    if not _are_known(ends):
        is_finite = first.apply("isfinite") & last.apply("isfinite")
        computed.require(is_finite & first.apply("less_equal", last), ShapeError, problem)
    elif not -math.inf < ends[0] <= ends[1] < math.inf:
        raise ShapeError(problem)
    is_point = first.apply("equal", last)
    first, last = is_point.where(first - 0.5, first), is_point.where(last + 0.5, last)
    return _Spacing(first, last, count, own, dtype or own)


def _equal_bins(x: Value, bins: Any, given: Any) -> _Bins:
    ends = _ends(x, given, "histogram")
    dtype = operands.result_type([x, *ends, 0.0])
    spacing = _spacing(ends, bins, "histogram", dtype)
    edges, count = spacing.edges(), spacing.count
    problem = f"histogram: the range is too narrow for that many bins of {dtype}"
    if not (_are_known(ends) and count.is_constant):
        computed.refuse(_any_step(edges, "greater_equal"), ShapeError, problem)
    elif not _are_apart(ends, count.offset, dtype):
        raise ShapeError(problem)
    return _EqualBins(edges, spacing, ends if operands.result_type(ends).is_integer else ())


def _are_apart(ends: Sequence[Any], count: int, dtype: DType) -> bool:
    margin = 0.5 * (ends[0] == ends[1])
    with np.errstate(all="ignore"):
        edges = np.linspace(ends[0] - margin, ends[1] + margin, count + 1).astype(dtype.numpy)
    return not (edges[:-1] >= edges[1:]).any()


def _is_count(bins: Any, operation: str) -> bool:
    if isinstance(bins, str):
        raise TraceError(f"{operation} does not trace with bins={bins!r}; give a count or edges")
    is_traced = isinstance(bins, TracedArray | Value)
    return not (array(bins).rank if is_traced else operands.is_sequence(bins))


def _given_bins(bins: Any, operation: str) -> _Bins:
    if (edges := _real(bins, operation)).rank != 1:
        raise ShapeError(f"{operation}: edges must be a vector, not {trace().show(edges.shape)}")
    trace().require(at_least(edges.shape[0], 1), operation, "there must be at least one edge")
    computed.refuse(_any_step(edges, "greater"), ShapeError, f"{operation}: edges must increase")
    return _Bins(edges)


def _totals(indices: Value, count: Expr, weights: Value | None) -> Value:
    """For each number below `count`. An index that equals it is dropped."""
    weights = weights or indices.builder.full(1, I64, indices.shape)
    table = indices.builder.full(0, weights.dtype, (count + 1,))
    return table.scatter("sum", weights, {0: indices}).narrow(0, ZERO, count)


def _prepared(a: Any, bins: Any, range: Any, weights: Any) -> tuple[Value, _Bins, Value | None]:
    x, given = _real(a, "histogram"), None
    if weights is not None:
        given = operands.built_in(weights, "histogram")
        operands.require_shape("histogram", given, x.shape, "give one weight for each value")
        given = manipulation.reshape(given, -1)
    x = x.reshape((product(x.shape),))
    if _is_count(bins, "histogram"):
        return x, _equal_bins(x, bins, range), given
    return x, _given_bins(bins, "histogram"), given


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Value:
    return _prepared(a, bins, range, weights)[1].edges


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Value, Value]:
    x, found, given = _prepared(a, bins, range, weights)
    amounts = given and given.promote(
        I64 if given.dtype.kind in "biu" else operands.result_type([given, F64])
    )
    if byte_tables.suits(x):
        x, indices = byte_tables.split(x)
        amounts = _totals(indices, x.shape[0], amounts)
    counts = _totals(found.of(x), found.count, amounts).promote(given.dtype if given else I64)
    if density:
        per_width = apply("divide", counts, selection.diff(found.edges).promote(F64))
        counts = apply("divide", per_width, reductions.reduce("sum", counts))
    return counts, found.edges


def _items(given: Any) -> list[Any]:
    return list(manipulation.unstack(given) if isinstance(given, TracedArray) else given)


def _coordinates(sample: Any) -> list[Value]:
    """A vector for each dimension, all of one dtype."""
    if isinstance(sample, list | tuple) and sample and array(sample[0]).rank:
        columns = [_real(x, "histogramdd") for x in sample]
    elif (points := _real(sample, "histogramdd")).rank == 2:
        columns = list(manipulation.unstack(points, 1))
    else:
        columns = [manipulation.at_least_rank(points, 1)]
    for column in columns:
        problem = "each coordinate must be a vector, with one value for each point"
        operands.require_shape("histogramdd", column, columns[0].shape[:1], problem)
    return [column.promote(operands.result_type(columns)) for column in columns]


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Value, list[Value]]:
    name, columns = "histogramdd", _coordinates(sample)
    each = [bins] * len(columns) if _is_count(bins, name) else _items(bins)
    ranges = [None] * len(columns) if range is None else _items(range)
    if not 0 < len(columns) == len(each) == len(ranges):
        raise ShapeError(f"{name}: give bins and a range for each of {len(columns)} dimensions")
    axes = [
        _Bins(_spacing(_ends(x, ends, name), own, name).edges())
        if _is_count(own, name)
        else _given_bins(own, name)
        for x, own, ends in zip(columns, each, ranges, strict=True)
    ]
    amounts = None if weights is None else _real(weights, name).promote(F64)
    if amounts:
        operands.require_shape(name, amounts, columns[0].shape, "give one weight for each point")

    # Each axis has one more bin, for the points that are outside it.
    shape, size = tuple(axis.count for axis in axes), trace().builder.size
    flat, cells = size(ZERO), product(n + 1 for n in shape)
    for axis, x in zip(axes, columns, strict=True):
        flat = flat * size(axis.count + 1) + byte_tables.mapped(axis.of, x)
    counts = _totals(_narrowed(flat, cells), cells, amounts).reshape(tuple(n + 1 for n in shape))
    counts = counts.slice((ZERO,) * len(shape), (1,) * len(shape), shape).promote(F64)
    if density:
        total = reductions.reduce("sum", counts)
        for k, axis in enumerate(axes):
            widths = selection.diff(axis.edges).promote(F64)
            counts /= widths.reshape((shape[k], *(ONE,) * (len(shape) - 1 - k)))
        counts /= total
    return counts, [axis.edges for axis in axes]


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Value, ...]:
    if isinstance(bins, TracedArray) and array(bins).rank:
        is_shared = trace().decide(at_least(array(bins).shape[0], 3), "for histogram2d")
    else:
        is_shared = operands.is_sequence(bins) and len(bins) > 2
    counts, edges = histogramdd([x, y], [bins] * 2 if is_shared else bins, range, density, weights)
    return counts, *edges


def digitize(x: Any, bins: Any, right: Any = False) -> Value:
    if (edges := _real(bins, "digitize")).rank != 1:
        raise ShapeError(f"digitize: bins must be a vector, not {trace().show(edges.shape)}")
    # As in NumPy, the first step decides, and one to or from a NaN falls.
    falls = _first_step(edges, "not_equal").apply("less", _first_step(edges, "less"))
    turns = falls.where(_any_step(edges, "less"), _any_step(edges, "greater"))
    if DIGITIZE_REFUSES_NAN:
        are_ordered = reductions.all_(_steps(edges, "less_equal") | _steps(edges, "greater"))
        turns = turns.unless(are_ordered.apply("bitwise_invert"), True)
    computed.refuse(turns, ShapeError, "digitize: bins must increase or decrease monotonically")
    rising, count = falls.where(edges.flip(0), edges), edges.builder.size(edges.shape[0])

    def bin_of(values: Value) -> Value:
        found = order.searchsorted(rising, values, "left" if right else "right")
        return falls.where(count - found, found)

    return byte_tables.mapped(bin_of, _real(x, "digitize"))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.histogram: histogram,
    np.histogram_bin_edges: histogram_bin_edges,
    np.histogram2d: histogram2d,
    np.histogramdd: histogramdd,
    np.digitize: digitize,
}
