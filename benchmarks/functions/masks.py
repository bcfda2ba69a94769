"""Shapes that depend on values. NumPy's time depends on how dense a mask is, so there are two."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.functions import Case

_N = 1_000_000


def _masked(share: float) -> Any:
    return lambda r: (r.random(_N), r.random(_N) < share)


def _assign(x: Any, mask: Any, values: Any) -> None:
    x[mask] = values


def _with_values(r: np.random.Generator) -> tuple[Any, ...]:
    x, mask = _masked(0.5)(r)
    return x, mask, r.random(mask.sum())


CASES = {
    "select": Case(lambda x, mask: x[mask], _masked(0.5)),
    "select_sparse": Case(lambda x, mask: x[mask], _masked(0.01)),
    "select_rows": Case(
        lambda x, mask: x[mask], lambda r: (r.random((50_000, 16)), r.random(50_000) < 0.5)
    ),
    "select_mean": Case(lambda x: x[x > 0.5].mean(), lambda r: (r.random(_N),)),
    "assign": Case(_assign, _with_values),
    "flatnonzero": Case(lambda _, mask: np.flatnonzero(mask), _masked(0.5)),
    "flatnonzero_sparse": Case(lambda _, mask: np.flatnonzero(mask), _masked(0.01)),
    "nonzero": Case(lambda mask: np.nonzero(mask), lambda r: (r.random((700, 900)) < 0.3,)),
    "argwhere": Case(lambda mask: np.argwhere(mask), lambda r: (r.random((700, 900)) < 0.3,)),
    "compress": Case(lambda x, mask: np.compress(mask, x), _masked(0.5)),
    "extract": Case(lambda x, mask: np.extract(mask, x), _masked(0.5)),
    "place": Case(lambda x, mask: np.place(x, mask, [1.0, 2.0]), _masked(0.5)),
    "trim_zeros": Case(lambda x: np.trim_zeros(x).sum(), lambda r: (np.pad(r.random(_N), 999),)),
    "bincount": Case(lambda x: np.bincount(x), lambda r: (r.integers(0, 1000, _N),)),
    "repeat": Case(
        lambda x, counts: np.repeat(x, counts),
        lambda r: (r.random(200_000), r.integers(0, 5, 200_000)),
    ),
    "bitwise_count": Case(lambda x: np.bitwise_count(x), lambda r: (r.integers(0, 1 << 62, _N),)),
}
