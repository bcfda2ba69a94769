"""Integers that stand for real numbers, through a scale and a zero point."""

from __future__ import annotations

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.graph import DTYPES
from opc.compiler.frontends.onnx.operators.common import (
    along,
    apply,
    axis_of,
    has_size,
    require,
    scalar,
)
from opc.compiler.frontends.onnx.operators.integers import centred, convolve_bytes, matmul_of_bytes
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.onnx.operators.windows import AutoPad, Ints, placed
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import selection
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE
from opc.runtime.errors import DTypeError
from opc.runtime.types.dtypes import F32, U8, DType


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
    return selection.repeat(parameter, block_size, k).corner(x.shape)


def to_integers(steps: Value, zero: Value | None, dtype: DType) -> Value:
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
    return to_integers(steps, zero and _spread(zero, x, axis, block_size), dtype)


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
    steps = centred(x, zero and _spread(zero, x, axis, block_size)).cast(F32)
    real = steps * _spread(scale, x, axis, block_size).promote(F32)
    return real.promote(DTYPES.get(output_dtype, scale.dtype))


def _by_row(parameter: Value) -> Value:
    return parameter.reshape((*parameter.shape, ONE)) if parameter.rank == 1 else parameter


def _per_tensor(parameter: Value) -> Value:
    return parameter.reshape(()) if has_size(parameter, 1) else parameter


@operator("MatMulInteger")
def _matmul_integers(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return matmul_of_bytes(a, b, a_zero and _by_row(_per_tensor(a_zero)), b_zero)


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
    w_zero = w_zero and _spread(w_zero, w, 0)
    return convolve_bytes(x, w, x_zero and scalar(x_zero), w_zero, windows, group)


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
    return to_integers(sums.cast(F32) * _spread(factor, sums, 1), scalar(zero), zero.dtype)
