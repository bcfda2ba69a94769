"""NumPy's functions that call a user's function, or need only an array's shape.

The interpreter follows these as it does a user's, and so compiles their loops. It would not
follow a comprehension or a lambda here, which it takes for opc's own code.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Any:
    lines = np.moveaxis(arr, axis, -1)
    if 0 in lines.shape[:-1]:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = []
    for line in lines.reshape(math.prod(lines.shape[:-1]), lines.shape[-1]):
        result = func1d(line, *args, **kwargs)  # It may be a tuple on only some paths.
        result = np.asarray(result)
        results.append(result)
    stacked = np.array(results)
    found, others = stacked.reshape(lines.shape[:-1] + stacked.shape[1:]), lines.ndim - 1
    start = axis % lines.ndim
    return found.transpose([*range(start), *range(others, found.ndim), *range(start, others)])


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    given = np.asarray(condlist, bool)
    masks = [given] if given.ndim < 1 + (x.ndim > 0) else list(given)
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(masks, axis=0))
    if len(funclist) != len(masks):
        raise ValueError("piecewise needs a function for each condition, and at most one more")
    found = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        found[mask] = piece(x[mask], *args, **kw) if callable(piece) else piece
    return found


def tril_indices_from(arr: Any, k: int = 0) -> Any:
    rows, columns = arr.shape
    return np.tril_indices(rows, k, columns)


def triu_indices_from(arr: Any, k: int = 0) -> Any:
    rows, columns = arr.shape
    return np.triu_indices(rows, k, columns)


def diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2 or arr.shape != arr.shape[:1] * arr.ndim:
        raise ValueError("diag_indices_from needs at least two axes, all equally long")
    return (np.arange(arr.shape[0]),) * arr.ndim


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.apply_along_axis: apply_along_axis,
    np.piecewise: piecewise,
    np.tril_indices_from: tril_indices_from,
    np.triu_indices_from: triu_indices_from,
    np.diag_indices_from: diag_indices_from,
}
