"""NumPy's signatures for the functions that combine elements along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python.operations import reductions, vectors
from opc.dialects.builder import Value
from opc.runtime.errors import ShapeError, TraceError


def refuse_out(function: str, out: Any) -> None:
    if out is not None:
        raise TraceError(f"np.{function} traces with out only as a keyword; write out=...")


def _total(kind: str) -> Callable[..., Value]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Value:
        refuse_out(kind, out)
        return reductions.reduce(kind, a, axis, dtype, keepdims, initial, where)

    return function


def _extreme(kind: str) -> Callable[..., Value]:
    return lambda a, axis=None, out=None, keepdims=False, initial=None, where=True: _total(kind)(
        a, axis, None, out, keepdims, initial, where
    )


def _truth(name: str, traced: Callable[..., Value]) -> Callable[..., Value]:
    def function(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Value:
        refuse_out(name, out)
        return traced(a, axis, keepdims, where)

    return function


def _search(kind: str) -> Callable[..., Value]:
    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Value:
        refuse_out(kind, out)
        return reductions.search(kind, a, axis, keepdims)

    return function


def _mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Value:
    refuse_out("mean", out)
    return reductions.mean(a, axis, dtype, keepdims, where)


def _dispersion(kind: str) -> Callable[..., Value]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Value:
        refuse_out(kind, out)
        if correction is not None and ddof != 0:
            raise ShapeError(f"{kind}: ddof and correction mean the same, so pass only one")
        correction = ddof if correction is None else correction
        return reductions.dispersion(kind, a, axis, dtype, correction, keepdims, where, mean)

    return function


def _running(kind: str) -> Callable[..., Value]:
    def function(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Value:
        refuse_out(f"cum{kind}", out)
        return reductions.scan(kind, a, axis, dtype, f"cum{kind}")

    return function


def _cumulative(kind: str) -> Callable[..., Value]:
    return lambda x, /, *, axis=None, dtype=None, include_initial=False: reductions.cumulative(
        kind, x, axis, dtype, include_initial
    )


REDUCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.sum: _total("sum"),
    np.prod: _total("prod"),
    np.max: _extreme("max"),
    np.amax: _extreme("max"),
    np.min: _extreme("min"),
    np.amin: _extreme("min"),
    np.any: _truth("any", reductions.any_),
    np.all: _truth("all", reductions.all_),
    np.argmax: _search("argmax"),
    np.argmin: _search("argmin"),
    np.mean: _mean,
    np.var: _dispersion("var"),
    np.std: _dispersion("std"),
    np.count_nonzero: lambda a, axis=None, *, keepdims=False: reductions.count_nonzero(
        a, axis, keepdims
    ),
    np.cumsum: _running("sum"),
    np.cumprod: _running("prod"),
    np.cumulative_sum: _cumulative("sum"),
    np.cumulative_prod: _cumulative("prod"),
    np.linalg.vecdot: lambda x1, x2, /, *, axis=-1: vectors.vecdot(x1, x2, axis),
    np.linalg.vector_norm: lambda x, /, *, axis=None, keepdims=False, ord=2: vectors.vector_norm(
        x, axis, keepdims, ord
    ),
}
