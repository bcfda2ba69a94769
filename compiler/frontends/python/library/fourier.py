"""`np.fft`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.computed import size
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import arithmetic
from opc.dialects import fourier
from opc.dialects.builder import Value
from opc.dialects.expr import ZERO, Expr, at_least, equal
from opc.runtime.errors import BoundsError, DeviceError, ShapeError
from opc.runtime.types import dtypes

_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
"""By which each norm divides a forward transform. The inverse takes the rest of the length."""


def _power(operation: str, norm: Any, *, inverse: bool) -> float:
    if not isinstance(norm, str | None) or norm not in _POWERS:
        raise ShapeError(f"{operation}: norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    return 1 - _POWERS[norm] if inverse else _POWERS[norm]


def _length(operation: str, n: Any, default: Expr) -> Expr:
    length = default if n is None else operands.expr(n, f"the length of {operation}")
    trace().require(at_least(length, 1), operation, "the number of points must be at least 1")
    return length


def _fitted(x: Value, axis: int, length: Expr) -> Value:
    """Cut short, or padded with zeros."""
    if length == x.shape[axis]:
        return x
    kept = trace().facts.minimum(length, x.shape[axis])
    return x.narrow(axis, ZERO, kept).pad(axis, ZERO, length - kept, 0, length)


def _is_even(n: Expr) -> bool:
    return trace().promise(equal(n % 2, 0), "for a real transform of even length")


def _in_precision(x: Value) -> Value:
    """That of its transform."""
    return x if x.dtype.is_complex else x.rounded().promote(dtypes.complex_of(x.dtype).real)


def _along(operation: str, a: Any, n: Any, axis: Any, norm: Any, *, inverse: bool) -> Value:
    z = _in_precision(operands.built_in(a, operation))
    k = operands.axis(axis, z.rank, operation)
    z = _fitted(z, k, _length(operation, n, z.shape[k]))
    return fourier.fft(z, k, _power(operation, norm, inverse=inverse), inverse=inverse)


def _of_real(operation: str, a: Any, n: Any, axis: Any, norm: Any, *, inverse: bool) -> Value:
    x = _in_precision(operands.real(a, operation))
    k = operands.axis(axis, x.rank, operation)
    length, power = _length(operation, n, x.shape[k]), _power(operation, norm, inverse=inverse)
    z = fourier.rfft(_fitted(x, k, length), k, power, is_even=_is_even(length))
    return z.conj() if inverse else z


def _to_real(operation: str, a: Any, n: Any, axis: Any, norm: Any, *, inverse: bool) -> Value:
    given = operands.built_in(a, operation)
    z = given.rounded().promote(dtypes.complex_of(given.dtype))
    k = operands.axis(axis, z.rank, operation)
    length = _length(operation, n, 2 * z.shape[k] - 2)
    power = _power(operation, norm, inverse=inverse)
    z = _fitted(z if inverse else z.conj(), k, length // 2 + 1)
    return fourier.irfft(z, k, length, power, is_even=_is_even(length)).demote(given.dtype)


def fft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Value:
    return _along("fft", a, n, axis, norm, inverse=False)


def ifft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Value:
    return _along("ifft", a, n, axis, norm, inverse=True)


def rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Value:
    return _of_real("rfft", a, n, axis, norm, inverse=False)


def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Value:
    return _of_real("ihfft", a, n, axis, norm, inverse=True)


def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Value:
    return _to_real("irfft", a, n, axis, norm, inverse=True)


def hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Value:
    return _to_real("hfft", a, n, axis, norm, inverse=False)


def _steps(operation: str, x: Value, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The length, or None for the usual one, and the axis of each transform. Axes may repeat."""
    lengths = None if s is None else operands.listed(s)
    if axes is None:
        axes = range(x.rank) if lengths is None else range(-len(lengths), 0)
    found = [operands.axis(k, x.rank, operation) for k in operands.listed(axes)]
    if lengths is None:
        return [(None, k) for k in found]
    if len(lengths) != len(found):
        raise ShapeError(f"{operation}: {len(lengths)} lengths do not match {len(found)} axes")
    return [
        (size(trace(), x.shape[k]) if n is not None and n == -1 else n, k)
        for n, k in zip(lengths, found, strict=True)
    ]


