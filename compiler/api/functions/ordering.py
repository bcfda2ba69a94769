"""Functions that sort and search."""

from __future__ import annotations

from typing import Any, Literal

from opc.compiler.api.functions.wrappers import computed
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.library import order


@computed("axis", "descending", "stable")
def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """The elements in order along an axis. NaN is the greatest, and -0.0 may stand beside 0.0."""
    found = order.sort(x, axis)
    return found.flip(operands.axis(axis, found.rank, "sort")) if descending else found


@computed("axis", "descending", "stable")
def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """The indices that sort along an axis. Equal elements always keep their order."""
    value = operands.built_in(x, "argsort")
    k = operands.axis(axis, value.rank, "argsort")
    return order.descending_order(value, k, value.shape[k]) if descending else order.argsort(x, k)


@computed("k", "axis", "mode")
def top_k(
    x: Any, k: int, /, *, axis: int = -1, mode: Literal["largest", "smallest"] = "largest"
) -> Any:
    """The `k` most extreme elements along an axis, the most extreme first, and their indices."""
    return order.top_k(x, k, axis, mode)


@computed("side")
def searchsorted(
    x1: Any, x2: Any, /, *, side: Literal["left", "right"] = "left", sorter: Any = None
) -> Any:
    """Where each element of `x2` would go in the sorted vector `x1`."""
    return order.searchsorted(x1, x2, side, sorter)


@computed("invert")
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Any:
    """Whether each element of `x1` equals any of `x2`."""
    return order.isin(x1, x2, invert=invert)
