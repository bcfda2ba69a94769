"""A byte has only 256 values, so costly work on many bytes is done once for each of those."""

from __future__ import annotations

from collections.abc import Callable

from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, Expr, product
from opc.runtime.types.dtypes import I64, U8

_WORTH_A_TABLE = 2048


def suits(x: Value) -> bool:
    is_bytes = x.dtype.is_integer and x.dtype.size == 1
    return is_bytes and trace().likely(product(x.shape)) >= _WORTH_A_TABLE


def split(x: Value) -> tuple[Value, Value]:
    """Every value of the dtype, and where each element is among those."""
    return x.builder.iota(Expr.of(256)).cast(x.dtype), x.promote(U8).cast(I64)


def mapped(function: Callable[[Value], Value], x: Value) -> Value:
    """`function(x)`, for an elementwise function that never raises."""
    if not suits(x):
        return function(x)
    values, indices = split(x)
    table = function(values).reshape((*values.shape, *(ONE,) * (x.rank - 1)))
    return table.gather({0: indices})
