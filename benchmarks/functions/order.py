"""Sorts, selections and searches."""

from __future__ import annotations

from typing import Any

import numpy as np

import opc
from benchmarks.functions import Case
from benchmarks.programs.table import Make

_LONG, _KTH = 100_000, 30_000


def _normal(*shape: int, dtype: str = "f8") -> Make:
    return lambda r: (r.standard_normal(shape).astype(dtype),)


def _whole(below: int, *shape: int, dtype: str = "i8") -> Make:
    return lambda r: (r.integers(0, below, shape).astype(dtype),)


def _with_nan(*shape: int) -> Make:
    return lambda r: (np.where(r.random(shape) < 0.1, np.nan, r.random(shape)),)


def _table(length: int) -> Make:
    return lambda r: (np.sort(r.standard_normal(length)), r.standard_normal(50_000))


def _sets(tests: int, below: int) -> Make:
    return lambda r: (r.integers(0, below, _LONG), r.integers(0, below, tests))


def _sides(parted: Any) -> Any:
    return np.sort(parted[:_KTH]), parted[_KTH], np.sort(parted[_KTH + 1 :])


def _top_ten(x: Any) -> Any:
    indices = np.argpartition(x, -10)[..., -10:]
    return np.take_along_axis(x, indices, -1), indices


CASES = {
    "sort": Case(lambda x: np.sort(x), _normal(_LONG)),
    "sort_float32": Case(lambda x: np.sort(x), _normal(_LONG, dtype="f4")),
    "sort_integers": Case(lambda x: np.sort(x), _whole(1000, _LONG)),
    "sort_int16": Case(lambda x: np.sort(x), _whole(30_000, _LONG, dtype="i2")),
    "sort_rows": Case(lambda x: np.sort(x), _normal(500, 200)),
    "sort_short_rows": Case(lambda x: np.sort(x), _normal(20_000, 8, dtype="f4")),
    "sort_columns": Case(lambda x: np.sort(x, axis=0), _normal(1000, 100)),
    "sort_complex": Case(lambda x: np.sort_complex(x[0] + 1j * x[1]), _normal(2, 20_000)),
    "argsort": Case(lambda x: np.argsort(x), _normal(_LONG)),
    "argsort_rows": Case(lambda x: np.argsort(x), _normal(500, 200)),
    "argsort_short_rows": Case(lambda x: np.argsort(x), _normal(20_000, 8)),
    "argsort_stable": Case(lambda x: np.argsort(x, stable=True), _whole(1000, _LONG)),
    "lexsort": Case(lambda x: np.lexsort(x), _whole(100, 2, 20_000)),
    "partition": Case(lambda x: np.partition(x, _KTH), _normal(_LONG), canonical=_sides),
    "argpartition": Case(lambda x: np.argpartition(x, _KTH), _normal(_LONG), canonical=_sides),
    "top_k": Case(lambda x: opc.top_k(x, 10), _normal(64, 5000, dtype="f4"), peer=_top_ten),
    "searchsorted": Case(lambda a, v: np.searchsorted(a, v), _table(10_000)),
    "searchsorted_short": Case(lambda a, v: np.searchsorted(a, v), _table(12)),
    "isin": Case(lambda x, tests: np.isin(x, tests), _sets(1000, 10_000)),
    "isin_few": Case(lambda x, tests: np.isin(x, tests), _sets(10, 100)),
    "isin_sparse": Case(lambda x, tests: np.isin(x, tests), _sets(1000, 1 << 40)),
    "median": Case(lambda x: np.median(x), _normal(_LONG)),
    "median_columns": Case(lambda x: np.median(x, axis=0), _normal(1000, 100)),
    "quantile": Case(lambda x: np.quantile(x, [0.25, 0.5, 0.75]), _normal(_LONG)),
    "percentile": Case(lambda x: np.percentile(x, 95, axis=1), _normal(200, 500)),
    "nanmedian": Case(lambda x: np.nanmedian(x), _with_nan(_LONG)),
    "nanquantile": Case(lambda x: np.nanquantile(x, 0.9), _with_nan(_LONG)),
    "nanpercentile": Case(lambda x: np.nanpercentile(x, 90, axis=1), _with_nan(50, 2000)),
}
