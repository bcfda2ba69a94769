"""A jitted function on each block of a Dask array, beside the same `dask.array` expression."""

from __future__ import annotations

import runpy
import time
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client

ROUNDS = 3


def main() -> None:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/larger_than_memory.py"))
    x = example["dataset"](blocks=128)
    ways = {"opc": example["fused"](x), "dask.array": example["entropy"](x), "making it": x[:, 0]}

    def timed(array: Any) -> tuple[float, Any]:
        start = time.perf_counter()
        result = array.compute()
        return time.perf_counter() - start, result

    with example["cluster"]() as workers, Client(workers):  # type: ignore[no-untyped-call]
        rounds = [{name: timed(way) for name, way in ways.items()} for _ in range(ROUNDS)]
    np.testing.assert_allclose(rounds[0]["opc"][1], rounds[0]["dask.array"][1], 1e-5)
    fused, plain, making = (min(each[name][0] for each in rounds) for name in ways)
    print(
        f"entropy of {x.nbytes / 1e9:.1f} GB on two Dask workers: {fused:.2f} s, "
        f"{plain / fused:.1f}x as fast as dask.array ({plain:.2f} s); the first run took "
        f"{rounds[0]['opc'][0]:.2f} s, and making the blocks alone takes {making:.2f} s"
    )


if __name__ == "__main__":
    main()
