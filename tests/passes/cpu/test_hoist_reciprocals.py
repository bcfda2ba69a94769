"""Integer division by one number, which multiplies by its reciprocal."""

import numpy as np
import pytest

import opc
from support import assert_same

pytestmark = [pytest.mark.every_target(instruction_sets=True, clang=True), pytest.mark.cpu_only]


def hard_numbers(dtype):
    """Every byte; or else those around each power of two, and some of every length."""
    powers = np.uint64(1) << np.arange(64, dtype=np.uint64)
    drawn = np.random.default_rng(0).integers(0, 1 << 64, 64, np.uint64) // powers
    found = np.concatenate([powers - 1, powers, powers + 1, drawn, np.arange(256, dtype=np.uint64)])
    return np.unique(np.concatenate([found, -found]).astype(dtype))


def by_rows(pairs):
    """The second kernel has few lanes, as wide as a float64 allows."""
    return [(np.divmod(a, k), (a[:, 1:] // k).astype(float)) for a, k in pairs]


def test_quotients_and_remainders_are_exact_for_every_divisor():
    pairs = []
    for dtype in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"):
        k, limits = hard_numbers(dtype)[:, None], np.iinfo(dtype)
        with np.errstate(all="ignore"):
            multiples = [end // k * k + step for end in (limits.min, limits.max) for step in (0, 1)]
        pairs.append((np.hstack([k.T + 0 * k, *multiples, *(x - 1 for x in multiples)]), k))
    with np.errstate(all="ignore"):
        expected = by_rows(pairs)
    jitted = opc.jit(by_rows)
    assert_same(jitted(pairs), expected)
    assert jitted.programs[0].ir("kernel").count("kernel.reciprocal") >= 2 * len(pairs)
