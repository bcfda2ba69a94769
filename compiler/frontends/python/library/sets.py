"""The `unique` family and the operations on sets: a sort, and then a mask of where runs start."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.library import order
from opc.compiler.frontends.python.library.filtering import along, flat
from opc.compiler.frontends.python.operands import array, trace
from opc.compiler.frontends.python.operations import arithmetic, manipulation, masks
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, product
from opc.runtime.types.dtypes import BOOL, I64, U8


class _Runs(NamedTuple):
    """Of equal items along the first axis, once that is sorted."""

    items: Value
    permutation: Value
    """It sorts them, and is stable."""
    starts: Value
    """Whether each differs from the one before."""

    def values(self) -> Value:
        return along(self.items, 0, self.starts)

    def indices(self) -> Value:
        return along(self.permutation, 0, self.starts)

    def inverse(self) -> Value:
        numbers = self.starts.cast(I64).scan("sum", 0) - 1
        return numbers.zeros().scatter("set", numbers, {0: self.permutation})

    def counts(self) -> Value:
        begins = masks.true_indices(self.starts)
        ends = begins.pad(0, ZERO, ONE, begins.builder.size(self.items.shape[0]))
        return ends.narrow(0, ONE, begins.shape[0]) - begins


def _neighbours(items: Value) -> tuple[Value, Value]:
    """Each but the last, and the one after it."""
    pairs = trace().facts.maximum(items.shape[0] - 1, 0)
    return items.narrow(0, ZERO, pairs), items.narrow(0, ONE, pairs)


def _starts(items: Value, equal_nan: bool) -> Value:
    before, after = _neighbours(items)
    differs = arithmetic.apply("not_equal", before, after)
    if equal_nan and items.dtype.is_inexact:  # NaNs come last.
        differs = differs.unless(before.apply("isnan"), False)
    if items.rank > 1:
        differs = differs.cast(U8).reduce("max", [1]).cast(BOOL).reshape(differs.shape[:1])
    return differs.pad(0, ONE, ZERO, True).narrow(0, ZERO, items.shape[0])


def _runs(x: Any, equal_nan: bool, *, is_stable: bool) -> _Runs:
    """Equal elements may differ in their bits, so those that go with indices are gathered."""
    value = flat(operands.built_in(x, "unique").rounded())
    permutation = order.argsort(value, 0)
    items = value.gather({0: permutation}) if is_stable else order.sort(value, 0)
    return _Runs(items, permutation, _starts(items, equal_nan))


def _runs_of_rows(table: Value) -> _Runs:
    rows, keys = table.shape[0], manipulation.unstack(table, 1)[::-1]
    permutation = order.lexsort(keys) if keys else table.builder.iota(rows)
    items = table.gather({0: permutation.reshape((rows, ONE))})
    return _Runs(items, permutation, _starts(items, equal_nan=False))


def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    value = operands.built_in(ar, "unique").rounded()
    k = None if axis is None else operands.axis(axis, value.rank, "unique")
    if k is None or value.rank == 1:
        runs = _runs(value, bool(equal_nan), is_stable=bool(return_index or return_inverse))
        values, shape = runs.values(), value.shape
    else:
        length, *rest = (value := manipulation.moveaxis(value, k, 0)).shape
        runs, shape = _runs_of_rows(value.reshape((length, product(rest)))), (length,)
        values = runs.values()
        values = manipulation.moveaxis(values.reshape((values.shape[0], *rest)), 0, k)
    results = [values]
    results += [runs.indices()] if return_index else []
    results += [runs.inverse().reshape(shape)] if return_inverse else []
    results += [runs.counts()] if return_counts else []
    return tuple(results) if len(results) > 1 else values


def standard(function: Callable[..., Any], x: Any, /) -> Any:
    """One of the standard's four, under which each NaN is distinct."""
    kind = type(function(np.zeros(0)))
    fields = getattr(kind, "_fields", ())
    wanted = (name in fields for name in ("indices", "inverse_indices", "counts"))
    found = unique(x, *wanted, equal_nan=False)
    return kind(*found) if fields else found


def _distinct(x: Any, assume_unique: Any) -> Value:
    return flat(array(x)) if assume_unique else unique(x)


def _intersect1d(
    ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False
) -> Any:
    parts = [_distinct(x, assume_unique) for x in (ar1, ar2)]
    runs = _runs(manipulation.concat(parts), equal_nan=False, is_stable=bool(return_indices))
    is_shared = arithmetic.apply("equal", *_neighbours(runs.items))
    values = along(_neighbours(runs.items)[0], 0, is_shared)
    if not return_indices:
        return values
    first, second = (along(x, 0, is_shared) for x in _neighbours(runs.permutation))
    found = first, second - second.builder.size(parts[0].shape[0])
    if assume_unique:
        return values, *found
    firsts = (unique(x, return_index=True)[1] for x in (ar1, ar2))
    return values, *(x.gather({0: at}) for x, at in zip(firsts, found, strict=True))


def _setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Value:
    both = manipulation.concat([_distinct(x, assume_unique) for x in (ar1, ar2)])
    items, _, starts = _runs(both, equal_nan=False, is_stable=False)
    ends = starts.pad(0, ZERO, ONE, True).narrow(0, ONE, items.shape[0])
    return along(items, 0, starts & ends)


def _setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Value:
    items = _distinct(ar1, assume_unique)
    return along(items, 0, order.isin(items, ar2, invert=True))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.unique: unique,
    **{
        function: functools.partial(standard, function)
        for function in (np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values)
    },
    np.union1d: lambda ar1, ar2: unique(manipulation.concat([array(ar1), array(ar2)], None)),
    np.intersect1d: _intersect1d,
    np.setxor1d: _setxor1d,
    np.setdiff1d: _setdiff1d,
}
