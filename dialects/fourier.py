"""The discrete Fourier transform, and those of real signals in terms of it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def

from opc.dialects.attributes import Array, ArrayType, Flag, Int, Number
from opc.dialects.base import Backward, Gradients, OpaqueOp, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Condition, Expr, at_least, equal
from opc.runtime.types.dtypes import F64, DType, complex_of

POWERS = 0.0, 0.5, 1.0
"""A transform may divide its result by one of these powers of its length."""

LARGEST_RADIX = 61
"""A length with a larger prime factor becomes a convolution. `clib/fft/lanes.h` has this too."""


@irdl_op_definition
class FftOp(OpaqueOp):
    """Element `k` is the sum of `x[j] * exp(-2 pi i j k / n)`, divided by `n ** power`.

    With `inverse`, the exponent has no minus. The source may be real, which saves making a copy.
    """

    name = "graph.fft"
    source = operand_def(ArrayType)
    axis = prop_def(Int)
    inverse = opt_prop_def(Flag)
    power = prop_def(Number)
    TITLE: ClassVar[str] = "a Fourier transform"

    @property
    def since(self) -> int:
        return 5

    @property
    def is_linear(self) -> bool:
        return True

    @property
    def length(self) -> Expr:
        return self.array.shape[self.axis.data]

    def check(self) -> None:
        (given,), array = self.inputs, self.array
        self.expect(array.dtype.is_complex, "it gives complex numbers")
        is_alike = (given.dtype.real, given.rank) == (array.dtype.real, array.rank)
        self.expect(is_alike, "it keeps the precision and the rank")
        self.expect(0 <= self.axis.data < array.rank, "the axis is out of range")
        self.expect(self.power.value in POWERS, "the power is 0.0, 0.5 or 1.0")

    def requirements(self) -> Iterator[Condition]:
        yield from map(equal, self.inputs[0].shape, self.array.shape)
        yield at_least(self.length, 1)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        x, axis = operands[0].astype(np.complex128), self.axis.data
        sums = (
            np.fft.ifft(x, axis=axis, norm="forward") if self.inverse else np.fft.fft(x, axis=axis)
        )
        return np.asarray(sums / x.shape[axis] ** self.power.value, self.array.dtype.numpy)

    def batched(self, at: Batch) -> Batched:
        return at.along(self)

    def gradients(self, at: Backward) -> Gradients:
        back = fft(at.grad, self.axis.data, float(self.power.value), inverse=not self.inverse)
        return [back if self.inputs[0].dtype.is_complex else back.real]


def fft(z: Value, axis: int, power: float = 0.0, *, inverse: bool = False) -> Value:
    array, number = Array(complex_of(z.dtype), z.shape), Number.spell(float(power))
    if z.shape[axis] == 1:
        return z.promote(array.dtype)
    return z.builder.make(FftOp, [z], array, axis=axis, inverse=inverse or None, power=number)


def is_smooth(n: int) -> bool:
    """Whether each of its prime factors has a radix."""
    for factor in range(2, LARGEST_RADIX + 1):
        while n > 1 and n % factor == 0:
            n //= factor
    return n <= 1


def roots(exponents: Value, n: Value, dtype: DType) -> Value:
    """`exp(-2 pi i e / n)`, for integers from 0 to `n`. Symmetry keeps each angle small."""
    nearest = exponents.apply("minimum", n - exponents)

    def sine(quarters: Value) -> Value:
        return (quarters.cast(F64) * (math.pi / 2 / n.cast(F64))).apply("sin").promote(dtype.real)

    size = sine(2 * (2 * nearest).apply("minimum", n - 2 * nearest))
    return sine(n - 4 * nearest).complex(nearest.apply("equal", exponents).where(-size, size))


def scaled(z: Value, factor: Value) -> Value:
    """By a real factor, which takes half of the work of a complex one."""
    factor = factor.promote(z.dtype.real)
    return (z.real * factor).complex(z.imag * factor)


def normaliser(n: Value, power: float) -> Value:
    """`n ** -power`, in float64."""
    length = n.cast(F64)
    return length.like(1) if power == 0 else 1 / (length if power == 1 else length.apply("sqrt"))


def _every_other(x: Value, axis: int, first: int, count: Expr) -> Value:
    starts = with_size((ZERO,) * x.rank, axis, Expr.of(first))
    steps = [2 if k == axis else 1 for k in range(x.rank)]
    return x.slice(starts, steps, with_size(x.shape, axis, count))


def _mixed(z: Value, mirror: Value, twiddles: Value, *, inverse: bool) -> Value:
    """The step between the spectrum of a real signal and that of its pairs, taken as complex."""
    total, odd = z + mirror.conj(), (z - mirror.conj()) * (twiddles.conj() if inverse else twiddles)
    turned = odd.imag.complex(-odd.real)
    return total - turned if inverse else total + turned


def rfft(x: Value, axis: int, power: float, *, is_even: bool) -> Value:
    """The first `n // 2 + 1` terms for a real `x`. A length that `is_even` takes half the work."""
    builder, n, half = x.builder, x.shape[axis], x.shape[axis] // 2
    if not is_even:
        z = fft(x, axis, power).narrow(axis, ZERO, half + 1)
        return z.real.complex(z.imag.unless(_is_real_term(z, axis, n), 0))
    z = fft(Value.complex(*(_every_other(x, axis, first, half) for first in (0, 1))), axis)
    first, rest = z.narrow(axis, ZERO, ONE), z.narrow(axis, ONE, half - 1)
    twiddles = roots(rest.coordinates(axis) + 1, builder.size(n), z.dtype)
    factor = normaliser(builder.size(n), power)
    middle = scaled(_mixed(rest, rest.flip(axis), twiddles, inverse=False), factor * 0.5)
    low, high = (
        (end * factor.promote(x.dtype)).complex(end.zeros())
        for end in (first.real + first.imag, first.real - first.imag)
    )
    return builder.concat([low, middle, high], axis, half + 1)


def _is_real_term(z: Value, axis: int, n: Expr) -> Value:
    """Where the spectrum of a real signal is its own mirror image."""
    twice = 2 * z.coordinates(axis)
    return twice.apply("equal", 0) | twice.apply("equal", z.builder.size(n))


def irfft(z: Value, axis: int, n: Expr, power: float, *, is_even: bool) -> Value:
    """The real signal of length `n` that has these first `n // 2 + 1` terms."""
    builder, half = z.builder, n // 2
    is_real, factor = _is_real_term(z, axis, n), normaliser(builder.size(n), power)
    z = z.real.complex(z.imag.unless(is_real, 0))
    if not is_even:
        one_sided = scaled(z, is_real.where(factor, 2 * factor))
        return fft(one_sided.pad(axis, ZERO, n - half - 1, 0, n), axis, inverse=True).real
    lower, upper = z.narrow(axis, ZERO, half), z.narrow(axis, ONE, half).flip(axis)
    twiddles = roots(lower.coordinates(axis), builder.size(n), z.dtype)
    pairs = fft(scaled(_mixed(lower, upper, twiddles, inverse=True), factor), axis, inverse=True)
    apart = (*pairs.shape[: axis + 1], ONE, *pairs.shape[axis + 1 :])
    joined = builder.concat([pairs.real.reshape(apart), pairs.imag.reshape(apart)], axis + 1)
    return joined.reshape(with_size(z.shape, axis, n))


OPERATIONS = (FftOp,)
