"""Reductions of truth values, which end at the first element that settles them."""

import numpy as np
import pytest

import opc
from support import assert_like_numpy, assert_same

pytestmark = pytest.mark.every_target(instruction_sets=True, clang=True)


def truths(mask, x):
    found = mask.any(), mask.argmax(), (x == 0).all(), (x == 0).argmin()
    return *found, mask[: len(mask) // 10 * 10].reshape(10, -1).argmax(1)


def test_the_first_hit_is_found_wherever_it_is():
    program = opc.compile(truths, "bool[n]", "float32[n]")
    for length in (10, 300, 8193, 400_001):
        places = {0, 1, 63, 64, 255, 256, 8191, 8192, length // 2, length - 2, length - 1}
        for hits in ([], *([at, length - 1] for at in places if at < length)):
            mask = np.zeros(length, np.uint8)
            mask[hits] = (2, 255)[: len(hits)]
            arguments = mask.view(bool), mask.astype(np.float32)
            assert_same(program(*arguments), truths(mask != 0, arguments[1]), f"{length} {hits}")


def test_a_hit_hides_neither_a_bad_index_nor_another_result():
    mask, indices = np.ones(100_000, bool), np.zeros(100_000, int)
    indices[-1] = len(mask)
    with pytest.raises(IndexError):
        opc.jit(lambda mask, indices: mask[indices].any())(mask, indices)

    def rows(mask):
        each = mask.reshape(100, -1).any(1)
        return each, each.any(), mask.all(), mask.any()

    mask[50_000:] = False
    assert_same(opc.jit(rows)(mask), rows(mask))


def test_a_search_by_its_extreme_finds_the_first_of_equals_or_the_first_nan():
    x = np.zeros((6, 700), np.float32)
    x[0, [5, 699]], x[1, 699], x[2, [300, 9, 650]], x[3, 0] = 1, -1, (np.nan, np.inf, np.nan), -0.0
    x[4], x[5] = -np.inf, np.nan

    def searches(x):
        return x.argmax(1), x.argmin(1), x.view(np.int16).argmin(1), (x > 0) @ (x[0] > 0)

    assert_like_numpy(searches, x)
