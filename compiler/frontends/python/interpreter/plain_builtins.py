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


def total(items: Iterable[Any], /, start: Any = 0) -> Any:
    state = start, 0.0
    for item in items:
        state = added(state, item)
    return corrected(state)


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


def compare(relation: Callable[[Any, Any], Any], pairs: Iterable[Any], *lengths: int) -> Any:
    """Two tuples, from those of their items that are not one object."""
    for x, y in pairs:
        if x != y:
            is_equality = relation is operator.eq or relation is operator.ne
            return relation is operator.ne if is_equality else relation(x, y)
    return relation(*lengths)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a, b = np.asarray(a1), np.asarray(a2)
    if a.shape != b.shape:
        return False
    return bool(np.all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b))


def allclose(*args: Any, **kwargs: Any) -> bool:
    return bool(np.all(np.isclose(*args, **kwargs)))
