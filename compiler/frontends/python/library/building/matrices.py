"""Matrices with a pattern, and the products that make one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import array, trace
from opc.compiler.frontends.python.operations import arithmetic, creation, manipulation, selection
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, at_least
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, I64


def diagflat(v: Any, k: Any = 0) -> Value:
    line, facts = manipulation.reshape(v, -1), trace().facts
    offset = operands.expr(k, "the diagonal k")
    blank = line.builder.full(0, line.dtype)
    rows = line.pad(0, facts.maximum(-offset, 0), facts.maximum(offset, 0), blank)
    (size,) = rows.shape
    return creation.beside_diagonal(size, size, "equal", k).where(rows.reshape((size, ONE)), blank)


def diag(v: Any, k: Any = 0) -> Value:
    if (value := array(v)).rank not in (1, 2):
        raise ShapeError(f"diag takes a vector or a matrix, not shape {trace().show(value.shape)}")
    return diagflat(value, k) if value.rank == 1 else selection.diagonal(value, k)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Value:
    rows, columns = (
        trace().facts.maximum(size, 0)
        for size in operands.lengths((N, N if M is None else M), "tri")
    )
    mask = creation.beside_diagonal(rows, columns, "less_equal", k)
    return mask.promote(dtypes.from_numpy(dtype))


def vander(x: Any, N: Any = None, increasing: Any = False) -> Value:
    if (value := array(x)).rank != 1:
        raise ShapeError(f"vander takes a vector, not shape {trace().show(value.shape)}")
    (rows,), t = value.shape, trace()
    (columns,) = value.shape if N is None else operands.shape(N, "vander")
    column = value.promote(operands.result_type([value, I64])).reshape((rows, ONE))
    if not t.decide(at_least(columns, 1), "for vander"):
        return column.broadcast((rows, ZERO))
    powers = column.broadcast((rows, columns - 1)).pad(1, ONE, ZERO, 1).scan("prod", 1)
    return powers if increasing else powers.flip(1)


def kron(a: Any, b: Any) -> Value:
    rank = max(array(a).rank, array(b).rank)
    outer, inner = (manipulation.at_least_rank(x, rank) for x in (a, b))
    blocks = outer.reshape(tuple(n for size in outer.shape for n in (size, ONE)))
    block = inner.reshape(tuple(n for size in inner.shape for n in (ONE, size)))
    shape = tuple(map(Expr.__mul__, outer.shape, inner.shape))
    return arithmetic.apply("multiply", blocks, block).reshape(shape)


def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Value:
    """A vector of two components lies in the plane. Two such give only the third component."""
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = operands.result_type([array(a), array(b)])
    if dtype is BOOL:
        raise DTypeError("cross is not defined for bool; convert with astype first")
    u, v = (_components(array(x).promote(dtype), k) for x, k in ((a, axisa), (b, axisb)))

    def component(i: int, j: int) -> Value:
        if max(i, j) >= min(len(u), len(v)):  # One of its two terms is missing.
            is_added = i < len(u) and j < len(v)
            term = arithmetic.apply("multiply", *((u[i], v[j]) if is_added else (u[j], v[i])))
            return term if is_added else -term
        return arithmetic.apply("multiply", u[i], v[j]) - arithmetic.apply("multiply", u[j], v[i])

    if len(u) == len(v) == 2:
        return component(0, 1)
    found = manipulation.stack([component(1, 2), component(2, 0), component(0, 1)], -1)
    return manipulation.moveaxis(found, -1, axisc)


def _components(vectors: Value, axis: Any) -> tuple[Value, ...]:
    length = vectors.shape[operands.axis(axis, vectors.rank, "cross")]
    if (count := trace().specialise(length)) not in (2, 3):
        raise ShapeError(f"cross: a vector must have 2 or 3 components, not {count}")
    return manipulation.unstack(vectors, axis)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.diagflat: diagflat,
    np.tri: tri,
    np.vander: vander,
    np.kron: kron,
    np.cross: cross,
}

VIEWS: dict[Callable[..., Any], Callable[..., Any]] = {np.diag: diag}
