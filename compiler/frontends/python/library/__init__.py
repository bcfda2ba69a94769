"""NumPy's wider library, written once on top of a few primitives. A module holds one family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opc.compiler.frontends.python.library import (
    building,
    calculus,
    complex_numbers,
    filtering,
    fourier,
    histograms,
    linalg,
    moments,
    nans,
    order,
    quantiles,
    sets,
    signals,
)

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **building.FUNCTIONS,
    **calculus.FUNCTIONS,
    **complex_numbers.FUNCTIONS,
    **filtering.FUNCTIONS,
    **linalg.FUNCTIONS,
    **fourier.FUNCTIONS,
    **histograms.FUNCTIONS,
    **moments.FUNCTIONS,
    **nans.FUNCTIONS,
    **order.FUNCTIONS,
    **quantiles.FUNCTIONS,
    **sets.FUNCTIONS,
    **signals.FUNCTIONS,
}
"""What traces each of NumPy's functions, under NumPy's own signature."""

VIEWS: dict[Callable[..., Any], Callable[..., Any]] = {
    **building.VIEWS,
    **filtering.VIEWS,
    **linalg.VIEWS,
    **signals.VIEWS,
}
"""The same, for those whose result can share memory with their argument."""
