"""A custom dtype, beside the same arithmetic on NumPy's structured fields."""

from __future__ import annotations

import os
import runpy
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import opc
from benchmarks.engine import side_by_side
from benchmarks.workloads import SIZES


def five_operators(x: Any, y: Any) -> Any:
    return (x * y + x) / (y - x) * y


def on_fields(x: Any, y: Any) -> Any:
    xv, xd, yv, yd = x["v"], x["d"], y["v"], y["d"]
    top, top_d = xv * yv + xv, xd * yv + xv * yd + xd
    bottom, bottom_d = yv - xv, yd - xd
    ratio = top / bottom
    ratio_d = (top_d - ratio * bottom_d) / bottom
    out = np.empty_like(x)
    out["v"], out["d"] = ratio * yv, ratio_d * yv + ratio * yd
    return out


def main() -> None:
    dual = runpy.run_path(str(Path(__file__).parents[1] / "examples/dual.py"))["dual"]
    rng = np.random.default_rng(7)
    for size in "SML":
        rows, columns = SIZES[size]
        x, y = ((rng.random((rows, 2 * columns), np.float32) + k).view(dual) for k in (0, 2))
        runs = [partial(f, x, y) for f in (opc.jit(five_operators), on_fields)]
        np.testing.assert_array_equal(runs[0](), runs[1]())
        fused, fields = side_by_side(*runs, least_rounds=3)
        print(f"five operators on dual numbers, {size}: {fields / fused:.1f}x as fast as NumPy")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["OPC_CACHE_DIR"] = empty_cache
        main()
