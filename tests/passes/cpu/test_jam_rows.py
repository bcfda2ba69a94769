"""Rows that go through their sweeps several at a time."""

import pytest

import opc
from support import assert_same
from support.expressions import whole_numbers
from support.matmuls import assert_exact, named

pytestmark = pytest.mark.every_target(instruction_sets=True)


def test_a_matrix_times_a_vector_on_each_side_is_right_for_any_number_of_rows(host_target):
    def both(a, v, w):
        return a @ v, w @ a, a.max(0, initial=-9)

    sizes = named("mn", [(m, n) for m in (0, 1, 3, 4, 37, 71) for n in (0, 5, 50)], host_target)
    program = assert_exact(both, ["float32[m,n]", "float32[n]", "float32[m]"], sizes, host_target)
    if host_target.startswith("cpu"):
        assert program.ir("fused").partition("graph.yield")[0].count("= graph.reduce") == 3


@pytest.mark.cpu_only
def test_the_rows_and_the_short_run_that_fill_no_group_are_not_lost():
    def sums(x, y):
        return x.sum(1), y.sum()

    x = whole_numbers(1403, 1201, dtype="f8")
    jitted = opc.jit(sums)
    assert_same(jitted(x, x.ravel()), sums(x, x))
    assert jitted.programs[0].ir("kernel").count(": f64[], f64[], f64[], f64[] {") == 2
