"""Matmuls."""

from __future__ import annotations

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.operators.common import apply, conform, matmul, require
from opc.compiler.frontends.onnx.operators.integers import fits_32_bits, matmul_of_bytes, quantised
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python.operations.einsum import einsum
from opc.dialects.builder import Value
from opc.runtime.types.dtypes import F32, F64


@operator("MatMul")
def _matmul(a: Value, b: Value) -> Value:
    if min(a.rank, b.rank) < 2 or not fits_32_bits(b.shape[-2]):
        return matmul(a, b)
    if not (left := quantised(a, [-1])) or not (right := quantised(b, [-2])):
        return matmul(a, b)
    sums = matmul_of_bytes(left.steps, right.steps, left.zero, right.zero)
    scale = known.precomputed(apply("multiply", left.scale, right.scale))
    return apply("multiply", sums.cast(F32), scale)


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
    y = _matmul(a.mT if transA and a.rank > 1 else a, b.mT if transB else b)
    terms = [(y, alpha), *([(conform(c, y.shape), beta)] if c and beta else [])]
    is_whole = all(factor == 1 for _, factor in terms)
    dtype = a.dtype if a.dtype.kind == "f" or is_whole else F64
    first, *others = (x.promote(dtype) * factor for x, factor in terms)
    return sum(others, first).promote(a.dtype)
