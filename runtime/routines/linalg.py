"""NumPy's linear algebra. The last result of each says which of the matrices it succeeded with."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg
from numpy.typing import NDArray

from opc.runtime.routines import Routine

Numbers = NDArray[Any]


def _routine(
    arity: int = 1, gufunc: Any = None
) -> Callable[[Callable[..., Sequence[Any]]], Routine]:
    """For a function that takes that many operands and then options, and returns its results.

    The `gufunc` behind it is tried first, since that writes its result with no copy.
    """

    def decorate(function: Callable[..., Sequence[Any]]) -> Routine:
        @functools.wraps(function)
        def routine(*args: Any) -> None:
            count = sum(isinstance(x, np.ndarray) for x in args)
            operands, (*results, ok), options = args[:arity], args[arity:count], args[count:]

            def fill(given: Sequence[Numbers], index: tuple[int, ...]) -> None:
                with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
                    for result, found in zip(results, function(*given, *options), strict=True):
                        result[index] = found
                    ok[index] = True

            if gufunc:
                with (
                    contextlib.suppress(FloatingPointError),
                    np.errstate(all="ignore", invalid="raise"),
                ):
                    gufunc(*operands, *results)
                    ok.fill(True)
                    return
            ok.fill(False)
            fill(operands, ())
            if ok.size and not ok.flat[0]:
                for result in results:
                    result.fill(np.nan if result.dtype.kind in "fc" else 0)
                whole = [np.broadcast_to(x, ok.shape + x.shape[ok.ndim :]) for x in operands]
                for index in np.ndindex(ok.shape) if ok.size > 1 else ():
                    fill([x[index] for x in whole], index)

        return routine

    return decorate


@_routine(2, _umath_linalg.solve)
def solve(a: Numbers, b: Numbers) -> Sequence[Any]:
    return [np.linalg.solve(a, b)]


@_routine()
def slogdet(a: Numbers) -> Sequence[Any]:
    sign, log = np.linalg.slogdet(a)
    return sign, log, sign * np.exp(log)


@_routine(1, _umath_linalg.cholesky_lo)
def cholesky(a: Numbers) -> Sequence[Any]:
    return [np.linalg.cholesky(a)]


@_routine()
def qr(a: Numbers, is_complete: int) -> Sequence[Any]:
    return np.linalg.qr(a, "complete" if is_complete else "reduced")


@_routine()
def qr_without_q(a: Numbers, is_complete: int) -> Sequence[Any]:
    r: Any = np.linalg.qr(a, "r")
    if is_complete:
        r = np.concatenate([r, np.zeros_like(a[..., r.shape[-2] :, :])], -2)
    return [r]


@_routine()
def eigh(a: Numbers, is_upper: int) -> Sequence[Any]:
    return np.linalg.eigh(a, "U" if is_upper else "L")


@_routine()
def eigvalsh(a: Numbers, is_upper: int) -> Sequence[Any]:
    return [np.linalg.eigvalsh(a, "U" if is_upper else "L")]


@_routine()
def eig(a: Numbers) -> Sequence[Any]:
    return np.linalg.eig(a)


@_routine()
def eigvals(a: Numbers) -> Sequence[Any]:
    return [np.linalg.eigvals(a)]


@_routine()
def svd(a: Numbers, is_full: int, is_hermitian: int) -> Sequence[Any]:
    return np.linalg.svd(a, bool(is_full), True, bool(is_hermitian))


@_routine()
def svdvals(a: Numbers, is_full: int, is_hermitian: int) -> Sequence[Any]:
    return [np.linalg.svd(a, bool(is_full), False, bool(is_hermitian))]


@_routine(2)
def pinv(a: Numbers, cutoff: Numbers, is_hermitian: int) -> Sequence[Any]:
    a = np.broadcast_arrays(a, cutoff)[0]
    return [np.linalg.pinv(a, cutoff[..., 0, 0], bool(is_hermitian))]


@_routine(3)
def lstsq(a: Numbers, b: Numbers, cutoff: Numbers) -> Sequence[Any]:
    """Where NumPy gives no residuals, they are 0."""
    x, residuals, rank, values = np.linalg.lstsq(a, b, cutoff.item())
    return x, residuals if residuals.size else 0, rank, values
