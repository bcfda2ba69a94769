"""What a workload is. Its formula is written once, against an array namespace `xp`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIZES = {"S": (64, 512), "M": (1024, 1024), "L": (8192, 4096), "s": (61, 523), "m": (1003, 1061)}
"""Rows and columns: for float32, about the size of L2, of L3, and of neither. The last two are near
the first two, but no vector or tile divides them."""

BESIDE_BLAS = "blas"
"""The group in which there is nothing to fuse. It is held to NumPy's BLAS, and has no mean."""

Formula = Callable[..., Any]
Draw = Callable[..., NDArray[Any]]


@dataclass(frozen=True)
class Workload:
    group: str
    formula: Formula
    make: Callable[[Draw, int, int], tuple[NDArray[Any], ...]]
    native: Formula | None
    """PyTorch's own hand-tuned operator, called with `torch` and the tensors."""
    sizes: str
    """Those of `SIZES` at which it is timed."""

    def inputs(self, rows: int, columns: int) -> tuple[NDArray[Any], ...]:
        rng = np.random.default_rng(7)
        return self.make(lambda *shape: rng.standard_normal(shape, np.float32), rows, columns)


WORKLOADS: dict[str, Workload] = {}


def cases(names: Collection[str], sizes: str) -> list[tuple[str, str]]:
    """A workload and a size, for each of those workloads or groups. No names means all."""
    return [
        (name, size)
        for name, workload in WORKLOADS.items()
        for size in workload.sizes
        if size in sizes and (not names or name in names or workload.group in names)
    ]


def workload(
    group: str,
    make: Callable[[Draw, int, int], Any],
    native: Formula | None = None,
    sizes: str = "SML",
) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        WORKLOADS[formula.__name__] = Workload(group, formula, make, native, sizes)
        return formula

    return register
