"""The order in which NumPy would lay out the axes of a new array.

It is a guess, on which no element depends: a result that has it is spared a transpose.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.memory import Place, Stored
from opc.compiler.frontends.python.strides import Order, dense_in
from opc.runtime import tree

_Steps = list[int]
"""The magnitudes of an array's strides. An axis that has no say in the order has 0."""

_ELEMENTWISE: set[Callable[..., Any]] = {
    *(np.where, np.clip, np.nan_to_num, np.isclose, np.isposinf, np.isneginf, np.fix, np.angle),
    *(np.concatenate, np.vstack, np.hstack, np.append),
}
"""The functions whose result follows all of their operands, as a ufunc's does."""

_COPYING: set[Callable[..., Any]] = {
    *(np.astype, np.copy, np.array, np.sort, np.partition, np.cumsum, np.cumprod),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like),
}
"""Those that follow the first."""

_C_OR_FORTRAN: set[Callable[..., Any]] = {np.round, np.around, np.pad}
"""Those that follow it only if it is contiguous."""

_REDUCING: set[Callable[..., Any]] = {
    *(np.sum, np.prod, np.min, np.max, np.amin, np.amax, np.any, np.all),
    *(np.mean, np.var, np.std),
}


def of(place: Place) -> Order | None:
    """That of a copy of it, unless this is C order or only NumPy knows."""
    steps = _steps(place)
    order = steps and _sorted([steps], len(steps))
    long = [k for k in order or () if place.latest.shape[k] != 1]
    return order if order and long != sorted(long) else None


def follow_function(result: Any, function: Callable[..., Any], given: Mapping[str, Any]) -> None:
    """`given` has the function's arguments by name."""
    if not _is_open(result):
        return
    first = next(iter(given.values()), None)
    axis, rank = given.get("axis"), result.place.latest.rank
    if (named := given.get("order", "K")) in ("C", "F"):
        result.place.guess_order(tuple(range(rank))[:: 1 if named == "C" else -1])
    elif function in _ELEMENTWISE or (function is np.stack and axis in (None, 0)):
        follow(result, given)
    elif named != "K" or not isinstance(first, Stored):
        return
    elif function in _COPYING or (function is np.roll and axis is not None):
        follow(result, first)
    elif function in _C_OR_FORTRAN and _is_fortran(first.place):
        result.place.guess_order(tuple(reversed(range(rank))))
    elif function in _REDUCING and "where" not in given:
        follow_reduction(result, first, axis)


def follow(result: Any, given: Any) -> None:
    """For an elementwise function of the arrays in `given`."""
    if _is_open(result) and (known := _all_steps(given)):
        rank = result.place.latest.rank
        if all(len(x) <= rank for x in known):
            result.place.guess_order(_sorted([[0] * (rank - len(x)) + x for x in known], rank))


def follow_reduction(result: Any, source: Any, axis: Any) -> None:
    if not (_is_open(result) and isinstance(source, Stored) and (steps := _steps(source.place))):
        return
    order = _sorted([steps], len(steps))
    if result.place.latest.rank < len(steps):
        gone = operands.axes(axis, len(steps), "a reduction")
        kept = [k for k in range(len(steps)) if k not in gone]
        order = tuple(kept.index(k) for k in order if k in kept)
    result.place.guess_order(order)


def follow_gather(result: Stored, source: Stored, axis: int) -> None:
    """NumPy puts the indexed axis first, which is a transpose unless it is first already."""
    if (order := of(source.place)) and order[0] == axis:
        result.place.guess_order(order)


def _is_fortran(place: Place) -> bool:
    array, likely = place.latest, operands.trace().likely
    dense = dense_in(tuple(reversed(range(array.rank))), array.shape, array.dtype.size)
    return list(map(likely, place.likely_strides() or ())) == list(map(likely, dense))


def _is_open(result: Any) -> bool:
    return isinstance(result, Stored) and not result.place.in_order


def _all_steps(given: Any) -> list[_Steps]:
    """Of each array in it, if all are known."""
    arrays = [x for _, x in tree.leaves(given) if isinstance(x, Stored | np.ndarray)]
    found = [_steps(x.place if isinstance(x, Stored) else x) for x in arrays]
    return [] if None in found else [x for x in found if x is not None]


def _steps(array: Place | np.ndarray[Any, Any]) -> _Steps | None:
    if isinstance(array, np.ndarray):
        return [abs(x) * (n != 1) for n, x in zip(array.shape, array.strides, strict=True)]
    if (found := array.likely_strides()) is None:
        return None
    pairs = zip(array.latest.shape, found, strict=True)
    return [abs(operands.trace().likely(x)) * (n != 1) for n, x in pairs]


def _sorted(arrays: Sequence[_Steps], rank: int) -> Order:
    """As NumPy's iterator does: by insertion from the last axis. C order wins a conflict."""
    order: list[int] = []
    for axis in reversed(range(rank)):
        place = 0
        for k, other in enumerate(order):
            votes = [x[axis] < x[other] for x in arrays if x[axis] and x[other]]
            if not all(votes):
                break
            place = k + 1 if votes else place
        order.insert(place, axis)
    return tuple(order)
