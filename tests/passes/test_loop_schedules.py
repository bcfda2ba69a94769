"""Each way to run a loop gives the plain function's bits, and `explain` says which it was."""

import os

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.control import assert_like_plain

anywhere = pytest.mark.every_target
at_any_width = pytest.mark.every_target(instruction_sets=True, clang=True)


@pytest.fixture(autouse=True)
def no_warnings(monkeypatch, host_target):
    if host_target.startswith("cpu"):
        monkeypatch.setenv("CC", f"{os.environ.get('CC', 'cc')} -Wall -Wextra -Werror")


@pytest.fixture
def check(host_target):
    """Gives what `explain` says of each loop, if the target is a CPU."""

    def check(function, *arguments):
        lines = assert_like_plain(function, [arguments]).programs[0].explain().splitlines()
        return [line for line in lines if line.startswith("loop") and host_target == "cpu"]

    return check


def says(lines, *phrases):
    return not lines or all(phrase in line for line, phrase in zip(lines, phrases, strict=True))


@at_any_width
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_lanes_part_ways_and_meet_again(check, dtype):
    def orbit(start, marks):
        steps = np.zeros(len(start), np.int16)
        for i in range(len(start)):
            x, is_odd = start[i], False
            for _ in range(40):
                x, is_odd = x * x - start[i], not is_odd
                if abs(x) > 3:
                    marks[i] = x / (x * x + 1) / (x + 9) / (x - 9)
                    break
                steps[i] += 2 if is_odd else 1
        return steps

    lines = check(orbit, normal(1003, dtype=dtype), np.zeros(1003, dtype))
    assert says(lines, "; vectorised", "vectorised across the loop around it")


@anywhere
def test_a_recurrence_takes_lanes_across_its_columns(check):
    def smooth(x):
        for k in range(1, x.shape[1]):
            step = x[:, k] - x[:, k - 1]
            x[:, k] = x[:, k - 1] + step / (1 + step * step)

    assert says(check(smooth, normal(203, 70)), "the columns of its arrays are parallel")


@at_any_width
def test_a_long_recurrence_over_large_arrays_takes_them_in_blocks(check):
    def settle(x, rates, history):
        for step, rate in enumerate(rates):
            old = x * rate
            history[step] = (old * old).max(0)
            x = old * (1 - old) + history[step]
        return x

    arrays = normal(3, 4003) / 9, normal(30) / 9, np.zeros((30, 4003), np.float32)
    assert says(check(settle, *arrays), "blocks of its arrays are parallel")


@anywhere
def test_a_few_elementwise_steps_are_unrolled_and_fused(check):
    def horner(x, coefficients):
        y = np.zeros_like(x)
        for c in coefficients:
            y = y * x + c
        return y

    assert says(check(horner, normal(101), normal(12)), "unrolled, so that its iterations fuse")


@anywhere
def test_a_float_sum_keeps_its_order_while_its_terms_take_lanes(check):
    def total(x):
        found, count = np.float32(0), 0
        for i in range(len(x)):
            found += np.sqrt(abs(x[i])) / (x[i] + 3)
            count += x[i] > 0
        return found, count

    lines = check(total, normal(70_001))
    assert says(lines, "not parallel", "parallel; vectorised", "not parallel")


def test_a_loop_with_and_without_its_checks_is_explained_once():
    def rows(starts, values):
        sums = np.zeros(len(starts) - 1)
        for row in range(len(sums)):
            for k in range(starts[row], starts[row + 1]):
                sums[row] += values[k]
        return sums

    program = opc.compile(rows, "i64[50]", "f64[n]")
    assert program.ir("kernel").count("kernel.repeat") == 2
    assert program.explain().count("loop at") == 2


@at_any_width
def test_an_inner_sum_lets_the_loop_around_it_take_lanes(check):
    def product(a, b):
        c = np.zeros((len(a), b.shape[1]), a.dtype)
        for i in range(len(a)):
            for j in range(b.shape[1]):
                for k in range(len(b)):
                    if k != j:
                        c[i, j] += a[i, k] * b[k, j]
        return c

    lines = check(product, normal(21, 35), normal(35, 27, seed=1))
    assert says(lines, "parallel", "; vectorised", "another iteration may use what it stores at")


@anywhere
def test_each_thread_has_room_for_its_iterations_temporaries(check):
    def ranks(x):
        out = np.zeros_like(x)
        for i in range(len(x)):
            running = np.cumsum(x[i, : 2000 + i])
            out[i, : 2000 + i] = running[::-1] - running
        return out

    assert says(check(ranks, np.arange(40 * 2100).reshape(40, 2100) % 17), "; parallel")


@anywhere
def test_a_stencil_swaps_its_buffers_any_number_of_times(check):
    def diffuse(u, steps):
        for _ in range(steps):
            u[1:-1] = u[:-2] + u[2:] - u[1:-1]
        return u.max()

    for steps in (50, 51):
        assert says(check(diffuse, np.arange(9000) % 7, steps), "compiled as a loop of launches")


@anywhere
def test_a_loop_whose_check_was_hoisted_still_runs_up_to_its_bad_index():
    def window(x, bounds):
        for k in range(bounds[0], bounds[1]):
            x[k] += k

    jitted = opc.jit(window)
    for bounds in ([3, 90], [-5, 20], [95, 105], [-120, 3], [2**62, 2**62 + 9], [7, 2]):
        x, expected = np.zeros(100), np.zeros(100)
        try:
            window(expected, np.array(bounds))
        except IndexError:
            with pytest.raises(IndexError):
                jitted(x, np.array(bounds))
        else:
            jitted(x, np.array(bounds))
        assert_same(x, expected)
    assert len(jitted.programs) == 1


@pytest.mark.parametrize(
    "update",
    [
        lambda a, i: a.__setitem__((i, 3), a[i, 3] + 1),
        lambda a, i: a.__setitem__((i, 3), a[np.array([i, 2]), 3].sum()),
        lambda a, i: a.T.__setitem__((3, i), 1),
        lambda a, i: a[i].__setitem__(slice(1, 3), a[i][:2]),
        lambda a, i: a.reshape(-1).__setitem__(i, 1),
        lambda a, i: np.add.at(a, (np.array([1, 1]), np.array([0, 2])), i),
    ],
)
def test_an_update_costs_what_it_touches(update):
    a, expected = np.ones((300, 300)), np.ones((300, 300))
    jitted = opc.jit(update)
    jitted(a, 7)
    update(expected, 7)
    assert_same(a, expected)
    assert "kB" not in jitted.programs[0].explain().splitlines()[1]


@anywhere
def test_a_parallel_loop_raises_the_error_of_its_first_iteration_to_have_one():
    def roots(x):
        found = np.empty(len(x))
        for i in range(len(x)):
            if x[i] < 0:
                raise KeyError("negative")
            if x[i] > 9:
                raise RuntimeError("large")
            found[i] = np.sqrt(x[i])
        return found

    calls = [np.ones(200_000) for _ in range(3)]
    calls[1][99_998:100_001], calls[2][99_998:100_001] = [10, -1, -1], [-1, 10, 10]
    (program,) = assert_like_plain(roots, [(x,) for x in calls]).programs
    assert "; parallel" in program.explain()


@anywhere
def test_an_index_that_counts_from_the_end_at_first_needs_no_check():
    def ring(u, back):
        v = np.empty_like(u)
        for i in range(len(u)):
            v[i] = u[i - 1] - u[i - back[0]]
        return v

    calls = [(normal(99), np.array([back])) for back in (0, 3, 99, 100, -1)]
    (program,) = assert_like_plain(ring, calls).programs
    assert "; parallel" in program.explain()
