"""Sorting, partitioning and searching. `quantiles.py` has what is read off a sorted row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import TracedArray, array, trace
from opc.compiler.frontends.python.operations import manipulation, reductions
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, at_least, product
from opc.dialects.order import SHORT_ROW
from opc.dialects.reductions import identity
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, I64, U8, U64

_FEW_TESTS = 48
"""Up to this many, `isin` compares each element with all of them."""

_TABLE_SHARE = 6
"""It looks integers up in a table, if that has at most this many bytes for each element."""


def _rows(a: Any, axis: Any, operation: str) -> tuple[Value, int]:
    value = operands.built_in(a, operation)
    if axis is None:
        value, axis = value.reshape((product(value.shape),)), 0
    k = operands.axis(axis, value.rank, operation)
    prefer_short(value.shape[k])
    return value, k


def prefer_short(length: Expr) -> None:
    """A short row is sorted far faster if its length is compiled in, as a window's width can be."""
    if not length.is_constant and trace().likely(length) <= SHORT_ROW:
        trace().prefer_constant(length)


def _is_stable(operation: str, kind: Any, order: Any, stable: Any) -> bool:
    if order is not None:
        raise ShapeError(f"{operation}: order= names fields, and the array has none")
    if kind is None:
        return bool(stable)
    if stable is not None:
        raise ShapeError(f"{operation}: pass either kind= or stable=")
    if not isinstance(kind, str) or kind[:1].lower() not in ("q", "h", "m", "s"):
        raise ShapeError(f"{operation}: the kinds are quicksort, heapsort, mergesort and stable")
    return kind[0].lower() in "ms"


def _keys(x: Value) -> list[Value]:
    """The real arrays that order it, least significant first.

    NumPy puts complex numbers with a NaN last: R+nanj, then nan+Rj, and then nan+nanj.
    """
    if not x.dtype.is_complex:
        return [x]
    real, imag = (part.apply("isnan").cast(U8) for part in (x.real, x.imag))
    return [x.imag, x.real, real * 2 + imag]


def _by_keys(keys: Sequence[Value], axis: int) -> Value:
    def refined(order: Value, key: Value) -> Value:
        return order.gather({axis: key.gather({axis: order}).argsort(axis)})

    return reduce(refined, keys[1:], keys[0].argsort(axis))


def sort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Value:
    x, k = _rows(a, axis, "sort")
    # Of real numbers, only the two zeros show whether a sort is stable.
    if (_is_stable("sort", kind, order, stable) and x.dtype.is_inexact) or x.dtype.is_complex:
        return x.gather({k: _by_keys(_keys(x), k)})
    return x.sort(k)


def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Value:
    _is_stable("argsort", kind, order, stable)
    x, k = _rows(manipulation.at_least_rank(a, 1), axis, "argsort")
    return _by_keys(_keys(x), k)


def descending_order(x: Value, axis: int, count: Expr) -> Value:
    """The indices of the greatest elements, greatest first. Equal ones keep their order."""
    length = x.shape[axis]
    last = argsort(x.flip(axis), axis).narrow(axis, length - count, count)
    return x.builder.size(length - 1) - last.flip(axis)


def top_k(a: Any, k: Any, axis: Any, mode: str) -> tuple[Value, Value]:
    (x, axis), count = _rows(a, axis, "top_k"), operands.expr(k, "k")
    if mode not in ("largest", "smallest"):
        raise ShapeError(f"top_k: the mode is 'largest' or 'smallest', not {mode!r}")
    problem = f"k must be from 0 to the length of axis {axis} of shape {trace().show(x.shape)}"
    for condition in (at_least(count, 0), at_least(x.shape[axis], count)):
        trace().require(condition, "top_k", problem)
    if mode == "largest":
        indices = descending_order(x, axis, count)
    else:
        indices = argsort(x, axis).narrow(axis, ZERO, count)
    return x.gather({axis: indices}), indices


