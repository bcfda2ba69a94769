"""Python's `min`, `max`, `sum`, `any` and their kin, where the items are run-time values.

The interpreter follows the plain functions here as it does a user's, and so compiles their loops.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_COMPENSATES = sys.version_info >= (3, 12)

_MOST_PARTIALS = 2100
"""Each has a bit of its own, and the floats span fewer than this."""


def folded(step: Callable[[Any, Any], Any], items: Iterable[Any], state: Any) -> Any:
    for item in items:
        state = step(state, item)
    return state


def added(state: tuple[Any, Any], item: Any) -> tuple[Any, Any]:
    """From Python 3.12, `sum` keeps what rounding loses of Python floats."""
    old, lost = state
    new = old + item
    if _COMPENSATES and type(new) is float and type(item) is float:
        lost += (old - new) + item if abs(old) >= abs(item) else (item - new) + old
    return new, lost


def corrected(state: tuple[Any, Any]) -> Any:
    found, lost = state
    return found + lost if lost and math.isfinite(lost) else found


def least(
    items: Iterable[Any], /, *, key: Callable[[Any], Any] | None = None, **default: Any
) -> Any:
    best = None
    for item in items:
        score = item if key is None else key(item)
        if best is None or score < best[0]:
            best = score, item
    return _found(best, "min", default)


def greatest(
    items: Iterable[Any], /, *, key: Callable[[Any], Any] | None = None, **default: Any
) -> Any:
    best = None
    for item in items:
        score = item if key is None else key(item)
        if best is None or score > best[0]:
            best = score, item
    return _found(best, "max", default)


def _found(best: tuple[Any, Any] | None, name: str, options: dict[str, Any]) -> Any:
    if best is not None:
        return best[1]
    if "default" in options:
        return options["default"]
    raise ValueError(name + "() iterable argument is empty")


def some(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def every(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def first(found: tuple[Any] | None, *default: Any) -> Any:
    """What `next` makes of a generator's first item, or of the lack of one."""
    if found is not None:
        return found[0]
    if not default:
        raise StopIteration
    return default[0]


def contains(array: Any, value: Any) -> bool:
    return bool(np.any(array == value))


def ordered(vector: Any, reverse: Any = False) -> list[Any]:
    """As `sorted`, which keeps equal items in their order even where it reverses."""
    step = -1 if reverse else 1
    items = []
    for item in np.sort(vector[::step], stable=True)[::step]:
        items.append(item)
    return items


def exact_sum(items: Any, /) -> float:
    """As `math.fsum`, by Shewchuk's method: floats that share no bits add up to the exact sum."""
    partials, count, special, infinite = np.zeros(_MOST_PARTIALS), 0, 0.0, 0.0
    for item in items:
        x = float(item)
        if not math.isfinite(x):
            special, infinite, count = special + x, infinite + (x if x == x else 0.0), 0
            continue
        kept = 0
        for k in range(count):
            y = float(partials[k])
            large, small = (y, x) if abs(x) < abs(y) else (x, y)
            x = large + small
            lost = small - (x - large)
            if lost:
                partials[kept] = lost
                kept += 1
        if not math.isfinite(x):
            raise OverflowError("intermediate overflow in fsum")
        partials[kept] = x
        count = kept + (x != 0)
    if math.isnan(infinite):
        raise ValueError("-inf + inf in fsum")
    if special:
        return special

    found = lost = 0.0
    while count and not lost:
        count -= 1
        x, y = found, float(partials[count])
        found = x + y
        lost = y - (found - x)
    if count and (lost < 0) == (partials[count - 1] < 0):  # The smaller ones break a tie.
        beyond = found + 2 * lost
        found = beyond if beyond - found == 2 * lost else found
    return found


def cached(function: Any, maxsize: int | None, typed: bool, info: Any) -> Any:
    """As the wrapper that `functools.lru_cache` makes. Its dict is in the order of last use."""
    found: dict[Any, Any] = {}
    hits = misses = 0

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        nonlocal hits, misses
        given = *args, *kwargs.values()
        is_bare = len(given) == len(args) == 1 and type(args[0]) in (int, str)
        key = args, tuple(kwargs.items()), tuple(map(type, given)) if typed or is_bare else None
        if key in found:
            hits += 1
            if maxsize is not None:
                found[key] = found.pop(key)
            return found[key]
        misses += 1
        found[key] = result = function(*args, **kwargs)
        if maxsize is not None and len(found) > maxsize:
            del found[next(iter(found))]
        return result

    def cache_clear() -> None:
        nonlocal hits, misses
        hits = misses = 0
        found.clear()

    vars(wrapper).update(
        cache_clear=cache_clear, cache_info=lambda: info(hits, misses, maxsize, len(found))
    )
    return wrapper


def compare(relation: Callable[[Any, Any], Any], pairs: Iterable[Any], *lengths: int) -> Any:
    """Two tuples, from those of their items that are not one object."""
    for x, y in pairs:
        if x != y:
            is_equality = relation is operator.eq or relation is operator.ne
            return relation is operator.ne if is_equality else relation(x, y)
    return relation(*lengths)


def for_each_option(
    choice: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The call, on a path of its own for each option of a `Choice` among its arguments."""
    type(choice)  # Using it splits the path.
    return function(*args, **kwargs)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a, b = np.asarray(a1), np.asarray(a2)
    if a.shape != b.shape:
        return False
    return bool(np.all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b))


def allclose(*args: Any, **kwargs: Any) -> bool:
    return bool(np.all(np.isclose(*args, **kwargs)))
