"""Streams an array through two Dask workers that together cannot hold it."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import opc

LIMIT = 500_000_000
"""The bytes that each worker may use."""
COLUMNS, ROWS_IN_BLOCK = 1024, 4096


def block_of_rows(columns, block_info):
    """A real program would read part of a file here."""
    first, end = block_info[None]["array-location"][0]
    rows = np.arange(first, end, dtype=np.float32) % 97 / 97
    return rows[:, None] * np.linspace(-3, 3, columns, dtype=np.float32)


def dataset(blocks):
    chunks = (ROWS_IN_BLOCK,) * blocks, (COLUMNS,)
    return da.map_blocks(block_of_rows, COLUMNS, chunks=chunks, meta=np.empty((0, 0), np.float32))


def entropy(x):
    """Of each row's softmax. It works on NumPy's arrays, on Dask's and under `opc.jit`."""
    shifted = x - x.max(axis=1, keepdims=True)
    e = np.exp(shifted)
    total = e.sum(axis=1)
    return np.log(total) - (e * shifted).sum(axis=1) / total


def fused(x):
    """One kernel for each block. With `meta`, Dask need not try the function out."""
    return x.map_blocks(opc.jit(entropy), drop_axis=1, meta=np.empty(0, np.float32))


def cluster():
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=LIMIT,
        host="127.0.0.1",
        dashboard_address=None,
    )


def main():
    x = dataset(blocks=128)
    with cluster() as workers, Client(workers):
        found = fused(x).compute()
    np.testing.assert_allclose(found[-ROWS_IN_BLOCK:], entropy(x.blocks[-1].compute()), 1e-5)
    print(f"{x.nbytes / 1e9:.1f} GB through two workers of {LIMIT / 1e9} GB: {found.mean():.4f}")


if __name__ == "__main__":
    main()
