"""Ranges, weighted averages and covariances."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.operands import TracedArray, array, trace
from opc.compiler.frontends.python.operations import (
    arithmetic,
    creation,
    manipulation,
    reductions,
    selection,
)
from opc.compiler.frontends.python.operations.arithmetic import apply
from opc.compiler.frontends.python.operations.numpy_reductions import refuse_out
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Shape, equal, product
from opc.runtime.errors import DivisionError, DTypeError, ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import F64

_STRIPS, _WORTH_STRIPS = 4, 96


def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Value:
    refuse_out("ptp", out)
    ends = (reductions.reduce(k, a, axis, None, keepdims, operation="ptp") for k in ("max", "min"))
    return apply("subtract", *ends)


def _lined_up(weights: Value, shape: Shape, axes: list[int] | None) -> Value:
    """They have either the array's shape, or that of the axes in their given order."""
    t = trace()
    shapes = f"weights of shape {t.show(weights.shape)} and an array of shape {t.show(shape)}"
    if weights.rank == len(shape):
        pairs = zip(weights.shape, shape, strict=True)
        if all(t.can_assume(equal(*pair), "for average", problem=shapes) for pair in pairs):
            return weights
    if axes is None:
        raise DTypeError(f"average: {shapes} need axis=")
    problem = f"{shapes} must agree along the axes {tuple(axes)}"
    operands.require_shape("average", weights, tuple(shape[k] for k in axes), problem)
    weights = weights.transpose([axes.index(k) for k in sorted(axes)])
    return weights.reshape(tuple(size if k in axes else ONE for k, size in enumerate(shape)))


def _weighted_mean(x: Value, axis: Any, weights: Any, keepdims: Any) -> tuple[Value, Value]:
    """And the sum of the weights, which broadcasts to it."""
    axes = operands.axes(axis, x.rank, "average")
    if weights is None:
        mean = reductions.mean(x, axis, None, keepdims)
        return mean, trace().builder.size(product(x.shape[k] for k in axes)).cast(mean.dtype)
    weights = _lined_up(array(weights), x.shape, None if axis is None else axes)
    dtype = operands.result_type([x, weights, *[F64] * (x.dtype.kind in "biu")])
    x, weights = x.promote(dtype), weights.promote(dtype)
    total = reductions.reduce("sum", weights, axes, dtype.numpy, keepdims)
    is_zero = reductions.any_(apply("equal", total, 0))
    computed.refuse(is_zero, DivisionError, "average: the weights sum to zero")
    terms = apply("multiply", x, weights)
    return apply("divide", reductions.reduce("sum", terms, axes, None, keepdims), total), total


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    mean, total = _weighted_mean(array(a), axis, weights, keepdims)
    return (mean, total.broadcast(mean.shape)) if returned else mean


def _variables(m: Any, y: Any, rowvar: Any, dtype: Any) -> list[Value]:
    """Matrices with a row for each, and a column for each observation."""
    given = [operands.built_in(x, "cov") for x in (m, y) if x is not None]
    wanted = operands.result_type([*given, F64]) if dtype is None else dtypes.from_numpy(dtype)
    if not wanted.is_inexact:
        raise DTypeError(f"cov: a covariance cannot be {wanted}; ask for a float dtype")
    rows: list[Value] = []
    for x in given:
        if x.rank > 2:
            raise ShapeError(f"cov takes a vector or a matrix, not shape {trace().show(x.shape)}")
        is_transposed = not rowvar and x.rank == 2
        if is_transposed and rows:  # NumPy takes a `y` of one row as one variable.
            is_transposed = not trace().decide(equal(x.shape[0], 1), "for cov")
        x = manipulation.at_least_rank(x.promote(wanted), 2)
        rows.append(x.mT if is_transposed else x)
    problem = "both arrays must have the same number of observations"
    trace().require(equal(rows[0].shape[1], rows[-1].shape[1]), "cov", problem)
    return rows


def _hermitian_product(a: Value, b: Value) -> Value:
    """Of `a` and the adjoint of `b`. A large one is computed in strips, from the diagonal on."""
    t, n = trace(), a.shape[0]
    if min(map(t.likely, a.shape)) < _WORTH_STRIPS:
        return a @ b.conj().mT
    strips, starts = [], [t.facts.floordiv(n * k, 8 * _STRIPS) * 8 for k in range(_STRIPS)]
    for start, end in pairwise([*starts, n]):
        strip = a.narrow(0, start, end - start) @ b.narrow(0, start, n - start).conj().mT
        strips.append(strip.pad(1, start, ZERO, 0, n))
    upper = t.builder.concat(strips, 0, n)
    return creation.beside_diagonal(n, n, "greater_equal", 0).where(upper, upper.conj().mT)


def _observation_weights(given: Any, name: str, x: Value) -> Value | None:
    if given is None:
        return None
    weights = array(given).promote(F64)
    problem = f"{name} must be a vector with one weight for each observation"
    operands.require_shape("cov", weights, x.shape[1:], problem)
    if name == "fweights":
        has_fraction = reductions.any_(weights.apply("not_equal", weights.apply("round")))
        computed.refuse(has_fraction, DTypeError, "cov: fweights must be whole numbers")
    is_negative = reductions.any_(weights.apply("less", 0))
    computed.refuse(is_negative, ShapeError, f"cov: {name} cannot be negative")
    return weights


def _lost_degrees(ddof: Any) -> Value:
    lost, problem = array(ddof).promote(F64), "cov: ddof must be a whole number"
    if not isinstance(ddof, TracedArray):
        computed.require(isinstance(ddof, int) or bool(ddof == int(ddof)), ShapeError, problem)
    elif ddof.dtype.kind == "f":
        computed.require(lost.apply("equal", lost.apply("round")), ShapeError, problem)
    return lost


def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Value:
    parts = _variables(m, y, rowvar, dtype)
    if parts[0].shape[0] == 0:  # NumPy then gives float64, whatever the dtype.
        return trace().builder.full(0, F64, (ZERO, ZERO))
    lost = _lost_degrees((0 if bias else 1) if ddof is None else ddof)
    counts = _observation_weights(fweights, "fweights", parts[0])
    trust = _observation_weights(aweights, "aweights", parts[0])
    weights = counts * trust if counts and trust else counts or trust

    centred = [apply("subtract", x, _weighted_mean(x, 1, weights, True)[0]) for x in parts]
    x = manipulation.concat(centred).promote(parts[0].dtype)
    total = reductions.reduce("sum", weights) if weights else x.builder.size(x.shape[1]).cast(F64)
    if weights and trust:
        lost = lost * reductions.reduce("sum", weights * trust) / total
    weighted = apply("multiply", x, weights) if weights else x
    products = _hermitian_product(x.promote(weighted.dtype), weighted)
    scale = 1 / (total - lost).apply("maximum", 0)
    return manipulation.squeeze(apply("multiply", products, scale).promote(products.dtype))


def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Value:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.rank:
        return c / c
    spread = selection.diagonal(c).real.apply("sqrt")
    c = apply("divide", apply("divide", c, manipulation.expand_dims(spread, 1)), spread)
    real, imag = (arithmetic.clip(part, -1, 1) for part in (c.real, c.imag))
    return real.complex(imag) if c.dtype.is_complex else real


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.ptp: ptp,
    np.average: average,
    np.cov: cov,
    np.corrcoef: corrcoef,
}