def lexsort(keys: Any, axis: Any = -1) -> Value:
    if isinstance(keys, Sequence) and not keys:
        raise DTypeError("lexsort needs at least one key")
    columns = [operands.built_in(x, "lexsort") for x in manipulation.pieces(keys, "lexsort")]
    for column in columns[1:]:
        operands.require_shape("lexsort", column, columns[0].shape)
    if not columns[0].rank:
        return trace().builder.full(0, I64)
    k = operands.axis(axis, columns[0].rank, "lexsort")
    return _by_keys([key for column in columns for key in _keys(column)], k)


def sort_complex(a: Any) -> Value:
    x = sort(a)
    is_narrow = x.dtype is dtypes.C64 or (x.dtype.is_integer and x.dtype.size <= 2)
    return x.promote(dtypes.C64 if is_narrow else dtypes.C128)


def _ranks(kth: Any, x: Value, axis: int, operation: str) -> Value:
    """As a vector, and counted from the front. NumPy checks none for an empty array."""
    t, length, elements = trace(), x.shape[axis], product(x.shape)
    problem = f"kth is out of bounds for axis {axis} of shape {t.show(x.shape)}"
    items = operands.listed(kth)
    if any(isinstance(k, TracedArray) and not isinstance(k, operands.Computed) for k in items):
        given, size = array(kth), t.builder.size(length)
        if not given.dtype.is_integer or given.rank > 1:
            raise DTypeError(f"{operation}: kth must be an integer, or a vector of them")
        ranks = operands.as_indices(given).reshape((product(given.shape),))
        ranks = ranks.apply("less", 0).where(ranks + size, ranks)
        fits = ranks.apply("greater_equal", 0) & ranks.apply("less", size)
        is_valid = reductions.all_(fits) | t.builder.size(elements).apply("equal", 0)
        t.check(is_valid.ssa, ShapeError, f"{operation}: {problem}")
        return ranks
    pieces = [t.builder.full(0, I64, (ZERO,))]
    for item in items:
        if isinstance(item, bool | np.bool_):
            raise ShapeError(f"{operation}: kth must be an integer, not a bool")
        k = operands.expr(item, "kth")
        spare = t.facts.minimum(length + k, length - 1 - k)
        t.require(at_least(t.facts.maximum(spare, -elements), 0), operation, problem)
        pieces.append(t.builder.size(t.facts.mod(k, length)).reshape((ONE,)))
    return t.builder.concat(pieces, 0)


def _partitioning(operation: str) -> Callable[..., Value]:
    gives_indices = operation == "argpartition"

    def function(
        a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
    ) -> Value:
        _is_stable(operation, None, order, None)
        if kind != "introselect":
            raise ShapeError(f"{operation}: the only kind is 'introselect', not {kind!r}")
        x, k = _rows(manipulation.at_least_rank(a, int(gives_indices)), axis, operation)
        ranks = _ranks(kth, x, k, operation)
        if x.dtype.is_complex:
            return (argsort if gives_indices else sort)(x, k)
        return x.argpartition(ranks, k) if gives_indices else x.partition(ranks, k)

    return function


def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Value:
    table, values = (operands.built_in(x, "searchsorted") for x in (a, v))
    if side not in ("left", "right"):
        raise ShapeError(f"searchsorted: the side is 'left' or 'right', not {side!r}")
    if table.rank != 1:
        raise ShapeError(f"searchsorted: it searches a vector, not {trace().show(table.shape)}")
    if sorter is not None:
        if not (given := array(sorter)).dtype.is_integer:
            raise DTypeError(f"searchsorted: the sorter must hold integers, not {given.dtype}")
        operands.require_shape("searchsorted", given, table.shape)
        places = operands.as_indices(given)
        # A negative index would count from the end, so it is moved out of range.
        places = places.apply("less", 0).where(places.builder.size(table.shape[0]), places)
        table = table.gather({0: places})
    dtype = operands.result_type([table, values])
    table, values = table.promote(dtype), values.promote(dtype)
    if dtype.is_complex:
        table, values = _as_ranks(table, values)
    return table.searchsorted(values, side)


