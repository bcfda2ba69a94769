"""Sorts in one tile and in several."""

import numpy as np
import pytest

import opc
from support import assert_same, normal

pytestmark = pytest.mark.every_target(gpu=True, sampled=2)


def with_ties(shape, dtype):
    """And with the values that fill up a tile."""
    x = (normal(*shape) * 40).round()
    last = np.nan if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max
    x = x.astype("i8").astype(dtype)
    x.flat[::7] = last
    return x


def both(x):
    return np.sort(x), np.argsort(x, stable=True)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((99, 5), "f4"), ((21, 100), "u8"), ((3, 513), "i1"), ((2, 4096), "f8"), ((2, 16_400), "f4")],
    ids=str,
)
def test_a_team_of_any_size_sorts_stably(shape, dtype):
    x = with_ties(shape, dtype)
    assert_same(opc.jit(both)(x), both(x))


@pytest.mark.every_target(gpu=True)
def test_one_program_merges_as_often_as_each_length_needs():
    def columns(x):
        return *both(x.T), np.argsort(x, 0, stable=True)[-300:]

    program = opc.compile(columns, "i32[n,2]")
    for n in (300, 1024, 1025, 2048, 3000, 9001):
        for x in (with_ties((n, 2), "i4"), np.arange(2 * n, dtype="i4").reshape(n, 2) * [1, -1]):
            assert_same(program(x := x.astype("i4")), columns(x), str(n))
