"""The `unique` family, and the operations on sets."""

from __future__ import annotations

import numpy as np

from benchmarks.functions import Case
from benchmarks.programs.table import Arguments

_N = 100_000


def _labels(r: np.random.Generator) -> Arguments:
    return (r.integers(0, 1000, _N),)


def _two(r: np.random.Generator) -> Arguments:
    return r.integers(0, _N, _N // 4), r.integers(0, _N, _N // 4)


CASES = {
    "unique": Case(lambda x: np.unique(x), _labels),
    "unique_floats": Case(lambda x: np.unique(x), lambda r: (r.random(_N),)),
    "unique_rows": Case(lambda x: np.unique(x, axis=0), lambda r: (r.integers(0, 20, (5000, 3)),)),
    "unique_values": Case(lambda x: np.unique_values(x), _labels, canonical=np.sort),
    "unique_counts": Case(lambda x: np.unique_counts(x), _labels),
    "unique_inverse": Case(lambda x: np.unique_inverse(x), _labels),
    "unique_all": Case(lambda x: np.unique_all(x), _labels),
    "union1d": Case(lambda x, y: np.union1d(x, y), _two),
    "intersect1d": Case(lambda x, y: np.intersect1d(x, y), _two),
    "setdiff1d": Case(lambda x, y: np.setdiff1d(x, y), _two),
    "setxor1d": Case(lambda x, y: np.setxor1d(x, y), _two),
}
