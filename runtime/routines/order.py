"""NumPy's sort, where it has vectors of 16-bit keys and opc has not."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray


@cache
def has_narrow_vectors() -> bool:
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    return "AVX512_ICL" in extensions.get("found", ())


def sort(x: NDArray[Any], out: NDArray[Any], axis: int) -> None:
    out[...] = x
    out.sort(axis)