def _each(
    operation: str, x: Value, steps: Iterable[tuple[Any, int]], norm: Any, *, inverse: bool
) -> Value:
    for n, axis in steps:
        x = _along(operation, x, n, axis, norm, inverse=inverse)
    return x


def _real_steps(operation: str, x: Value, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """An axis that is repeated keeps its first length, though the real transform changes that."""
    if not (steps := _steps(operation, x, s, axes)):
        raise BoundsError(f"{operation}: it needs at least one axis")
    return [(size(trace(), x.shape[k]) if s is None else n, k) for n, k in steps[:-1]] + steps[-1:]


def fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Value:
    x = operands.array(a)
    return _each("fftn", x, reversed(_steps("fftn", x, s, axes)), norm, inverse=False)


def ifftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Value:
    x = operands.array(a)
    return _each("ifftn", x, reversed(_steps("ifftn", x, s, axes)), norm, inverse=True)


def rfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Value:
    *others, last = _real_steps("rfftn", x := operands.array(a), s, axes)
    z = _of_real("rfftn", x, *last, norm, inverse=False)
    return _each("rfftn", z, reversed(others), norm, inverse=False)


def irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Value:
    *others, last = _real_steps("irfftn", x := operands.array(a), s, axes)
    z = _each("irfftn", x, others, norm, inverse=True)
    return _to_real("irfftn", z, *last, norm, inverse=True)


def _planar(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda a, s=None, axes=(-2, -1), norm=None: function(a, s, axes, norm)


def _shifted(operation: str, x: Any, axes: Any, direction: int) -> Value:
    value = operands.array(x)
    for axis in range(value.rank) if axes is None else operands.listed(axes):
        k = operands.axis(axis, value.rank, operation)
        n = value.shape[k]
        cut = n - n // 2 if direction > 0 else n // 2
        pieces = [value.narrow(k, cut, n - cut), value.narrow(k, ZERO, cut)]
        value = value.builder.concat(pieces, k, n)
    return value


def fftshift(x: Any, axes: Any = None) -> Value:
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Value:
    return _shifted("ifftshift", x, axes, -1)


def _frequencies(cycles: Value, n: Expr, d: Any, device: Any) -> Value:
    if device not in (None, "cpu"):
        raise DeviceError("the only device is 'cpu'; move the result with to_device")
    return arithmetic.apply("multiply", cycles, 1.0 / (size(trace(), n) * d))


def fftfreq(n: Any, d: Any = 1.0, device: Any = None) -> Value:
    builder, length = trace().builder, _length("fftfreq", n, ZERO)
    k, whole = builder.iota(length), builder.size(length)
    return _frequencies((2 * k).apply("less", whole).where(k, k - whole), length, d, device)


def rfftfreq(n: Any, d: Any = 1.0, device: Any = None) -> Value:
    length = _length("rfftfreq", n, ZERO)
    return _frequencies(trace().builder.iota(length // 2 + 1), length, d, device)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.fft.fft: fft,
    np.fft.ifft: ifft,
    np.fft.rfft: rfft,
    np.fft.irfft: irfft,
    np.fft.hfft: hfft,
    np.fft.ihfft: ihfft,
    np.fft.fftn: fftn,
    np.fft.ifftn: ifftn,
    np.fft.rfftn: rfftn,
    np.fft.irfftn: irfftn,
    np.fft.fft2: _planar(fftn),
    np.fft.ifft2: _planar(ifftn),
    np.fft.rfft2: _planar(rfftn),
    np.fft.irfft2: _planar(irfftn),
    np.fft.fftshift: fftshift,
    np.fft.ifftshift: ifftshift,
    np.fft.fftfreq: fftfreq,
    np.fft.rfftfreq: rfftfreq,
}
