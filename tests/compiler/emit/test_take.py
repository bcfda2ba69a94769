"""Gathers in vectors, and scatters whose rows take threads."""

import numpy as np
import pytest

import opc
from support import assert_same
from support.arrays import Fenced
from support.expressions import whole_numbers


@pytest.mark.every_target(instruction_sets=True, clang=True)
def test_a_gather_reads_only_its_table_whatever_the_length():
    def function(tables, at):
        return [t[at % (2 * len(t)) - len(t)] for t in tables] + [tables[0][3::2][at % 5]]

    kinds = [(17, "f8"), (64, "i8"), (65, "f8"), (3, "f4"), (41, "i4"), (9, "i2"), (5, "?")]
    tables = [Fenced(np.arange(n).astype(dtype), at_end=True).array for n, dtype in kinds]
    at = np.arange(131)
    assert_same(opc.jit(function)(tables, at), function(tables, at))


@pytest.mark.every_target
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_each_row_of_a_scatter_keeps_its_own_order(dtype):
    def function(x, y, at):
        added, put = x.copy(), x.copy()
        np.add.at(added, np.s_[:, at], y)
        put[:, at] = y
        return added, put

    given = whole_numbers(37, 5, dtype=dtype), whole_numbers(37, 19, dtype=dtype), np.arange(19) % 4
    jitted = opc.jit(function)
    assert_same(jitted(*given), function(*given))
    with pytest.raises(IndexError):
        jitted(*given[:2], given[2] + 2)


@pytest.mark.every_target(instruction_sets=True)
def test_a_chain_of_gathers_in_stages_may_update_its_own_indices():
    def function(following, at):
        was_odd, found = at % 2 == 1, at
        for _ in range(7):
            found = following[found]
        at[...] = np.where(was_odd, found, -at)
        return at

    following, at = np.arange(100) * 37 % 100, np.arange(1003) // 11
    assert_same(opc.jit(function)(following, at.copy()), function(following, at))
