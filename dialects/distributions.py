"""Draws from a key, as formulas over `graph.philox`.

An element's counter is its index in C order. The formulas use only operations that round alike on
every target. Saved programs hold them, and users rely on their seeds, so their bits must stay.
"""

from __future__ import annotations

from enum import IntEnum

from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import Shape, product
from opc.dialects.philox import philox
from opc.dialects.special import special
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BF16, F16, F32, F64, I64, U64, DType

_PRECISION = {BF16: 8, F16: 11, F32: 24, F64: 53}
_WORD = 0xFFFFFFFF


class _Stream(IntEnum):
    """The upper half of the counter."""

    DRAWS = 0
    KEYS = 1
    MORE_BITS = 2


def _bits(key: Value, shape: Shape, stream: _Stream = _Stream.DRAWS) -> Value:
    counters = key.builder.iota(product(shape)).reshape(shape).cast(U64)
    return philox(key, counters, key.like(stream))


def _upper(bits: Value, count: int) -> Value:
    return bits.apply("bitwise_right_shift", 64 - count)


def _as_float(bits: Value, dtype: DType) -> Value:
    """As a signed integer of the float's width, for which processors have a conversion."""
    return bits.cast(dtypes.integer(dtype.size)).cast(dtype)


def split(key: Value, shape: Shape) -> Value:
    return _bits(key, shape, _Stream.KEYS)


def fold_in(key: Value, number: Value) -> Value:
    return philox(key, number, key.like(_Stream.KEYS))


def uniform(key: Value, shape: Shape, dtype: DType) -> Value:
    """In [0, 1). It has no more bits than the dtype, which so never rounds it up to 1."""
    count = _PRECISION[dtype]
    return _as_float(_upper(_bits(key, shape), count), working_dtype(dtype)) * 2.0**-count


def normal(key: Value, shape: Shape, dtype: DType) -> Value:
    """It inverts the lower half of the distribution, where floats are dense, and draws a sign."""
    dtype = working_dtype(dtype)
    count = 8 * dtype.size
    signed = _as_float(_upper(_bits(key, shape), count), dtype) + 0.5
    return special("ndtri", signed.apply("abs") * 2.0**-count).apply("copysign", signed)


def bernoulli(key: Value, shape: Shape, p: Value) -> Value:
    limit = (p.promote(F64) * 2.0**53).apply("ceil").cast(I64)
    return _upper(_bits(key, shape), 53).cast(I64).apply("less", limit)


def _upper_product(a: Value, b: Value) -> Value:
    """The upper 64 bits of the 128."""
    (a_high, a_low), (b_high, b_low) = (
        (_upper(x, 32), x.apply("bitwise_and", _WORD)) for x in (a, b)
    )
    first = a_high * b_low + _upper(a_low * b_low, 32)
    second = a_low * b_high + first.apply("bitwise_and", _WORD)
    return a_high * b_high + _upper(first, 32) + _upper(second, 32)


def integers(key: Value, shape: Shape, first: Value, last: Value) -> Value:
    """From `first` to `last`, with a bias of at most 2^-32. A wide range takes 128 bits for it."""
    start, bits = first.promote(U64), _bits(key, shape)
    count = last.promote(U64) - start + 1
    offset = _upper_product(bits, count)
    if first.dtype.size == 8:
        lower = bits * count
        more = _upper_product(_bits(key, shape, _Stream.MORE_BITS), count)
        carry = (lower + more).apply("less", lower)
        offset = count.apply("greater", 1 << 32).where(offset + carry.cast(U64), offset)
        offset = count.apply("equal", 0).where(bits, offset)
    return (start + offset).promote(first.dtype)


def categorical(key: Value, logits: Value) -> Value:
    """Along the last axis, which stays with size 1: the largest, after Gumbel's noise is added."""
    dtype = logits.dtype
    count = _PRECISION[dtype] - 1
    inside = (_as_float(_upper(_bits(key, logits.shape), count), dtype) + 0.5) * 2.0**-count
    noise = special("portable_log", -special("portable_log", inside))
    return (logits - noise).reduce("argmax", [logits.rank - 1])
