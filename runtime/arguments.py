"""Which arguments are data, and which values are the same."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.runtime import dtypes, tree
from opc.runtime.errors import DTypeError, ShapeError


def is_array(value: object) -> bool:
    return issubclass(type(value), np.ndarray | np.generic) and not isinstance(value, str)


def is_data(value: object) -> bool:
    """Whether a value is passed at run time, unless it is declared static. As in `call.c`."""
    if type(value) is int:
        return -(1 << 63) <= value < 1 << 63
    return type(value) is float or is_array(value)


def checked_array(value: Any, what: str) -> NDArray[Any]:
    """A plain array over the same memory, if opc can compute with it as NumPy would."""
    kind = type(value)
    if kind is not np.ndarray and isinstance(value, np.ndarray):
        if hasattr(value, "mask") and hasattr(value, "filled"):
            raise DTypeError(
                f"{what} is a masked array, and opc would ignore its mask; pass .filled(value), "
                "or pass .data and .mask and combine them with opc.where"
            )
        if any(
            getattr(kind, m) is not getattr(np.ndarray, m) for m in ("__array_ufunc__", "__mul__")
        ):
            raise DTypeError(
                f"{what} is a {kind.__name__}, whose arithmetic is its own; "
                "pass np.asarray(...) of it if plain array arithmetic is what you mean"
            )
    array = np.asarray(value)
    try:
        dtypes.from_numpy(array.dtype)
    except DTypeError as error:
        raise DTypeError(f"{what}: {error}") from None
    return array


def from_lists(nested: Any, what: str) -> NDArray[Any]:
    """Nested lists as an array. `np.asarray` alone would drop the mask of an array among them."""
    for _, leaf in tree.leaves(nested):
        if isinstance(leaf, np.ndarray):
            checked_array(leaf, f"an array in {what}")
    try:
        return np.asarray(nested)
    except ValueError as error:
        raise ShapeError(f"a nested list in {what} is not an array: {error}") from None


def identity(value: object) -> Hashable:
    """Equal for values that compile alike: 1, 1.0 and True differ, as do 0.0 and -0.0."""

    def of_leaf(leaf: Any) -> tuple[Any, ...]:
        if hasattr(type(leaf), "__dataclass_fields__"):  # Its own == takes 1 for 1.0.
            return type(leaf), leaf, repr(leaf)
        is_float = isinstance(leaf, float | np.floating)
        return type(leaf), struct.pack("d", leaf) if is_float else leaf

    return tree.outline(value), tuple(of_leaf(leaf) for _, leaf in tree.leaves(value))
