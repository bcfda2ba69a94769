"""Loops and branches that a pass could get wrong, each against the plain function."""

import numpy as np
import pytest

import opc
from support import normal
from support.arrays import Fenced
from support.control import WAVE, assert_like_plain


def test_a_size_that_is_negative_in_a_loop_that_never_runs_takes_no_memory_from_others():
    def program(x, count):
        sums = np.cumsum(x)
        last = sums[::-1].cumsum().max()
        for i in range(count):
            last = np.cumsum(np.arange(count) * sums[i] + last)[::-1].cumsum().max()
        return last

    x = np.arange(30_000) % 7
    assert_like_plain(program, [(x, 20), (x, 30), (x, -14_000), (x, -(10**9))], loops=1)


def test_a_small_branch_selects_between_16_bit_floats():
    def records(x):
        marked, most = np.zeros_like(x), x[0]
        for i in range(len(x)):
            if x[i] > most:
                marked[i] = most = x[i]
        return marked, most

    assert_like_plain(records, [(WAVE.astype(np.float16),)], loops=1)


@pytest.mark.cpu_only
def test_lanes_read_no_rows_before_their_index_is_checked():
    def program(blocks, count):
        totals = np.zeros(64, np.float32)
        for block in range(count[0]):
            for i in range(64):
                s = np.sin(blocks[block, i]).sum()
                for _ in range(40):
                    s = np.exp(-s * s) * 0.25
                totals[i] += s
        return totals

    jitted, blocks = opc.jit(program), Fenced(normal(3, 64, 24), at_end=True)
    with pytest.raises(IndexError):
        jitted(blocks.array, np.array([4]))
    count = np.array([3])
    np.testing.assert_allclose(jitted(blocks.array, count), program(blocks.array, count), rtol=1e-5)


def test_a_team_reads_the_old_value_of_its_row_before_one_member_replaces_it():
    def relax(grid, levels):
        for _ in range(10):
            levels[:] = grid.mean(1) + levels * 0.5
            grid[:] = grid * 0.5 + levels[:, None]

    found, wanted = ([np.arange(1200.0).reshape(2, 600), np.ones(2)] for _ in range(2))
    opc.jit(relax, target="gpu-sim:32")(*found)
    relax(*wanted)
    np.testing.assert_allclose(found[0], wanted[0], rtol=1e-12)


def test_a_loop_that_is_cut_into_blocks_may_have_the_largest_count():
    def until_error(x, count):
        total = 0.0
        for i in range(count[0]):
            if np.sin(i * x[0]) > 0.99:
                raise ValueError("found")
            total += np.exp(np.sin(i * x[1]))
        return total

    assert_like_plain(until_error, [(WAVE, np.array([2**63 - 1]))], loops=1)


def test_iterations_of_an_inner_loop_do_not_share_a_large_temporary_among_lanes():
    def program(x):
        ends, firsts = np.zeros(x.shape[:2]), np.zeros(len(x))
        for b in range(len(x)):
            firsts[b] = x[b, 0, 0]
            for i in range(x.shape[1]):
                sums, s = np.cumsum(x[b, i]), 0.0
                for k in range(len(sums)):
                    s = np.sin(s) * 0.25 + np.exp(-s * s) * 0.25 + sums[k]
                ends[b, i] = s
        return ends, firsts

    x = normal(9, 16, 1100, dtype=np.float64)
    np.testing.assert_allclose(opc.jit(program)(x)[0], program(x)[0], rtol=1e-9)


def test_a_branch_that_is_not_taken_needs_no_memory():
    def program(x, side):
        total = x[0]
        if x[0] > 100:
            table = np.cumsum(np.ones((side, side)) * x[1], 1)
            for _ in range(10):
                table = table[::-1].cumsum(0) % 7
            total = table.max()
        return total

    low, high = np.ones(2), np.array([101.0, 3])
    assert_like_plain(program, [(high, 30), (high, 40), (low, 10**6), (high, 50)], loops=1)


def test_a_recurrence_combines_integers_in_any_order_but_not_floats():
    def program(counts, x):
        least, total = np.zeros_like(counts), np.zeros_like(x)
        for i in range(2, len(x)):
            least[i] = min(least[i - 1], counts[i], counts[i - 2]) + counts[i - 1] + 1
            total[i] = total[i - 1] + x[i] + x[i - 1]
        return least, total

    arguments = np.arange(len(WAVE)) * 37 % 11 - 5, WAVE
    for found, wanted in zip(opc.jit(program)(*arguments), program(*arguments), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_a_strided_load_is_made_again_after_each_store():
    def sink(grid):
        for column in range(grid.shape[1]):
            for _ in range(9):
                grid[1:-1, column] = grid[2:, column]

    assert_like_plain(sink, [(np.arange(24 * 17.0).reshape(24, 17),)], loops=2)


def test_a_loop_decodes_constants_as_it_reads_them():
    codes = opc.constant(np.arange(1 << 16).reshape(256, 256).astype(np.int8))
    scales = opc.constant(2.0 ** (np.arange(256) % 4))

    def program(x, rows):
        weights = (codes.astype(np.float64) - 3) * scales
        for row in rows:
            x = x / 2 + weights[row] + weights.max(axis=0, initial=-1e9, where=x[:, None] > 0)
        return x

    arguments = np.rint(normal(256).astype(float)), np.array([3, 200, 7])
    compiled = opc.compile(program, "f64[256]", "i64[n]")
    assert (compiled(*arguments) == program(*arguments)).all()
    assert compiled.workspace_size(*arguments) < codes.nbytes
