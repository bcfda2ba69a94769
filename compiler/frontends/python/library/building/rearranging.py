"""More ways to move elements, or bits, without computing on them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import array, trace
from opc.compiler.frontends.python.operations import manipulation, selection
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, at_least, product
from opc.dialects.reverse.barrier import BarrierOp
from opc.runtime.errors import BoundsError, DTypeError, ShapeError
from opc.runtime.types.dtypes import BOOL, U8


def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Value:
    value = array(m)
    if len(plane := operands.axes(axes, value.rank, "rot90")) != 2:
        raise ShapeError(f"rot90: it takes two axes, not {len(plane)}")
    turns = operands.integer(k % 4, "the k of rot90")
    flipped = manipulation.flip(value, ((), plane[1], plane, plane[0])[turns])
    return manipulation.swapaxes(flipped, *plane) if turns % 2 else flipped


def rollaxis(a: Any, axis: Any, start: Any = 0) -> Value:
    value, before = array(a), operands.integer(start, "the start of rollaxis")
    k = operands.axis(axis, value.rank, "rollaxis")
    if not -value.rank <= before <= value.rank:
        raise BoundsError(f"rollaxis: start {before} is out of range for {value.rank} axes")
    before += value.rank * (before < 0)
    return manipulation.moveaxis(value, k, before - (k < before))


def atleast_3d(a: Any) -> Value:
    value = manipulation.at_least_rank(a, 2)
    return value.reshape((*value.shape, ONE)) if value.rank == 2 else value


def cycled(x: Any, length: Expr) -> Value:
    """Its elements in C order, over and over, to that length. It needs some."""
    line, t = manipulation.reshape(x, -1), trace()
    (size,) = line.shape
    if size == 1:
        return line.broadcast((length,))
    if t.promise(at_least(size, length), "for repeating values"):
        return line.narrow(0, ZERO, length)
    if t.varies(size, length):
        return selection.take(line, t.builder.iota(length), mode="wrap")
    count = t.facts.floordiv(length + size - 1, size)
    repeated = line.broadcast((count, size)).reshape((count * size,))
    # Read in place, each element would take a division. Only what is no view can be stored.
    return BarrierOp.of(repeated.pad(0, ZERO, ONE, line.narrow(0, ZERO, ONE))).narrow(
        0, ZERO, length
    )


def resize(a: Any, new_shape: Any) -> Value:
    value, shape = array(a), operands.shape(new_shape, "resize")
    if not trace().decide(at_least(product(value.shape), 1), "for resize"):
        return value.builder.full(0, value.dtype, shape)
    return cycled(value, product(shape)).reshape(shape)


def _shifts(bitorder: Any, operation: str) -> list[int]:
    if bitorder not in ("big", "little"):
        raise ShapeError(f"{operation}: bitorder is 'big' or 'little', not {bitorder!r}")
    return list(range(8))[:: -1 if bitorder == "big" else 1]


def packbits(a: Any, /, axis: Any = None, bitorder: Any = "big") -> Value:
    value, k = manipulation.with_axis(a, axis, "packbits")
    if value.dtype.kind not in "biu":
        raise DTypeError(f"packbits takes bools or integers, not {value.dtype}; compare with 0")
    before, length, after = value.shape[:k], value.shape[k], value.shape[k + 1 :]
    count = trace().facts.floordiv(length + 7, 8)
    bits = value.promote(BOOL).cast(U8).pad(k, ZERO, count * 8 - length, 0, count * 8)
    bits = bits.reshape((*before, count, Expr.of(8), *after))
    shifts = enumerate(_shifts(bitorder, "packbits"))
    placed = (bits.narrow(k + 1, Expr.of(n), ONE) * (1 << shift) for n, shift in shifts)
    return functools.reduce(Value.__or__, placed).reshape((*before, count, *after))


def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: Any = "big") -> Value:
    value, k = manipulation.with_axis(a, axis, "unpackbits")
    if value.dtype is not U8:
        raise DTypeError(f"unpackbits takes uint8, not {value.dtype}; convert it with astype")
    masks = [1 << shift for shift in _shifts(bitorder, "unpackbits")]
    bits = manipulation.stack([value.apply("bitwise_and", m).cast(BOOL) for m in masks], k + 1)
    t, length = trace(), value.shape[k] * 8
    bits = bits.cast(U8).reshape(with_size(value.shape, k, length))
    if count is None:
        return bits
    kept = operands.expr(count, "the count of unpackbits")
    if not t.decide(at_least(kept, 0), "for unpackbits"):
        kept += length
        t.require(at_least(kept, 0), "unpackbits", "the count drops more bits than there are")
    return bits.pad(k, ZERO, t.facts.maximum(kept - length, 0), 0).narrow(k, ZERO, kept)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.resize: resize,
    np.packbits: packbits,
    np.unpackbits: unpackbits,
}

VIEWS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.rot90: rot90,
    np.rollaxis: rollaxis,
    np.atleast_3d: atleast_3d,
    np.dsplit: lambda ary, indices_or_sections: manipulation.split(ary, indices_or_sections, 2),
}
