"""Which function traces a ufunc, or one of its methods."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python.library import special
from opc.compiler.frontends.python.numpy_versions import OUTER_KEEPS_NUMBERS_WEAK
from opc.compiler.frontends.python.operands import array, operand
from opc.compiler.frontends.python.operations import arithmetic, folds, matmuls, vectors
from opc.dialects.builder import Value
from opc.dialects.expr import ONE
from opc.runtime.errors import TraceError


def _elementwise(ufunc: np.ufunc) -> Callable[..., Any] | None:
    return special.for_ufunc(ufunc) or arithmetic.UFUNCS.get(ufunc)


def _outer(function: Callable[..., Any], x1: Any, x2: Any) -> Any:
    if OUTER_KEEPS_NUMBERS_WEAK and not all(isinstance(operand(x), Value) for x in (x1, x2)):
        return function(x1, x2)
    first, second = array(x1), array(x2)
    return function(first.reshape(first.shape + (ONE,) * second.rank), second)


def _matmul_like(function: Callable[..., Value], *known: str) -> Callable[..., Value]:
    def traced(x1: Any, x2: Any, **options: Any) -> Value:
        if unknown := options.keys() - known:
            raise TraceError(
                f"np.{function.__name__} does not trace with {min(unknown)}=; "
                f"use {', '.join(f'{name}=' for name in known)} and out="
            )
        return function(x1, x2, **options)

    return traced


MATMULS: dict[np.ufunc, Callable[..., Value]] = {
    np.matmul: _matmul_like(matmuls.matmul, "dtype"),
    np.vecdot: _matmul_like(vectors.vecdot, "axis", "dtype", "keepdims"),
    # These came with NumPy 2.2.
    **{
        getattr(np, function.__name__): _matmul_like(function, "dtype")
        for function in (matmuls.matvec, matmuls.vecmat)
        if hasattr(np, function.__name__)
    },
}
"""The ufuncs that take whole vectors or matrices."""


def ufunc_function(ufunc: np.ufunc, method: str) -> Callable[..., Any] | None:
    """It takes the inputs and, if it works along an axis, each keyword but `out` as well."""
    if ufunc in MATMULS and method == "__call__":
        return MATMULS[ufunc]
    function = _elementwise(ufunc)
    if method == "__call__" or function is None:
        return function
    if method == "outer":
        return functools.partial(_outer, function)
    traced = {"reduce": folds.reduce, "accumulate": folds.accumulate}.get(method)
    return functools.partial(traced, ufunc) if traced and ufunc in arithmetic.UFUNCS else None
