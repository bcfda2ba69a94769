"""Fourier transforms. ONNX spells a complex number as a last axis of two, and a real one of one."""

from __future__ import annotations

from typing import Literal

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.evaluation import fixed
from opc.compiler.frontends.onnx.known import Given
from opc.compiler.frontends.onnx.operators.common import along, axis_of, require, scalar
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python import computed
from opc.compiler.frontends.python.library import fourier
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import manipulation
from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, Expr, at_least


def _parts(x: Value) -> list[Value]:
    require(x.rank >= 2 and fixed(x.shape[-1]) in (1, 2), "its last axis must be 1 or 2 long")
    return list(manipulation.unstack(x.promote(working_dtype(x.dtype)), -1))


def _joined(real: Value, imag: Value | None = None) -> Value:
    return real if imag is None else real.complex(imag)


def _spelled(z: Value, like: Value) -> Value:
    parts = [z.real, z.imag] if z.dtype.is_complex else [z]
    return manipulation.stack(parts, -1).promote(like.dtype)


def _size(given: Value) -> Expr:
    return known.sizes(scalar(given))[0]


def _transform(z: Value, axis: int, length: Expr, *, inverse: int, onesided: int) -> Value:
    """Half of a real signal's spectrum mirrors the other, so only one is computed."""
    n = computed.size(trace(), length)
    if z.dtype.is_complex:
        return (fourier.irfft if onesided else fourier.ifft if inverse else fourier.fft)(z, n, axis)
    half = (fourier.ihfft if inverse else fourier.rfft)(z, n, axis)
    mirror = half.narrow(axis, ONE, length - half.shape[axis]).flip(axis).conj()
    return half if onesided else z.builder.concat([half, mirror], axis, length)


@operator("DFT")
def _dft(
    x: Value,
    length: Value | None = None,
    axis: Given | None = None,
    *,
    inverse: Literal[0, 1],
    onesided: Literal[0, 1],
) -> Value:
    z, k = _joined(*_parts(x)), axis_of(x, -2 if axis is None else known.number(axis))
    require(k < z.rank, "its axis cannot be the last")
    if onesided:
        problem = f"a one-sided transform takes {'complex' if inverse else 'real'} numbers"
        require(z.dtype.is_complex == bool(inverse), problem)
    n = _size(length) if length else 2 * z.shape[k] - 2 if onesided and inverse else z.shape[k]
    return _spelled(_transform(z, k, n, inverse=inverse, onesided=onesided), x)


@operator("STFT")
def _stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: Literal[0, 1],
) -> Value:
    if signal.rank == 2:  # PyTorch exports a real signal so, and ONNX Runtime takes it.
        signal = signal.reshape((*signal.shape, ONE))
    require(signal.rank == 3, "its signal must have two or three axes")
    require(window is None or window.rank == 1, "its window must be a vector")
    parts, step, samples = _parts(signal), int(known.number(frame_step)), signal.shape[1]
    require(step > 0, "its frame_step must be positive")
    require(not onesided or len(parts) == 1, "a one-sided transform takes real numbers")
    length = _size(frame_length) if frame_length else window.shape[0] if window else samples
    require(at_least(length, 1), "a frame must have at least one sample")
    require(at_least(samples, length), "a frame is longer than the signal")
    count = trace().facts.floordiv(samples - length, step) + 1
    frames = [part.windows(1, count, length, step) for part in parts]
    if window:
        frames = [part * along(window, 2, part).promote(part.dtype) for part in frames]
    return _spelled(_transform(_joined(*frames), 2, length, inverse=0, onesided=onesided), signal)
