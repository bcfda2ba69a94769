"""Python's `min`, `max`, `sum`, `any` and `all`, where items or their number are run-time values.

The interpreter follows the plain functions here as it does a user's, and so compiles their loops.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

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
