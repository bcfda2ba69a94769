"""Products whose parts may be far out of range where the result is not.

The gradients of `prod` and `cumprod` are such, and so is a product in no known order. They work in
float64, and carry powers of two apart. Those scale exactly, and have no gradient.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from opc.dialects.expr import ONE, ZERO, product
from opc.runtime.types.dtypes import C128, F64, I64, DType

if TYPE_CHECKING:
    from opc.dialects.builder import Value

_FEW = 5
"""float64 holds the product of this many float32 numbers and a cotangent."""

_BAND = 1400
"""A sum of float64 terms is kept in three parts, whose scales are this many powers of two apart.

That is Blue's method for a norm. The three span every product of two float64 numbers.
"""


def _wide(x: Value) -> Value:
    return x.promote(C128 if x.dtype.is_complex else F64)


def _ldexp(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, by three factors that are each in range."""
    if x.dtype.is_complex:
        return _ldexp(x.real, exponent).complex(_ldexp(x.imag, exponent))
    exponent = exponent.apply("minimum", 3000).apply("maximum", -3000)
    third = (exponent * (1 / 3)).apply("trunc")
    factor = third.apply("exp2")
    return x * factor * factor * (exponent - 2 * third).apply("exp2")


def _log2(x: Value) -> Value:
    """Of its size; or 0 for a number that scaling cannot change."""
    found = x.apply("abs").apply("log2")
    return found.apply("isfinite").where(found, 0)


def _balanced(x: Value, axis: int, dtype: DType) -> tuple[Value, Value, Value]:
    """Factors whose running products stay in range; the exponents taken out, and their totals.

    `dtype` is the one that the elements came from.
    """
    if dtype.real is not F64 and x.shape[axis] in range(_FEW + 1):
        return x, (none := x.builder.full(0, F64).broadcast(x.shape)), none
    totals = _log2(x).scan("sum", axis).apply("round")
    exponents = totals - totals.shifted(axis, 0)
    return _ldexp(x, -exponents), exponents, totals


def in_any_order(x: Value, axes: Sequence[int], start: Value | None = None) -> Value:
    """The product over the axes, and times `start`. It overflows only if the true one does."""
    found, total, dtype = _wide(x), None, x.dtype
    for axis in axes:
        if start and axis == axes[-1]:
            found, dtype = found.pad(axis, ONE, ZERO, _wide(start)), F64
        factors, exponents, _ = _balanced(found, axis, dtype)
        found, taken, dtype = factors.reduce("prod", [axis]), exponents.reduce("sum", [axis]), F64
        total = total.reduce("sum", [axis]) + taken if total else taken
    assert total is not None
    return _ldexp(found, total).promote(x.dtype)


def gradient(grad: Value, x: Value, axes: Sequence[int]) -> Value:
    """The product of the other elements. Dividing the whole by this one would fail at zeros."""
    if len(axes) > 1:
        order = [*(k for k in range(x.rank) if k not in axes), *axes]
        found = gradient(grad.merged(axes), x.merged(axes), [x.rank - len(axes)])
        found = found.reshape(tuple(x.shape[k] for k in order))
        return found.transpose([order.index(k) for k in range(x.rank)])
    (axis,), grad = axes, _wide(grad)
    factors, exponents, _ = _balanced(_wide(x), axis, x.dtype)
    before, after = (y.scan("prod", axis).shifted(axis, 1) for y in (factors, factors.flip(axis)))
    total = exponents.reduce("sum", [axis])
    if x.dtype.real is F64:
        grad, total = _ldexp(grad, -(own := _log2(grad).apply("round"))), total + own
    return _ldexp(grad.times(before * after.flip(axis)), total - exponents).promote(x.dtype)


def running_gradient(grad: Value, x: Value, axis: int) -> Value:
    """Each element gets the sum of the products that it is in, divided by itself.

    Zeros are factored out first. Two are told apart, which makes two derivatives exact.
    """
    dtype, grad, x = x.dtype, _wide(grad), _wide(x)
    is_zero = x.apply("equal", 0)
    seen = is_zero.cast(I64).scan("sum", axis)
    is_first, is_second = (is_zero & seen.apply("equal", n) for n in (1, 2))
    first, second = (
        seen.apply("greater_equal", n).where(at.where(x, 0).reduce("sum", [axis]), 1)
        for n, at in ((1, is_first), (2, is_second))
    )
    rest = x.unless(is_zero, 1)
    factors, exponents, totals = _balanced(rest, axis, dtype)
    grad, products = grad.unless(seen.apply("greater", 2), 0), factors.scan("prod", axis)

    def of_zero(n: int, other: Value) -> Value:
        terms = other.times(grad).times(products).unless(seen.apply("less", n), 0)
        return _ldexp(terms, totals).reduce("sum", [axis])

    terms = (first * second).times(grad).times(products)
    if dtype.real is F64:
        bands = ((totals + _log2(terms)) * (1 / _BAND)).apply("round")
        bands = bands.apply("minimum", 1).apply("maximum", -1)
        terms, found = _ldexp(terms, totals - bands * _BAND), x.zeros()
        for band in (-1, 0, 1):
            sums = bands.apply("equal", band).where(terms, 0).scan_back("sum", axis)
            found += _ldexp(sums.over(factors), band * _BAND - exponents)
    else:
        found = _ldexp(terms, totals).scan_back("sum", axis).over(rest)
    found = is_first.where(of_zero(1, second), is_second.where(of_zero(2, first), found))
    return found.promote(dtype)


def scatter_gradients(
    grad: Value, table: Value, values: Value, indices: Mapping[int, Value]
) -> tuple[Value, Value]:
    """For a scatter that multiplies: each factor gets the product of the others in its place.

    A value is divided out of its place's product, so those that cannot be, such as zeros, are
    multiplied apart. The first and the last of them are told from the rest, which makes two
    derivatives exact.
    """
    dtype, grad, table, values = table.dtype, _wide(grad), _wide(table), _wide(values)
    is_plain = values.apply("isfinite") & values.apply("not_equal", 0)
    order = values.builder.iota(product(values.shape)).reshape(values.shape)

    def combined(kind: str, x: Value, start: int = 1) -> Value:
        return x.builder.full(start, x.dtype, table.shape).scatter(kind, x, indices)

    exponents, own = (_log2(x).apply("round") for x in (values, table))
    factors = _ldexp(values, -exponents).unless(is_plain.apply("bitwise_invert"), 1)
    plain, total = grad.times(combined("prod", factors)), combined("sum", exponents, 0)
    apart = values.unless(is_plain, 1)
    all_apart = combined("prod", apart)
    others = all_apart.gather(indices)
    for kind, none in zip(("max", "min"), I64.limits, strict=True):
        end = combined(kind, order.unless(is_plain, none), none).gather(indices)
        is_end = end.apply("equal", order)
        others = is_end.where(combined("prod", apart.unless(is_end, 1)).gather(indices), others)
    to_values = plain.times(_ldexp(table, -own)).gather(indices).times(others) / factors
    to_values = _ldexp(to_values, (total + own).gather(indices) - exponents)
    return _ldexp(plain.times(all_apart), total).promote(dtype), to_values.promote(dtype)
