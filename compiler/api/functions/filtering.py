"""Functions whose results have shapes that depend on values."""

from __future__ import annotations

from typing import Any

import numpy as np

from opc.compiler.api.functions.wrappers import computed
from opc.compiler.frontends.python.library import filtering, sets


@computed()
def nonzero(x: Any, /) -> Any:
    """The indices of the elements that are not 0, as a tuple with an array for each axis."""
    return filtering.nonzero(x)


@computed()
def unique_values(x: Any, /) -> Any:
    """The distinct elements, sorted. Each NaN is distinct."""
    return sets.standard(np.unique_values, x)


@computed()
def unique_counts(x: Any, /) -> Any:
    """`unique_values` as `values`, and how often each occurs as `counts`."""
    return sets.standard(np.unique_counts, x)


@computed()
def unique_inverse(x: Any, /) -> Any:
    """`unique_values` as `values`, and each element's place in them as `inverse_indices`."""
    return sets.standard(np.unique_inverse, x)


@computed()
def unique_all(x: Any, /) -> Any:
    """`values`, the `indices` of their first occurrences, `inverse_indices` and `counts`."""
    return sets.standard(np.unique_all, x)
