"""Which arguments are run-time data, and which compile-time values count as equal."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from typing import Any

import numpy as np

from opc.runtime import tree
from opc.runtime.types.arrays import is_array


def is_data(value: object) -> bool:
    """Whether it is passed at run time, unless declared static. `native/call.c` must agree."""
    if type(value) is int:
        return -(1 << 63) <= value < 1 << 63
    return type(value) in (float, complex) or is_array(value)


def identity(value: object) -> Hashable:
    """Equal for values that compile alike: 1, 1.0 and True differ, as do 0.0 and -0.0."""

    def of_leaf(leaf: Any) -> tuple[Any, ...]:
        kind = type(leaf)
        if isinstance(leaf, float | np.floating):
            return kind, struct.pack("d", leaf)
        if isinstance(leaf, np.generic):
            return kind, leaf.dtype, leaf.tobytes()
        if isinstance(leaf, frozenset):
            return kind, frozenset(map(identity, leaf))
        is_record = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__attrs_attrs__")
        is_real = hasattr(kind, "__float__") and not isinstance(leaf, int)
        if is_record or is_real or isinstance(leaf, complex | range | slice):
            return kind, leaf, repr(leaf)  # Its own == is too loose.
        return kind, leaf

    return tree.outline(value, identity), tuple(of_leaf(leaf) for _, leaf in tree.leaves(value))
