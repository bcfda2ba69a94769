"""Statistics and signals."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.functions import Case
from benchmarks.programs.table import Make

_N = 100_000


def _normal(*shapes: int | tuple[int, ...]) -> Make:
    return lambda r: tuple(r.standard_normal(shape) for shape in shapes)


def _with_gaps(r: np.random.Generator) -> tuple[Any, ...]:
    return (np.where(r.random((1000, 300)) < 0.1, np.nan, 1 + r.standard_normal((1000, 300)) / 99),)


def _with_edges(count: int, dtype: Any = "f8") -> Make:
    return lambda r: (r.standard_normal(_N, dtype), np.sort(r.standard_normal(count, dtype)))


def _curve(r: np.random.Generator) -> tuple[Any, ...]:
    return np.sort(r.random(1000)), r.standard_normal(1000)


CASES = {
    "nansum": Case(lambda x: np.nansum(x), _with_gaps),
    "nanprod": Case(lambda x: np.nanprod(x, 1), _with_gaps),
    "nancumsum": Case(lambda x: np.nancumsum(x, 1), _with_gaps),
    "nancumprod": Case(lambda x: np.nancumprod(x, 1), _with_gaps),
    "nanmax": Case(lambda x: np.nanmax(x), _with_gaps),
    "nanmin": Case(lambda x: np.nanmin(x, 0), _with_gaps),
    "nanargmax": Case(lambda x: np.nanargmax(x), _with_gaps),
    "nanargmin": Case(lambda x: np.nanargmin(x, 1), _with_gaps),
    "nanmean": Case(lambda x: np.nanmean(x, 0), _with_gaps),
    "nanvar": Case(lambda x: np.nanvar(x, ddof=1), _with_gaps),
    "nanstd": Case(lambda x: np.nanstd(x, 1), _with_gaps),
    "average": Case(lambda x, w: np.average(x, 1, w), _normal((1000, 300), 300)),
    "ptp": Case(lambda x: np.ptp(x, 1), _normal((1000, 300))),
    "cov": Case(lambda x: np.cov(x, rowvar=False), _normal((5000, 50))),
    "corrcoef": Case(lambda x: np.corrcoef(x), _normal((200, 1000))),
    "cov_large": Case(lambda x: np.cov(x), _normal((600, 800))),
    "corrcoef_pair": Case(lambda x, y: np.corrcoef(x, y), _normal(_N, _N)),
    "histogram": Case(lambda x: np.histogram(x, 50), _normal(_N)),
    "histogram_edges": Case(lambda x, edges: np.histogram(x, edges), _with_edges(51)),
    **{
        f"histogram_float32_{count}": Case(lambda *xs: np.histogram(*xs), _with_edges(count, "f4"))
        for count in (100, 1000)
    },
    "histogram_weights": Case(lambda x, w: np.histogram(x, 50, weights=w), _normal(_N, _N)),
    "histogram_bin_edges": Case(lambda x: np.histogram_bin_edges(x, 50), _normal(5 * _N)),
    "histogram2d": Case(lambda x, y: np.histogram2d(x, y, 40), _normal(_N // 2, _N // 2)),
    "histogramdd": Case(lambda x: np.histogramdd(x, 10), _normal((30_000, 3))),
    "digitize": Case(lambda x, edges: np.digitize(x, edges), _with_edges(20)),
    "interp": Case(lambda *xs: np.interp(*xs), lambda r: (r.random(_N // 2), *_curve(r))),
    "interp_sorted": Case(lambda *xs: np.interp(*xs), lambda r: (np.arange(_N) / _N, *_curve(r))),
    "gradient": Case(lambda x: np.gradient(x, 0.1), _normal((300, 400))),
    "gradient_uneven": Case(lambda y, x: np.gradient(y, x), _with_edges(_N)),
    "trapezoid": Case(lambda y, x: np.trapezoid(y, x), _with_edges(_N)),
    "polyval": Case(lambda p, x: np.polyval(p, x), _normal(6, _N)),
    "polyfit": Case(lambda x, y: np.polyfit(x, y, 3), _normal(20_000, 20_000)),
    "polyder": Case(lambda p: np.polyder(p), _normal(_N)),
    "polyadd": Case(lambda p, q: np.polyadd(p, q), _normal(2 * _N, _N)),
    "convolve_5": Case(lambda x, v: np.convolve(x, v, "same"), _normal(_N, 5)),
    "convolve_101": Case(lambda x, v: np.convolve(x, v), _normal(_N, 101)),
    "correlate": Case(lambda x, v: np.correlate(x, v), _normal(20_000, 1000)),
    "correlate_full": Case(lambda x: np.correlate(x, x, "full"), _normal(2000)),
    "sliding_window_view": Case(lambda x: sliding_window_view(x, 20).mean(1), _normal(_N)),
    "unwrap": Case(lambda x: np.unwrap(x), lambda r: (np.arange(_N) * r.random() % 6.28,)),
    "ediff1d": Case(lambda x: np.ediff1d(x, to_begin=0), _normal(5 * _N)),
    "sinc": Case(lambda x: np.sinc(x), _normal(_N)),
}
