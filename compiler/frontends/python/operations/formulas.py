"""The ufuncs that take numbers apart, or are a few lines of others. Operands have one dtype."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import F32, I32, I64, DType


def _lcm(a: Value, b: Value) -> Value:
    unsigned = dtypes.integer(a.dtype.size, signed=False)
    x, y = (n.apply("abs").promote(unsigned) for n in (a, b))
    return (x.apply("floor_divide", x.apply("gcd", y)) * y).promote(a.dtype)


def _heaviside(x: Value, at_zero: Value) -> Value:
    step = x.apply("greater", 0).cast(x.dtype).unless(x.apply("isnan"), math.nan)
    return x.apply("equal", 0).where(at_zero, step)


def _logaddexp2(a: Value, b: Value) -> Value:
    is_tie = a.apply("equal", b)  # Two infinities have no difference.
    gap = (a - b).unless(is_tie, 0).apply("abs")
    rest = (-gap).apply("exp2").apply("log1p") * math.log2(math.e)
    return a.apply("maximum", b) + rest.unless(is_tie, 1)


def _modf(x: Value) -> tuple[Value, Value]:
    whole = x.apply("trunc")
    return (x - whole).unless(x.apply("isinf"), 0).apply("copysign", x), whole


def _layout(dtype: DType) -> tuple[DType, int, int]:
    """The integer of a float's size, the bits of its fraction, and the bias of its exponent."""
    return (I32, 23, 127) if dtype is F32 else (I64, 52, 1023)


def _power_of_two(exponent: Value, dtype: DType) -> Value:
    """For an exponent that a normal number can have."""
    whole, fraction, bias = _layout(dtype)
    return (exponent.promote(whole) + bias).apply("bitwise_left_shift", fraction).bitcast(dtype)


def _ldexp(x: Value, exponent: Value) -> Value:
    """The power may be beyond the range, so it is three factors. Only the last can round."""
    found = x.promote(wide := working_dtype(x.dtype))
    whole, fraction, bias = _layout(wide)
    rest = exponent.apply("minimum", 3 * bias).apply("maximum", -3 * bias).promote(whole)
    for _ in range(2):
        up = rest.apply("greater", bias).where(rest.like(bias), 0)
        part = rest.apply("less", 1 - bias).where(rest.like(2 + fraction - bias), up)
        found, rest = found * _power_of_two(part, wide), rest - part
    return (found * _power_of_two(rest.apply("maximum", 1 - bias), wide)).demote(x.dtype)


def _frexp(x: Value) -> tuple[Value, Value]:
    wide = x.promote(working_dtype(x.dtype))
    whole, fraction, bias = _layout(wide.dtype)
    is_tiny = wide.apply("abs").apply("less", 1)
    # Both this and the power of two that it needs are then normal numbers.
    moderate = wide * is_tiny.where(wide.like(2.0**fraction), 0.25)
    rest = moderate.apply("abs").bitcast(whole).apply("bitwise_right_shift", fraction) - (bias - 1)
    is_ordinary = wide.apply("isfinite") & wide.apply("not_equal", 0)
    rest = is_ordinary.where(rest, 0)
    exponent = is_ordinary.where(rest + is_tiny.where(rest.like(-fraction), 2), 0)
    return (moderate * _power_of_two(-rest, wide.dtype)).demote(x.dtype), exponent.promote(I32)


FORMULAS: dict[np.ufunc, Callable[..., Any]] = {
    np.lcm: _lcm,
    np.heaviside: _heaviside,
    np.logaddexp2: _logaddexp2,
    np.modf: _modf,
    np.ldexp: _ldexp,
    np.frexp: _frexp,
}
