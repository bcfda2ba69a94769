"""Functions that combine elements along an axis."""

from __future__ import annotations

from typing import Any

from opc.compiler.api.functions.wrappers import Axes, computed
from opc.compiler.frontends.python.operations import reductions, selection, vectors


@computed("axis", "dtype", "keepdims")
def sum(x: Any, /, *, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The sum over some axes, by default all. Bools and integers are added in 64 bits."""
    return reductions.reduce("sum", x, axis, dtype, keepdims)


@computed("axis", "dtype", "keepdims")
def prod(x: Any, /, *, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The product over some axes, by default all. Bools and integers are multiplied in 64 bits."""
    return reductions.reduce("prod", x, axis, dtype, keepdims)


@computed("axis", "keepdims")
def max(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The greatest element over some axes, or NaN if there is one. They cannot be empty."""
    return reductions.reduce("max", x, axis, keepdims=keepdims)


@computed("axis", "keepdims")
def min(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The least element over some axes, or NaN if there is one. They cannot be empty."""
    return reductions.reduce("min", x, axis, keepdims=keepdims)


@computed("axis", "keepdims")
def mean(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The average over some axes, by default all. That of integers is float64."""
    return reductions.mean(x, axis, keepdims=keepdims)


@computed("axis", "keepdims")
def var(
    x: Any, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Any:
    """The sum of squared distances from the mean, divided by their count less `correction`."""
    return reductions.dispersion("var", x, axis, None, correction, keepdims)


@computed("axis", "keepdims")
def std(
    x: Any, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Any:
    """The square root of `var`."""
    return reductions.dispersion("std", x, axis, None, correction, keepdims)


@computed("axis", "keepdims")
def any(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """Whether any element is not 0, over some axes."""
    return reductions.any_(x, axis, keepdims)


@computed("axis", "keepdims")
def all(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """Whether no element is 0, over some axes."""
    return reductions.all_(x, axis, keepdims)


@computed("axis", "keepdims")
def count_nonzero(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """How many elements are not 0, over some axes."""
    return reductions.count_nonzero(x, axis, keepdims)


@computed("axis", "keepdims")
def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Any:
    """The index of the first NaN, or else of the first greatest element."""
    return reductions.search("argmax", x, axis, keepdims)


@computed("axis", "keepdims")
def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Any:
    """The index of the first NaN, or else of the first least element."""
    return reductions.search("argmin", x, axis, keepdims)


@computed("axis", "dtype", "include_initial")
def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    """The running sum along an axis. With `include_initial` it starts with an extra 0."""
    return reductions.cumulative("sum", x, axis, dtype, include_initial)


@computed("axis", "dtype", "include_initial")
def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    """The running product along an axis. With `include_initial` it starts with an extra 1."""
    return reductions.cumulative("prod", x, axis, dtype, include_initial)


@computed("axis")
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The dot products of the vectors along an axis. The other axes broadcast."""
    return vectors.vecdot(x1, x2, axis)


@computed("axis", "n")
def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Any:
    """Each element less the one before it along an axis, `n` times over."""
    return selection.diff(x, n, axis, prepend, append)
