"""Reductions across a GPU's threads, at each width that takes another instruction."""

import numpy as np
import pytest

import opc
from support import assert_same

pytestmark = pytest.mark.every_target(gpu=True)


def reductions(x, axis):
    return x.sum(axis), x.max(axis), x.min(axis), x.argmax(axis), (x > 990).any(axis)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("length", [8, 33, 64, 128, 256, 1024, 4096])
def test_every_thread_of_a_row_gets_its_reductions(length, dtype):
    def spread(x):
        return [y[:, None] + 0 * x for y in reductions(x, 1)]

    x = np.random.default_rng(length).integers(-1000, 1000, (5, length)).astype(dtype)
    assert_same(opc.jit(spread)(x), spread(x))


@pytest.mark.parametrize("columns", [2, 4, 8, 16, 32])
def test_columns_that_interleave_stay_apart(columns):
    x = np.random.default_rng(columns).integers(-1000, 1000, (1024, columns)).astype("f4")
    assert_same(opc.jit(reductions)(x, 0), reductions(x, 0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_maximum_keeps_nan_and_a_row_agrees_on_the_sign_of_zero(dtype):
    def spread(x):
        return [np.where(x == 7, x, y[:, None]) for y in (x.max(1), x.min(1))]

    x = np.zeros((6, 2048), dtype)
    x[0, ::3], x[1, 700], x[2, 1500], x[3, 9] = -0.0, np.nan, -np.nan, np.inf
    x[4], x[5] = -np.inf, -np.finfo(dtype).smallest_subnormal
    for found, expected in zip(opc.jit(spread)(x), spread(x), strict=True):
        np.testing.assert_array_equal(found, expected)
        assert len(set(np.signbit(found[0]))) == 1


def test_a_block_that_reduces_again_does_not_overwrite_what_a_warp_has_yet_to_read(monkeypatch):
    monkeypatch.setattr("opc.passes.gpu.schedule.MOST_BLOCKS", 2)
    x = np.random.default_rng(0).integers(-1000, 1000, (17, 4100)).astype("f4")
    assert_same(opc.jit(lambda x: x - x.sum(1, keepdims=True))(x), x - x.sum(1, keepdims=True))
