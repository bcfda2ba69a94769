"""Writes a constant mask as a comparison of indices, if it is a band of diagonals.

NumPy has built `np.tril(np.ones((n, n)))` before the tracer meets it. As a comparison it takes no
memory, and a schedule can tell which blocks of attention it hides.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.dialects.builder import Builder, Value
from opc.dialects.expr import Expr
from opc.runtime.types import dtypes

_SHORTEST = 16
"""A smaller matrix is more likely a table of numbers."""


def as_band(builder: Builder, data: NDArray[Any]) -> Value | None:
    """A matrix that has one value on some neighbouring diagonals, and another on the rest."""
    dtype = dtypes.from_numpy(data.dtype)
    is_matrix = data.ndim > 1 and data.size == math.prod(data.shape[-2:])
    if not is_matrix or min(data.shape[-2:]) < _SHORTEST or dtype.kind not in "biuf":
        return None
    matrix = data.reshape(data.shape[-2:])
    bits = matrix.view(f"u{matrix.itemsize}")
    diagonals = np.concatenate([bits[:0:-1, 0], bits[0]])
    steps = np.flatnonzero(diagonals[1:] != diagonals[:-1]) + 1
    is_band = len(steps) == 1 or (len(steps) == 2 and diagonals[0] == diagonals[-1])
    if not is_band or not np.array_equal(bits[1:, 1:], bits[:-1, :-1]):
        return None
    outside, inside = (x.item() for x in diagonals[[0, steps[0]]].view(data.dtype))
    if math.isnan(outside) or math.isnan(inside):
        return None

    rest = builder.full(outside, dtype, tuple(map(Expr.of, data.shape)))
    row, column = rest.coordinates(data.ndim - 2), rest.coordinates(data.ndim - 1)
    tests = ["greater_equal", "less"]
    if len(steps) == 1 and outside is True:  # So that the comparison is the mask itself.
        tests, inside, outside = ["less"], outside, inside
    edges = zip(tests, (steps - len(matrix) + 1).tolist(), strict=False)
    is_inside = reduce(Value.__and__, (column.apply(test, row + k) for test, k in edges))
    return is_inside.where(builder.full(inside, dtype), builder.full(outside, dtype))
