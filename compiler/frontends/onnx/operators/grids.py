"""Sampling grids."""

from __future__ import annotations

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.operators.common import require
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python import operands
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, Expr, at_least


@operator("AffineGrid")
def _affine_grid(theta: Value, size: Value, *, align_corners: int) -> Value:
    """ONNX's own definition fails for a batch of 1, and gives NaN for an aligned axis of 1."""
    builder, sizes, dtype = theta.builder, known.sizes(size), working_dtype(theta.dtype)
    require(len(sizes) in (4, 5), "its size must have 4 or 5 numbers")
    rank = len(lengths := sizes[2:])
    operands.require_shape("theta", theta, (sizes[0], Expr.of(rank), Expr.of(rank + 1)))

    def column(k: int) -> Value:
        shape = (theta.shape[0], *(ONE,) * rank, theta.shape[1])
        return theta.narrow(2, Expr.of(k), ONE).reshape(shape).promote(dtype)

    terms: list[Value] = []
    for axis, length in reversed(list(enumerate(lengths, 1))):  # x is along the last axis.
        require(at_least(length, 0), "its size cannot be negative")
        count = builder.size(length)
        width = (count - 1).apply("maximum", 1) if align_corners else count
        at = (builder.iota(length) * 2 + 1 - count).cast(dtype) / width.cast(dtype)
        terms.append(column(len(terms)) * at.reshape(with_size((ONE,) * (rank + 2), axis, length)))
    return (sum(terms[1:], terms[0]) + column(rank)).promote(theta.dtype)
