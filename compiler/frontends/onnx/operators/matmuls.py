"""Matmuls."""

from __future__ import annotations

from opc.compiler.frontends.onnx.operators.common import common_shape, conform, require, with_rank
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python.einsum import einsum
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, equal
from opc.runtime.types.dtypes import F64


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    require(a.rank > 0 and b.rank > 0, "it cannot multiply scalars")
    rank = max(a.rank, b.rank, 2)
    left, right = (
        with_rank(a, rank),
        with_rank(b if b.rank > 1 else b.reshape((*b.shape, ONE)), rank),
    )
    require(equal(left.shape[-1], right.shape[-2]), "the inner sizes of the matrices differ")
    batch = common_shape([left.shape[:-2], right.shape[:-2]])
    (depth,) = common_shape([left.shape[-1:], right.shape[-2:-1]])
    rows, columns = left.shape[-2], right.shape[-1]
    result = conform(left, (*batch, rows, depth)) @ conform(right, (*batch, depth, columns))
    return result.reshape((*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)))


@operator("Einsum")
def _einsum(*inputs: Value, equation: str) -> Value:
    return einsum(equation, *inputs)


@operator("Gemm")
def _gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    version: int,
) -> Value:
    require(b.rank == 2 and (a.rank == 2 or version >= 29), "it multiplies matrices")
    y = matmul(a.mT if transA and a.rank > 1 else a, b.mT if transB else b)
    terms = [(y, alpha), *([(conform(c, y.shape), beta)] if c and beta else [])]
    is_whole = all(factor == 1 for _, factor in terms)
    dtype = a.dtype if a.dtype.kind == "f" or is_whole else F64
    first, *others = (x.promote(dtype) * factor for x, factor in terms)
    return sum(others, first).promote(a.dtype)
