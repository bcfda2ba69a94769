"""Polynomials as vectors of coefficients, highest first. These are followed like a user's code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _aligned(a1: Any, a2: Any) -> tuple[Any, Any]:
    first, second = np.atleast_1d(a1), np.atleast_1d(a2)
    length = max(len(first), len(second))
    return np.pad(first, (length - len(first), 0)), np.pad(second, (length - len(second), 0))


def polyadd(a1: Any, a2: Any) -> Any:
    return np.add(*_aligned(a1, a2))


def polysub(a1: Any, a2: Any) -> Any:
    return np.subtract(*_aligned(a1, a2))


def polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ValueError("polyder: the order cannot be negative; see polyint")
    p = np.asarray(p)
    for _ in range(int(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, terms = np.asarray(x) + 0.0, np.asarray(y) + 0.0, int(deg) + 1
    if terms < 1:
        raise ValueError("polyfit: the degree cannot be negative")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(y) != len(x):
        raise TypeError("polyfit takes a vector x with elements, and a row of y for each")
    powers = np.vander(x, terms)
    if w is not None:
        w = np.asarray(w) + 0.0
        if w.shape != x.shape:
            raise TypeError("polyfit takes a weight for each element of x")
        powers, y = np.multiply(powers, w[:, None], out=powers), (y.T * w).T.astype(y.dtype)
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    norms = np.sqrt(np.square(powers).sum(axis=0))  # Columns of one length are better conditioned.
    powers /= norms
    solution, residuals, rank, singular_values = np.linalg.lstsq(powers, y, rcond)
    coefficients = (solution.T / norms).T
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    if not cov:
        return coefficients
    spread = np.linalg.inv(powers.T @ powers) / np.outer(norms, norms)
    spread = spread[..., None] if y.ndim == 2 else spread
    if cov == "unscaled":
        return coefficients, spread
    if len(x) <= terms:
        raise ValueError("polyfit needs more points than terms to scale the covariance")
    return coefficients, spread * (residuals / (len(x) - terms))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.polyadd: polyadd,
    np.polysub: polysub,
    np.polyder: polyder,
    np.polyfit: polyfit,
}
