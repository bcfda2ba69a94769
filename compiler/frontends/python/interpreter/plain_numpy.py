"""NumPy's functions that call a user's function, or need only an array's shape.

The interpreter follows these as it does a user's, and so compiles their loops. It would not
follow a comprehension or a lambda here, which it takes for opc's own code.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python.library.linalg import spectra
from opc.compiler.frontends.python.numpy_versions import EIG_MAY_BE_REAL
from opc.compiler.frontends.python.recording import record

_complex_eig = functools.partial(record, spectra.eig)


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


def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Any:
    out = out[0] if isinstance(out, tuple) else out
    rows, starts = np.moveaxis(array, axis, 0), np.asarray(indices)
    if starts.ndim != 1 or (starts.dtype.kind not in "iu" and starts.shape[0]):
        raise ValueError("reduceat takes a vector of integers as its indices")
    starts = starts.astype(np.int64)
    if np.any((starts < 0) | (starts >= rows.shape[0])):
        raise IndexError("reduceat: an index is out of range")
    stops = np.maximum(np.append(starts[1:], rows.shape[0]), starts + 1)
    if out is not None and dtype is None:
        dtype = np.result_type(rows, out)
    kind = ufunc.reduce(np.zeros(1, rows.dtype), dtype=dtype).dtype
    found = np.zeros_like(rows, kind, shape=(starts.shape[0], *rows.shape[1:]))
    for k in range(starts.shape[0]):
        found[k] = ufunc.reduce(rows[starts[k] : stops[k]], dtype=dtype)
    found = np.moveaxis(found, 0, axis)
    if out is None:
        return found
    if out.shape != found.shape:
        raise ValueError("reduceat: out must have the shape of the result")
    out[...] = found
    return out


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
        if not callable(piece):
            found[mask] = piece
        elif np.any(mask):
            found[mask] = piece(x[mask], *args, **kw)
    return found


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    """With a float among its bounds, where an array's values decide its length."""
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    steps = float((stop - start) / step)
    if not abs(steps) < 2.0**63:
        raise ValueError("arange: cannot compute length")
    count = max(math.ceil(steps), 0)
    if steps == 0 and stop != start and math.copysign(1, steps) > 0:  # It has underflowed.
        count = 1
    first, second = np.asarray(start).astype(dtype), np.asarray(start + step).astype(dtype)
    indices = np.arange(count)
    later = first + indices.astype(dtype) * (second - first)
    return np.where(indices == 0, first, np.where(indices == 1, second, later))


def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    a = np.asarray(a, dtype, order)
    if a.dtype.kind in "fc" and not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


def array_equiv(a1: Any, a2: Any) -> bool:
    a, b = np.asarray(a1), np.asarray(a2)
    for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False):
        if m != n and m != 1 and n != 1:
            return False
    return bool(np.all(a == b))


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


def eig(a: Any) -> Any:
    found = _complex_eig(a)
    if np.iscomplexobj(a) or np.any(found.eigenvalues.imag != 0):
        return found
    return type(found)(found.eigenvalues.real, found.eigenvectors.real)


def eigvals(a: Any) -> Any:
    values = _complex_eig(a).eigenvalues
    return values if np.iscomplexobj(a) or np.any(values.imag != 0) else values.real


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.apply_along_axis: apply_along_axis,
    np.array_equiv: array_equiv,
    np.asarray_chkfinite: asarray_chkfinite,
    np.ufunc.reduceat: reduceat,
    np.piecewise: piecewise,
    np.tril_indices_from: tril_indices_from,
    np.triu_indices_from: triu_indices_from,
    np.diag_indices_from: diag_indices_from,
}
if EIG_MAY_BE_REAL:
    FUNCTIONS |= {np.linalg.eig: eig, np.linalg.eigvals: eigvals}
