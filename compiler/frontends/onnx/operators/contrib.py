"""ONNX Runtime's own quantised operators, which its quantisers write."""

from __future__ import annotations

from typing import Literal

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.operators.common import apply, conform, matmul, require, scalar
from opc.compiler.frontends.onnx.operators.integers import centred, matmul_of_bytes
from opc.compiler.frontends.onnx.operators.quantization import to_integers
from opc.compiler.frontends.onnx.operators.table import operator
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, ceil_div, equal, product
from opc.runtime.types.dtypes import BF16, F16, F32, I8, I32, I64, U8

_BYTES = U8, I8
_BINARY = {"a a_zero b b_zero zero": _BYTES, "a_scale b_scale scale": (F32,)}
_UNARY = {"x x_zero zero": _BYTES, "x_scale scale": (F32,)}


def _real(x: Value, scale: Value, zero: Value | None) -> Value:
    return centred(x, zero and scalar(zero)).cast(F32) * scalar(scale)


@operator("com.microsoft.QLinearAdd", "add", dtypes=_BINARY)
@operator("com.microsoft.QLinearMul", "multiply", dtypes=_BINARY)
def _binary(
    name: str,
    a: Value,
    a_scale: Value,
    a_zero: Value | None = None,
    b: Value | None = None,
    b_scale: Value | None = None,
    b_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
) -> Value:
    require(all((b, b_scale, scale)), "only its zero points may be left out")
    assert b and b_scale and scale
    real = apply(name, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return to_integers(real / scalar(scale), zero and scalar(zero), a.dtype)


@operator("com.microsoft.QLinearGlobalAveragePool", dtypes=_UNARY)
def _global_mean(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    scale: Value,
    zero: Value,
    *,
    channels_last: Literal[0, 1] = 0,
) -> Value:
    axes = range(2 - channels_last, x.rank - channels_last)
    total = centred(x, scalar(x_zero)).reduce("sum", axes).cast(F32)
    count = x.builder.size(product(x.shape[k] for k in axes)).cast(F32)
    return to_integers(total * (scalar(x_scale) / (scalar(scale) * count)), scalar(zero), x.dtype)


@operator(
    "com.microsoft.QGemm",
    dtypes={
        "zero": _BYTES,
        "a a_zero": _BYTES,
        "b b_zero": _BYTES,
        "a_scale b_scale scale": (F32,),
        "bias": (I32,),
    },
)
def _gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(a.rank == b.rank == 2, "it multiplies matrices")
    require(scale is not None and zero is not None, "opc needs its result to be quantised too")
    assert scale and zero
    sums = matmul_of_bytes(a.mT if transA else a, b.mT if transB else b, scalar(a_zero), b_zero)
    sums = sums + conform(bias, sums.shape) if bias else sums
    factor = known.precomputed(alpha * scalar(a_scale) * b_scale / scalar(scale))
    return to_integers(apply("multiply", sums.cast(F32), factor), scalar(zero), zero.dtype)


@operator(
    "com.microsoft.MatMulNBits",
    dtypes={
        "a scales bias": (F32, F16, BF16),
        "b": (U8,),
        "zeros": (U8, F32, F16, BF16),
        "groups": (I32,),
    },
)
def _matmul_blocks(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
) -> Value:
    """Each column's terms come in blocks, which have a scale and a zero point each.

    `accuracy_level` only allows a coarser result.
    """
    require(min(K, N, block_size) > 0, "K, N and block_size must be positive")
    require(block_size * bits % 8 == 0, "a block must fill whole bytes")
    require(
        a.rank > 0 and equal(a.shape[-1], K), f"the last axis of its first input must be {K} long"
    )
    columns, blocks, size = map(Expr.of, (N, -(-K // block_size), block_size))
    steps = _fields(_sized(b, "weights", columns, blocks, size * bits // 8), bits)
    if zeros is None:
        zeros = a.builder.full(1 << bits - 1, I32, (columns, blocks))
    elif zeros.dtype is U8:
        packed = _sized(zeros, "zero points", columns, ceil_div(blocks * bits, 8))
        zeros = known.precomputed(_fields(packed, bits).narrow(1, ZERO, blocks).cast(U8)).cast(I32)
    scales, zeros = (
        _sized(x, "scales and zero points", columns, blocks, ONE) for x in (scales, zeros)
    )
    if groups:  # It names the block whose scale each term takes.
        index = _sized(groups, "group indices", ONE, Expr.of(K), ONE).cast(I64)
        scales, zeros = (x.gather({1: index}) for x in (scales, zeros))
        steps = steps.reshape((columns, blocks * size, ONE)).narrow(1, ZERO, Expr.of(K))
    centred = (steps - zeros).cast(F32) if zeros.dtype is I32 else steps.cast(F32) - zeros.cast(F32)
    weights = (centred * scales.promote(F32)).reshape((columns, depth := product(steps.shape[1:])))
    rows = conform(a, (*a.shape[:-1], Expr.of(K))).promote(F32).pad(a.rank - 1, ZERO, depth - K, 0)
    y = matmul(rows, weights.mT)
    return (y + _sized(bias, "biases", columns).promote(F32) if bias else y).promote(a.dtype)


def _sized(x: Value, what: str, *shape: Expr) -> Value:
    require(equal(product(x.shape), product(shape)), f"it needs {product(shape)} {what}")
    return x.reshape(shape)


def _fields(packed: Value, bits: int) -> Value:
    """Those of each byte, from its lowest on, as `i32` along the last axis."""
    words = packed.reshape((*packed.shape, ONE)).cast(I32)
    shifts = packed.builder.iota(Expr.of(8 // bits)).cast(I32) * bits
    fields = words.apply("bitwise_right_shift", shifts).apply("bitwise_and", (1 << bits) - 1)
    return fields.reshape((*packed.shape[:-1], product(fields.shape[-2:])))