def _as_ranks(table: Value, values: Value) -> tuple[Value, Value]:
    """Integers in the order of these complex numbers, and equal where they are."""
    both = table.builder.concat([table, values.reshape((product(values.shape),))], 0)
    places = argsort(both)
    repeats = []
    for part in (both.real.gather({0: places}), both.imag.gather({0: places})):
        last = part.shifted(0, 0)
        repeats.append(part.apply("equal", last) | part.apply("isnan") & last.apply("isnan"))
    ranks = (repeats[0] & repeats[1]).apply("bitwise_invert").cast(I64).scan("sum", 0)
    ranks = ranks.zeros().scatter("set", ranks, {0: places})
    (length,) = table.shape
    rest = ranks.narrow(0, length, product(values.shape))
    return ranks.narrow(0, ZERO, length), rest.reshape(values.shape)


def isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    *,
    kind: Any = None,
) -> Value:
    x, tests = (operands.built_in(each, "isin") for each in (element, test_elements))
    if kind not in (None, "sort", "table"):
        raise ShapeError(f"isin: the kind is None, 'sort' or 'table', not {kind!r}")
    are_whole = all(each.dtype.kind in "biu" for each in (x, tests))
    if kind == "table" and not are_whole:
        raise ShapeError("isin: the kind 'table' is only for bools and integers")
    dtype, tests = operands.result_type([x, tests]), tests.reshape((product(tests.shape),))
    if are_whole and dtype.kind == "f":  # Only uint64s below 2**63 can equal a signed integer.
        x = x.promote(I64)
        found = _is_among(x, tests.promote(I64)) & x.apply("greater_equal", 0)
    else:
        found = _is_among(x.promote(dtype), tests.promote(dtype))
    return found.apply("bitwise_invert") if invert else found


def _is_among(x: Value, tests: Value) -> Value:
    if x.dtype is BOOL:
        x, tests = x.cast(U8), tests.cast(U8)
    (count,), flat = tests.shape, x.reshape((product(x.shape),))
    if count.is_constant and count.offset <= _FEW_TESTS:
        each = (x.apply("equal", test) for test in manipulation.unstack(tests))
        return reduce(Value.__or__, each, x.builder.full(False, BOOL, x.shape))
    if not x.dtype.is_integer:
        return _search_for(flat, tests).reshape(x.shape)
    if x.dtype.size <= 2:
        return _look_up(flat, tests, x.dtype.limits[0], Expr.of(1 << 8 * x.dtype.size)).reshape(
            x.shape
        )
    t, room = trace(), _TABLE_SHARE * (count + flat.shape[0]) + 1
    low, high = (tests.reduce(kind, [0]).cast(I64).reshape(()) for kind in ("min", "max"))
    is_dense = (high - low).cast(U64).apply("less", t.builder.size(room).cast(U64)).ssa
    found = t.either(
        is_dense, lambda: _look_up(flat, tests, low, room), lambda: _search_for(flat, tests)
    )
    return found.reshape(x.shape)


def _look_up(x: Value, tests: Value, low: Value | int, room: Expr) -> Value:
    """In a table of `room` integers from `low` on, and one more place for all the others."""

    def place(numbers: Value) -> Value:
        above = (numbers.promote(I64) - low).cast(U64)
        return above.apply("minimum", x.builder.size(room).cast(U64)).cast(I64)

    table, marks = x.builder.full(False, BOOL, (room + 1,)), x.builder.full(True, BOOL, tests.shape)
    return table.scatter("set", marks, {0: place(tests)}).gather({0: place(x)})


def _search_for(x: Value, tests: Value) -> Value:
    """One more test at the end gives every search an element to compare with."""
    (count,) = tests.shape
    greatest = identity("min", x.dtype) if x.dtype.is_integer else np.nan
    padded = sort(tests.pad(0, ZERO, ONE, greatest))
    at = searchsorted(padded.narrow(0, ZERO, count), x)
    return padded.gather({0: at}).apply("equal", x) & at.apply("less", x.builder.size(count))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.sort: sort,
    np.argsort: argsort,
    np.lexsort: lexsort,
    np.sort_complex: sort_complex,
    np.partition: _partitioning("partition"),
    np.argpartition: _partitioning("argpartition"),
    np.searchsorted: searchsorted,
    np.isin: isin,
}
