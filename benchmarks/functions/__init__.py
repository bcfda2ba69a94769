"""Single functions of NumPy's and SciPy's, each at a usual size. A module holds one family."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from benchmarks.programs.table import Make


@dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    """opc is given this, unchanged. If it returns nothing, its arguments are what is compared."""
    make: Make
    peer: Callable[..., Any] | None = None
    """The nearest that NumPy has, for a function that only opc has. Its results may differ."""
    canonical: Callable[[Any], Any] = lambda results: results
    """What to compare, where several results are right, as for a partition."""
    slack: float = 0
    """Seconds that the goal allows besides, where NumPy may take no longer than a call does."""


def cases() -> dict[str, Case]:
    """Each family's `CASES`, by `family.name`."""
    families = sorted(m.name for m in pkgutil.iter_modules(__path__) if m.name != "__main__")
    return {
        f"{family}.{name}": case
        for family in families
        for name, case in import_module(f"{__name__}.{family}").CASES.items()
    }
