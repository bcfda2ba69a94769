import runpy
from pathlib import Path

import numpy as np
import pytest

import opc
from support import assert_same, normal

pytestmark = pytest.mark.full

EXAMPLE = str(Path(__file__).parents[1] / "examples/larger_than_memory.py")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(EXAMPLE)


@pytest.fixture(scope="module")
def client(example, private_cache):
    from distributed import Client

    with example["cluster"]() as cluster, Client(cluster) as connected:
        yield connected


def test_each_worker_compiles_once_and_runs_one_thread(client):
    import dask.array as da

    def state(jitted):
        import threadpoolctl

        pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "opc"]
        return len(jitted._builds._programs), pools[0]["num_threads"]

    x, jitted = normal(640, 50), opc.jit(lambda x: np.sqrt(abs(x)) * 3 + x)
    blocks = da.from_array(x, (16, 50)).map_blocks(jitted, meta=x)
    for _ in range(2):
        assert_same(blocks.compute(), np.sqrt(abs(x)) * 3 + x)
    assert list(client.run(state, jitted).values()) == [(1, 1), (1, 1)]
    assert not jitted.programs


def test_programs_and_custom_dtypes_reach_the_workers(client):
    import dask.array as da

    pair = opc.register_dtype("pair", np.dtype([("v", "f4"), ("d", "f4")]))
    opc.register_op("add", pair, body="out.v = a.v + b.v; out.d = a.d - b.d;")
    x, double = normal(64, 2).view(pair)[:, 0], opc.jit(lambda x: x + x)
    for function in (opc.compile(double, "pair[n]"), double):
        found = da.from_array(x, 8).map_blocks(function, meta=x).compute()
        assert_same([found["v"], found["d"]], [x["v"] * 2, np.zeros(64, np.float32)])


def test_xarray_applies_a_jitted_function(client):
    import xarray

    x = xarray.DataArray(normal(40, 30), dims=("time", "place")).chunk(place=10)
    spread = opc.jit(lambda x: x.max(-1) - x.min(-1))
    found = xarray.apply_ufunc(spread, x, input_core_dims=[["time"]], dask="parallelized")
    assert_same(found.values, np.ptp(x.values, 0))


def test_an_array_larger_than_the_workers_streams_through_them(example, client):
    x = example["dataset"](blocks=64)
    assert x.nbytes > 2 * example["LIMIT"]
    found = example["fused"](x).compute()
    period = example["entropy"](x[:97].compute())
    np.testing.assert_allclose(found, np.resize(period, found.shape), 1e-5)
