"""Scans by teams, and in runs."""

import numpy as np
import pytest

import opc
from support import assert_like_numpy, assert_same, normal

pytestmark = pytest.mark.every_target(gpu=True, sampled=2)


@pytest.mark.parametrize("shape", [(70, 3), (9, 20), (37, 1001), (5, 1024)], ids=str)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_team_gives_the_bits_of_one_thread(shape, dtype):
    def scans(x):
        return (x + 1).cumsum(1), (x / 8 + 1).cumprod(1), np.maximum.accumulate(x, 1), x.cumsum(0)

    x = normal(*shape).astype(dtype)
    x[2, -2] = np.nan
    assert_same(opc.jit(scans)(x), scans(x))


def test_a_long_scan_is_shared_among_teams():
    def scans(x):
        return x.cumsum(0), x.astype("i1").cumprod(0, "i1"), x[:, 0].cumsum()

    program = opc.compile(scans, "f32[n,3]")
    assert "every 512" in program.ir("fused") and "8 threads to a scan" in program.explain()
    for n in (0, 1, 513, 1024, 3001):
        x = np.where(np.arange(n)[:, None] < 1100, np.float32(-0.0), (normal(n, 3) * 9).round())
        x[:, 1] = np.arange(n) % 9 * 2 + 1
        assert_same(program(x), scans(x), str(n))


@pytest.mark.parametrize("shape", [(20_001,), (2, 17_000, 32)], ids=str)
def test_the_totals_of_many_runs_are_scanned_in_runs_too(shape):
    x = (normal(*shape) * 99).astype("i8")
    assert_like_numpy(lambda x: x.cumsum(x.ndim // 2), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_run_may_overflow_or_be_subnormal_where_its_row_does_not(dtype):
    x, limits = np.zeros((2, 2000), dtype), np.finfo(dtype)
    x[0, 0], x[0, 600:602], x[1] = (
        -(big := 2.0 ** (limits.maxexp - 1)),
        big,
        limits.smallest_subnormal,
    )
    assert_same(opc.jit(lambda x: x.cumsum(1))(x), x.cumsum(1))
