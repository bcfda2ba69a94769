"""Dot products, outer products and norms of vectors, as elementwise operations and reductions."""

from __future__ import annotations

import math
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import array, trace
from opc.compiler.frontends.python.operations import arithmetic, manipulation, reductions
from opc.compiler.frontends.python.scalars import plain
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, equal, product
from opc.runtime.errors import ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import F64


def outer(x1: Any, x2: Any) -> Value:
    column, row = array(x1), array(x2)
    column, row = column.reshape((product(column.shape), ONE)), row.reshape((product(row.shape),))
    return arithmetic.apply("multiply", column, row)


def vecdot(x1: Any, x2: Any, axis: Any = -1, dtype: Any = None, keepdims: Any = False) -> Value:
    a, b, t = array(x1), array(x2), trace()
    # From the end, since that is how the other axes line up.
    i, j = (operands.axis(axis, x.rank, "vecdot") - x.rank for x in (a, b))
    shapes = f"{t.show(a.shape)} and {t.show(b.shape)}"
    problem = f"the shapes {shapes} must have the same length on axis {axis}"
    t.require(equal(a.shape[i], b.shape[j]), "vecdot", problem)
    if i != j:
        a, b = manipulation.moveaxis(a, i, -1), manipulation.moveaxis(b, j, -1)
    if dtype is not None:
        a, b = (operands.same_kind("vecdot", x, dtypes.from_numpy(dtype)) for x in (a, b))
    terms = arithmetic.apply("multiply", arithmetic.conj(a), b)
    total = reductions.reduce("sum", terms, i if i == j else -1, terms.dtype.numpy, keepdims)
    return manipulation.moveaxis(total, -1, axis) if keepdims and i != j else total


def vector_norm(x: Any, axis: Any = None, keepdims: Any = False, order: Any = 2) -> Value:
    value, order = operands.built_in(x, "norm"), plain(order)
    if isinstance(order, str):
        raise ShapeError(f"norm: the order of a vector norm is a number, not {order!r}")
    value = value if value.dtype.is_inexact else value.cast(F64)

    def reduced(kind: str, terms: Value, initial: int | None = None) -> Value:
        return reductions.reduce(kind, terms, axis, None, keepdims, initial, operation="norm")

    if order is None or order == 2:
        return reduced("sum", arithmetic.squared_length(value)).root()
    if order == 0:
        return reduced("sum", value.apply("not_equal", 0).cast(value.dtype.real))
    sizes = value.apply("abs")
    if order == math.inf:
        return reduced("max", sizes, initial=0)
    if order == -math.inf:
        return reduced("min", sizes)
    if order == 1:
        return reduced("sum", sizes)
    powers = sizes.apply("pow", order)
    if 0 < order < 1:  # Each zero is then a cusp.
        powers = powers.unless(sizes.apply("equal", 0), 0)
    return reduced("sum", powers).root(order)
