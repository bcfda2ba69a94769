"""Matmuls and convolutions of bytes with zero points, whose sums are exact in 32 bits.

They also serve for floats that have just been dequantised, since the scales can follow the sum.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.operators.common import along, apply, conform, matmul
from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import CastOp, ElementwiseOp
from opc.dialects.expr import ONE, ZERO, Expr, product
from opc.dialects.matmul import off_centre
from opc.dialects.nn.convolutions import convolve
from opc.dialects.nn.norms import in_groups
from opc.dialects.nn.pools import pool
from opc.dialects.nn.windows import Window
from opc.dialects.views import TransposeOp
from opc.runtime.types.dtypes import F32, I8, I32, U8

_DEEPEST = (1 << 31) // 255**2
"""The most terms whose sum cannot wrap around."""


def centred(x: Value, zero: Value | None) -> Value:
    return apply("subtract", x.promote(I32), zero.promote(I32)) if zero else x.promote(I32)


def _unless_zero(zero: Value | None) -> Value | None:
    """As `i32`, if it may change anything."""
    if zero is None or (
        (found := known.peek(known.precomputed(zero))) is not None and not found.any()
    ):
        return None
    return zero.promote(I32)


def matmul_of_bytes(a: Value, b: Value, p: Value | None, q: Value | None) -> Value:
    """The zero points broadcast along the terms."""
    p, q = _unless_zero(p), _unless_zero(q)
    if a.rank < 2 or b.rank < 2:
        return matmul(centred(a, p), centred(b, q))
    sums = matmul(a.promote(I32), b.promote(I32))

    def summed(x: Value, axis: int) -> Value:
        return conform(known.precomputed(x.promote(I32).reduce("sum", [x.rank + axis])), sums.shape)

    p = p and conform(p, with_size(sums.shape, sums.rank - 1, ONE))
    q = q and conform(q, with_size(sums.shape, sums.rank - 2, ONE))
    return off_centre(sums, a.shape[-1], p, q, partial(summed, a, -1), partial(summed, b, -2))


def convolve_bytes(
    x: Value, w: Value, p: Value | None, q: Value | None, windows: Sequence[Window], groups: int
) -> Value:
    """`p` is a scalar, and `q` one too, or has an element for each filter."""
    p, q = _unless_zero(p), _unless_zero(q)
    if p:  # The padding stands for 0 too.
        fill = known.folded(p.cast(x.dtype))
        for axis, window in enumerate(windows, 2):
            after = trace().facts.maximum(window.end - x.shape[axis], 0)
            x = x.pad(axis, window.padding, after, fill)
        windows = [replace(window, padding=ZERO) for window in windows]
    sums = convolve(x, w, windows, groups, I32)

    def of_weights() -> Value:
        total = w.promote(I32).reduce("sum", range(1, w.rank))
        return for_each_filter(known.precomputed(total), sums)

    def of_windows() -> Value:
        channels = in_groups(x.promote(I32), groups, w.shape[1]).reduce("sum", [2])
        each = pool("sum", channels, windows)
        return each.broadcast(with_size(each.shape, 2, w.shape[0] // groups)).reshape(sums.shape)

    q = q and for_each_filter(q, sums)
    return off_centre(sums, product(w.shape[1:]), p, q, of_windows, of_weights)


def for_each_filter(parameter: Value, y: Value) -> Value:
    size = product(parameter.shape)
    return parameter.reshape(()) if size == 1 else along(parameter.reshape((size,)), 1, y)


class Quantised(NamedTuple):
    """All have one rank."""

    steps: Value
    scale: Value
    zero: Value | None


def quantised(x: Value, summed: Iterable[int]) -> Quantised | None:
    """What `DequantizeLinear` made it from, if by one scale and zero point along those axes."""
    axes = {axis % max(x.rank, 1) for axis in summed}
    if isinstance(op := x.ssa.owner, TransposeOp):
        inner = quantised(Value(x.builder, op.source), (op.axes.data[k] for k in axes))
        return inner and Quantised(*(v and v.transpose(op.axes.data) for v in inner))  # type: ignore[arg-type]
    if x.dtype is not F32 or not (factors := _operands(x, "multiply")):
        return None
    if not (whole := _cast_from(factors[0])) or whole.dtype is not I32:
        return None
    wide, zero = _operands(whole, "subtract") or (whole, None)
    if not (steps := _cast_from(wide)) or steps.dtype not in (I8, U8) or steps.shape != x.shape:
        return None
    found = Quantised(steps, factors[1].with_rank(x.rank), zero and zero.with_rank(x.rank))
    is_uniform = all(v.shape[k] == 1 for v in found[1:] if v for k in axes)
    return found if is_uniform and (zero is None or _is_byte(zero, steps)) else None


def fits_32_bits(terms: Expr) -> bool:
    return terms.is_constant and terms.offset <= _DEEPEST


def _operands(x: Value, name: str) -> list[Value]:
    op = x.ssa.owner
    is_that = isinstance(op, ElementwiseOp) and op.row.name == name
    return x.builder.wrap(op.operands) if is_that else []  # type: ignore[union-attr]


def _cast_from(x: Value) -> Value | None:
    return Value(x.builder, op.args[0]) if isinstance(op := x.ssa.owner, CastOp) else None


def _is_byte(zero: Value, steps: Value) -> bool:
    source = _cast_from(zero)
    return source is not None and source.dtype is steps.dtype
