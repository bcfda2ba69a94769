"""Sums of narrow integers, whose partial results are narrow too."""

import numpy as np

from support import assert_like_numpy


def test_no_partial_sum_overflows_at_the_ends_of_a_range():
    def sums(arrays):
        return [(x.sum(), x.sum(0), x[:, :256].sum(1), x.mean(1)) for x in arrays]

    ends = np.True_, np.uint8(255), np.int8(-128), np.uint16(65535)
    assert_like_numpy(sums, [np.full((40, 70_000), end) for end in ends])
