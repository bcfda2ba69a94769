"""Lookups whose indices are computed in 32 bits."""

import numpy as np
import pytest

import opc
from support import assert_same, normal

pytestmark = [pytest.mark.every_target(instruction_sets=True, clang=True), pytest.mark.cpu_only]


def test_a_narrow_index_counts_from_the_end_and_is_checked():
    def look_up(small, large, at):
        return small[at], large[at], large.view(np.uint8)[at], large[at[1:]] + small[at[:-1]]

    jitted, tables = opc.jit(look_up), (normal(100), normal(1000))
    at = np.arange(-100, 99, dtype=np.int32)
    assert_same(jitted(*tables, at), look_up(*tables, at))
    assert "i64" not in jitted.programs[0].ir("kernel")
    for bad in (100, -101, -(2**31), 2**31 - 1):
        at[-1] = bad
        with pytest.raises(IndexError):
            jitted(*tables, at)
