"""Integers that stand for real numbers, through a scale and a zero point."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Literal

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.graph import DTYPES
from opc.compiler.frontends.onnx.operators.common import (
    along,
    apply,
    axis_of,
    conform,
    has_size,
    require,
    scalar,
)
from opc.compiler.frontends.onnx.operators.matmuls import matmul
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.onnx.operators.windows import AutoPad, Ints, placed
from opc.compiler.frontends.python import operands, selection
from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, ZERO, Expr, ceil_div, equal, product
from opc.dialects.matmul import off_centre
from opc.dialects.nn.convolutions import convolve
from opc.dialects.nn.norms import in_groups
from opc.dialects.nn.pools import pool
from opc.runtime.errors import DTypeError
from opc.runtime.types.dtypes import BF16, F16, F32, I32, I64, U8, DType


def _spread(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, which is for all of `x`, for each index or for each block."""
    if has_size(parameter, 1):
        return parameter.reshape(())
    k = axis_of(x, axis)
    if not block_size:
        return along(parameter, k, x)
    require(block_size > 0, "block_size cannot be negative")
    blocks = trace().facts.floordiv(x.shape[k] + block_size - 1, block_size)
    operands.require_shape("a scale or a zero point", parameter, with_size(x.shape, k, blocks))
    return selection.repeat(parameter, block_size, k).slice(
        (ZERO,) * x.rank, (1,) * x.rank, x.shape
    )


def _to_integers(steps: Value, zero: Value | None, dtype: DType) -> Value:
    """The cast saturates."""
    rounded = steps.promote(working_dtype(steps.dtype)).apply("round")
    return (rounded + zero.cast(rounded.dtype) if zero else rounded).cast(dtype)


@operator("QuantizeLinear")
def _quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype, real = (
        zero.dtype if zero else DTYPES.get(output_dtype, U8),
        DTYPES.get(precision, scale.dtype),
    )
    if DTYPES.get(output_dtype, dtype) is not dtype:
        raise DTypeError(f"its output_dtype must be that of its zero point, which is {dtype}")
    if not dtype.is_integer or real.kind != "f":
        raise DTypeError(f"opc divides in floats to give integers, not in {real} to give {dtype}")
    steps = (x.promote(real) / _spread(scale, x, axis, block_size).promote(real)).cast(real)
    return _to_integers(steps, zero and _spread(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear")
def _dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    steps = _centred(x, zero and _spread(zero, x, axis, block_size)).cast(F32)
    real = steps * _spread(scale, x, axis, block_size).promote(F32)
    return real.promote(DTYPES.get(output_dtype, scale.dtype))


def _centred(x: Value, zero: Value | None) -> Value:
    return apply("subtract", x.promote(I32), zero.promote(I32)) if zero else x.promote(I32)


def _by_row(parameter: Value) -> Value:
    return parameter.reshape((*parameter.shape, ONE)) if parameter.rank == 1 else parameter


def _per_tensor(parameter: Value) -> Value:
    return parameter.reshape(()) if has_size(parameter, 1) else parameter


@operator("MatMulInteger")
def _matmul_integers(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    p, q = _unless_zero(a_zero and _by_row(_per_tensor(a_zero))), _unless_zero(b_zero)
    if a.rank < 2 or b.rank < 2:
        return matmul(_centred(a, p), _centred(b, q))
    sums = matmul(a.promote(I32), b.promote(I32))

    def summed(x: Value, axis: int) -> Value:
        return conform(known.precomputed(x.promote(I32).reduce("sum", [x.rank + axis])), sums.shape)

    p = p and conform(p, with_size(sums.shape, sums.rank - 1, ONE))
    q = q and conform(q, with_size(sums.shape, sums.rank - 2, ONE))
    return off_centre(sums, a.shape[-1], p, q, partial(summed, a, -1), partial(summed, b, -2))


def _unless_zero(zero: Value | None) -> Value | None:
    """As `i32`, if it may change anything."""
    if zero is None or ((found := known.peek(zero)) is not None and not found.any()):
        return None
    return zero.promote(I32)


@operator("QLinearMatMul")
def _matmul_quantized(*inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    a_scale, b_scale, scale = (_per_tensor(x).promote(F32) for x in (a_scale, b_scale, scale))
    factor = apply("divide", apply("multiply", _by_row(a_scale), b_scale), _by_row(scale))
    steps = apply("multiply", _matmul_integers(a, b, a_zero, b_zero).cast(F32), factor)
    return apply("add", steps.apply("round"), _by_row(_per_tensor(zero)).cast(F32)).cast(zero.dtype)


@operator("ConvInteger")
def _convolve_integers(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Ints = (),
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    x, w, windows = placed(x, w, auto_pad, group, dilations, kernel_shape, pads, strides)
    p, q = _unless_zero(x_zero and scalar(x_zero)), _unless_zero(w_zero)
    if x_zero and p:  # The padding stands for 0 too.
        fill = known.folded(scalar(x_zero))
        for axis, window in enumerate(windows, 2):
            after = trace().facts.maximum(window.end - x.shape[axis], 0)
            x = x.pad(axis, window.padding, after, fill)
        windows = [replace(window, padding=ZERO) for window in windows]
    sums = convolve(x, w, windows, group, I32)

    def of_weights() -> Value:
        total = w.promote(I32).reduce("sum", range(1, w.rank)).reshape(w.shape[:1])
        return along(known.precomputed(total), 1, sums)

    def of_windows() -> Value:
        channels = in_groups(x.promote(I32), group, w.shape[1]).reduce("sum", [2])
        each = pool("sum", channels, windows)
        return each.broadcast(with_size(each.shape, 2, w.shape[0] // group)).reshape(sums.shape)

    q = q and _spread(q, sums, 1)
    return off_centre(sums, product(w.shape[1:]), p, q, of_windows, of_weights)


@operator("QLinearConv")
def _convolve_quantized(
    *inputs: Value,
    auto_pad: AutoPad,
    group: int,
    dilations: Ints = (),
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *biases = inputs
    sums = _convolve_integers(
        *(x, w, x_zero, w_zero),
        auto_pad=auto_pad,
        group=group,
        dilations=dilations,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    for bias in filter(None, biases):
        sums += along(bias, 1, sums)
    factor = known.precomputed(scalar(x_scale) * w_scale / scalar(scale))
    return _to_integers(sums.cast(F32) * _spread(factor, sums, 1), scalar(zero), zero.dtype)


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
