"""Cursors over tuples of indices: `itertools.product` and its kin, and `np.ndindex`.

Each is one loop, which works out its tuple from the number of the iteration.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.interpreter.cursors import (
    Cursor,
    Indexed,
    Range,
    Zipped,
    make_range,
    over,
)
from opc.compiler.frontends.python.interpreter.heap import pin
from opc.compiler.frontends.python.interpreter.values import call, has_type, session
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.builder import Value
from opc.dialects.expr import at_least, product
from opc.runtime.types.dtypes import F64, I64

_MOST_CHOSEN = 4
"""For more, the estimate in `_largest` could be off by more than 1."""


def _pool(items: Any) -> Indexed | None:
    """itertools takes all the items at once, and an element is then a copy."""
    if type(items) is Tracer:
        return over(call(np.copy, items) if items.ndim == 1 else items)
    return over(items) if has_type(items, range | Range) else None


def _combinations(iterable: Any, r: Any, *, repeats: bool = False) -> Cursor | None:
    if type(r) is not int or not 1 <= r <= _MOST_CHOSEN or (pool := _pool(iterable)) is None:
        return None
    t, spare = session().trace, (r - 1) * repeats
    length = t.facts.maximum(pool.length, 0)
    n = length + spare
    count = t.facts.floordiv(product(n - k for k in range(r)), math.factorial(r))

    def at(k: Any) -> tuple[Any, ...]:
        """Counted from the end, the number of a combination is a sum of binomial coefficients."""
        rest, found = count - 1 - operands.expr(k, "an index"), list[Any]()
        if not t.varies(rest):
            left, size = t.specialise(rest), t.specialise(n)
            for chosen in range(r, 0, -1):
                ways = functools.partial(_ways, chosen)
                c = bisect.bisect_right(range(size), left, key=ways) - 1
                left -= math.comb(c, chosen)
                found.append(size - 1 - c - len(found) * repeats)
        else:
            value = t.builder.size(rest)
            for chosen in range(r, 0, -1):
                value -= _binomial(largest := _largest(value, chosen), chosen)
                index = t.builder.size(n - 1 - len(found) * repeats) - largest
                found.append(computed.size(t, t.bind(index, t.facts.maximum(length - 1, 0))))
        return tuple(map(pool.at, found))

    return Indexed(count, at, is_array=False)


def _ways(r: int, c: int) -> int:
    return math.comb(c, r)


def _binomial(c: Value, r: int) -> Value:
    found = c
    for k in range(1, r):
        found = (found * (c - k)).apply("floor_divide", k + 1)
    return found


def _largest(most: Value, r: int) -> Value:
    """The largest c whose `math.comb(c, r)` is no more than that."""
    if r == 1:
        return most
    scaled = most.cast(F64) * math.factorial(r)
    root = scaled.apply("sqrt") if r == 2 else scaled.apply("pow", 1 / r)
    c = (root + (r - 1) / 2).cast(I64).apply("maximum", r - 1)
    c -= _binomial(c, r).apply("greater", most).cast(I64)
    return c + _binomial(c + 1, r).apply("less_equal", most).cast(I64)


def _permutations(iterable: Any, r: Any = None) -> Cursor | None:
    if type(r) is not int or r != 2 or (pool := _pool(iterable)) is None:
        return None
    t = session().trace
    others = t.facts.maximum(pool.length - 1, 0)

    def at(k: Any) -> tuple[Any, ...]:
        flat = operands.expr(k, "an index")
        i, j = t.facts.floordiv(flat, others), t.facts.mod(flat, others)
        j += t.facts.minimum(t.facts.maximum(j - i + 1, 0), 1)  # It skips i.
        return pool.at(computed.size(t, i)), pool.at(computed.size(t, j))

    return Indexed(others * (others + 1), at, is_array=False)


def _grid(*axes: Any, repeat: Any = 1) -> Cursor | None:
    """As `itertools.product`, over ranges and arrays."""
    axes *= pin(repeat)
    found = [x for axis in axes if (x := _pool(axis))]
    if not found or len(found) < len(axes):
        return None
    t = session().trace
    lengths = tuple(t.facts.maximum(x.length, 0) for x in found)

    def at(k: Any) -> tuple[Any, ...]:
        flat, items = operands.expr(k, "an index"), []
        for axis, length in zip(found[:0:-1], lengths[:0:-1], strict=True):
            items.append(axis.at(computed.size(t, t.facts.mod(flat, length))))
            flat = t.facts.floordiv(flat, length)
        return found[0].at(computed.size(t, flat)), *items[::-1]

    return Indexed(product(lengths), at, is_array=False)


def _indices(*shape: Any) -> Cursor | None:
    sizes = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    are_known = all(
        isinstance(x, int) and computed.holds(at_least(operands.expr(x, "a size"), 0)) is True
        for x in sizes
    )
    return _grid(*map(make_range, sizes)) if are_known else None


def _elements(arr: Any) -> Cursor | None:
    """As `np.ndenumerate`."""
    if type(arr) is not Tracer or (indices := _indices(arr.shape)) is None:
        return None
    return Zipped([indices], lambda _, at: (at[0], call(operator.getitem, arr, at[0])))


MAKERS: dict[int, Callable[..., Any]] = {
    id(itertools.product): _grid,
    id(itertools.combinations): _combinations,
    id(itertools.combinations_with_replacement): functools.partial(_combinations, repeats=True),
    id(itertools.permutations): _permutations,
    id(np.ndindex): _indices,
    id(np.ndenumerate): _elements,
}
"""As `cursors.MAKERS`."""
