"""Norms of matrices, and condition numbers."""

from __future__ import annotations

import math
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.library.linalg.matrices import (
    in_double,
    matrices,
    result_dtype,
    squares,
)
from opc.compiler.frontends.python.library.linalg.spectra import svdvals
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import manipulation, reductions, vectors
from opc.compiler.frontends.python.scalars import plain
from opc.dialects.builder import Value
from opc.dialects.expr import at_least, reduced_shape
from opc.dialects.linalg.base import as_matrix, identity_like
from opc.dialects.linalg.factorizations import SolveOp
from opc.runtime.errors import MatrixShapeError, ShapeError


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Value:
    """With two axes, it is that of a matrix."""
    value, order = operands.built_in(x, "norm"), plain(ord)
    axes = operands.axes(axis, value.rank, "norm")
    if len(axes) == 1 or (order is None and axis is None):
        return vectors.vector_norm(value, axis, keepdims, order)
    if len(axes) != 2:
        raise ShapeError(
            f"norm: it takes one axis or two, not {len(axes)}; use np.linalg.vector_norm"
        )
    if order in (None, "fro", "f"):
        return vectors.vector_norm(value, axis, keepdims)
    moved = manipulation.moveaxis(value, axes, (-2, -1))
    if order in (2, -2, "nuc"):
        sizes = svdvals(moved)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = vectors.vector_norm(moved, -2 if abs(order) == 1 else -1, order=1)
    else:
        raise ShapeError(
            f"norm: a matrix has the orders 'fro', 'nuc', ±1, ±2 and ±inf, not {order!r}"
        )
    found = vectors.vector_norm(sizes, -1, order=1 if order == "nuc" else order * math.inf)
    return found.reshape(reduced_shape(value.shape, axes)) if keepdims else found


def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Value:
    return norm(x, ord, (-2, -1), keepdims)


def cond(x: Any, p: Any = None) -> Value:
    value, order = matrices(x, "cond"), plain(p)
    for size in value.shape[-2:]:
        trace().require(at_least(size, 1), "cond", "the matrix is empty", MatrixShapeError)
    if order in (None, 2, -2):
        values = svdvals(value)
        largest, least = (reductions.reduce(kind, values, -1) for kind in ("max", "min"))
        found = least / largest if order == -2 else largest / least
    else:
        dtype = result_dtype("cond", value)
        wide = in_double(squares(value, "cond"), dtype)
        inverse, ok = SolveOp.of(wide, identity_like(wide))
        inverse = as_matrix(ok).where(inverse, 1)
        found = matrix_norm(wide, ord=order) * matrix_norm(inverse, ord=order)
        found = ok.where(found, math.nan).promote(dtype.real)
    is_singular = found.apply("isnan")
    if value.dtype.is_inexact:
        is_singular = is_singular.unless(reductions.any_(value.apply("isnan"), (-2, -1)), False)
    return found.unless(is_singular, math.inf)
