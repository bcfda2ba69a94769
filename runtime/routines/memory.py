"""Routines that only move bytes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def reinterpret(x: NDArray[Any], out: NDArray[Any]) -> None:
    out[...] = np.ascontiguousarray(x).view(out.dtype)
