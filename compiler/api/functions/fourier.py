"""Fourier transforms, with the array API standard's signatures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opc.compiler.api.functions.wrappers import computed
from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.dispatch.calls import apply_function
from opc.compiler.frontends.python.library import fourier

Several = Sequence[int] | None

_along_one = computed("n", "axis", "norm")
_along_several = computed("s", "axes", "norm")


@_along_one
def fft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The discrete Fourier transform of `n` points, to which `x` is cut or padded with zeros."""
    return fourier.fft(x, n, axis, norm)


@_along_one
def ifft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The inverse of `fft`."""
    return fourier.ifft(x, n, axis, norm)


@_along_one
def rfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The first `n // 2 + 1` terms of the `fft` of a real signal. The others mirror them."""
    return fourier.rfft(x, n, axis, norm)


@_along_one
def irfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The inverse of `rfft`. Unless `n` is given, the signal's length is taken to be even."""
    return fourier.irfft(x, n, axis, norm)


@_along_one
def hfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The real spectrum of a Hermitian signal, given the first half of that signal."""
    return fourier.hfft(x, n, axis, norm)


@_along_one
def ihfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The inverse of `hfft`."""
    return fourier.ihfft(x, n, axis, norm)


@_along_several
def fftn(x: Any, /, *, s: Several = None, axes: Several = None, norm: str = "backward") -> Any:
    """The `fft` along several axes, by default all, with the lengths `s`."""
    return fourier.fftn(x, s, axes, norm)


@_along_several
def fft2(x: Any, /, *, s: Several = None, axes: Several = (-2, -1), norm: str = "backward") -> Any:
    """`fftn`, by default along the last two axes."""
    return fourier.fftn(x, s, axes, norm)


@_along_several
def ifftn(x: Any, /, *, s: Several = None, axes: Several = None, norm: str = "backward") -> Any:
    """The inverse of `fftn`."""
    return fourier.ifftn(x, s, axes, norm)


@_along_several
def ifft2(x: Any, /, *, s: Several = None, axes: Several = (-2, -1), norm: str = "backward") -> Any:
    """`ifftn`, by default along the last two axes."""
    return fourier.ifftn(x, s, axes, norm)


@_along_several
def rfftn(x: Any, /, *, s: Several = None, axes: Several = None, norm: str = "backward") -> Any:
    """The `rfft` along the last of `axes`, and then the `fft` along the others."""
    return fourier.rfftn(x, s, axes, norm)


@_along_several
def rfft2(x: Any, /, *, s: Several = None, axes: Several = (-2, -1), norm: str = "backward") -> Any:
    """`rfftn`, by default along the last two axes."""
    return fourier.rfftn(x, s, axes, norm)


@_along_several
def irfftn(x: Any, /, *, s: Several = None, axes: Several = None, norm: str = "backward") -> Any:
    """The inverse of `rfftn`."""
    return fourier.irfftn(x, s, axes, norm)


@_along_several
def irfft2(
    x: Any, /, *, s: Several = None, axes: Several = (-2, -1), norm: str = "backward"
) -> Any:
    """`irfftn`, by default along the last two axes."""
    return fourier.irfftn(x, s, axes, norm)


@computed("axes")
def fftshift(x: Any, /, *, axes: int | Several = None) -> Any:
    """Moves the term of frequency 0 to the middle of each axis."""
    return fourier.fftshift(x, axes)


@computed("axes")
def ifftshift(x: Any, /, *, axes: int | Several = None) -> Any:
    """The inverse of `fftshift`."""
    return fourier.ifftshift(x, axes)


def _frequencies(numpys: Any, n: int, d: float, dtype: Any, device: Any) -> Any:
    if context.current() is None:
        found = numpys(n, d, device=device)
    else:
        found = apply_function(numpys, (n, d, device), {})
    return found if dtype is None else found.astype(dtype)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Any:
    """The frequency of each term of the `fft` of `n` samples that are `d` apart."""
    return _frequencies(np.fft.fftfreq, n, d, dtype, device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Any:
    """The frequency of each term of the `rfft` of `n` samples that are `d` apart."""
    return _frequencies(np.fft.rfftfreq, n, d, dtype, device)
