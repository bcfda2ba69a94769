"""Loops give the plain function's results, and are compiled where they can be."""

import itertools

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.control import CASES, WAVE, assert_like_plain, cases

case = cases(TABLE := [])
GRID = normal(12, 10, dtype=np.float64)


@case(
    (WAVE, 2, 17, 3), (WAVE, 17, 2, -4), (WAVE, 5, 5, 1), (WAVE, -6, 3, 2), (WAVE, 0, 9, 0), loops=1
)
def range_with_a_step(x, start, stop, step):
    total = x[0]
    for i in range(start, stop, step):
        total = total * 0.5 + x[i] * i
    return total


@case((WAVE, GRID), loops=2)
def enumerate_zip_and_reversed(x, grid):
    out = np.zeros(10)
    for k, (a, row) in enumerate(zip(reversed(x), grid, strict=False), 3):
        out = out * 0.5 + k * a * row
    for i in reversed(range(1, len(out))):
        out[i] -= out[i - 1]
    return out, k, a, i


@case(np.arange(240, 0, -10, np.uint8).reshape(12, 2), loops=1)
def only_the_first_iteration_has_the_wider_type(frames):
    before, level, changes = np.zeros(2), 0.0, np.zeros(frames.shape)
    for i, frame in enumerate(frames):
        changes[i] = frame - before
        changes[i, 0] += frame[0] - level
        before, level = frame, frame[0]
    return changes, before, level


@case(GRID, loops=2)
def products_of_ranges(grid):
    total = 0.0
    for i, j in itertools.product(range(12), range(1, 10)):
        total += grid[i, j] * j
    for index in np.ndindex(grid.shape):
        grid[index] += index[0]
    return total


@case((WAVE, 0.9), (WAVE, 2.0), loops=1)
def break_continue_and_else(x, limit):
    total = 0.0
    for i in range(len(x)):
        if x[i] < 0:
            continue
        if x[i] > limit:
            break
        total += x[i]
    else:
        total = -total - x[0]
    return total + x[1], i


@case((GRID, 1.5), (GRID, 9.0), loops=2)
def return_from_nested_loops(grid, limit):
    for i in range(len(grid)):
        for j in range(grid.shape[1]):
            if grid[i, j] > limit:
                return i, j
    return None


@case(np.array([27, 1, 6] * 4), loops=2)
def collatz(starts):
    lengths = np.zeros(len(starts), int)
    for i, start in enumerate(starts):
        n = int(start)
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            lengths[i] += 1
    return lengths


@case((WAVE, 30), (WAVE, 4), (WAVE, 0), loops=1)
def while_with_two_tests_and_continue(x, most):
    i, total = 0, x[0]
    while i < most and total < 5:
        i += 1
        if x[i % 20] < 0:
            continue
        total += x[i % 20]
    return i, total


@case(np.float64(2.0), np.float64(1e6), loops=1)
def while_true(a):
    x = a
    while True:
        following = 0.5 * (x + a / x)
        if abs(following - x) < 1e-12 * x:
            return following
        x = following


def _first_above(x, limit):
    for i, value in enumerate(x):
        if value > limit:
            return i
    return -1


@case(GRID, loops=2)
def across_a_helper(grid):
    found = np.empty(len(grid), int)
    for k in range(len(grid)):
        found[k] = _first_above(grid[k], 1.2)
    return found


@case((WAVE, 20), (WAVE, 21), (WAVE, 25), loops=1)
def a_bad_index_ends_the_loop(x, n):
    for i in range(n):
        x[i] = i


@case((WAVE, np.array([3, -1, 7] * 4)), (WAVE, np.array([3, -1, 7, 20, 4, 4] * 2)), loops=1)
def indices_from_data(x, indices):
    for k in indices:
        x[k] += x[k - 1]


@case(WAVE, loops=1)
def an_index_that_wraps(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = (
            x[i - 1] + x[(i + 1) % len(x)] + x[max(i - 2, 0) : i + 3].sum() + x[i - 3 : i].sum()
        )
    return out


@case((WAVE, np.array([0, 4, 4, -3, 30, 2, -30, 9, 1, 20])), loops=2)
def bounds_from_data(x, ends):
    out = np.zeros((9, 3))
    for r in range(9):
        out[r, 0], out[r, 1] = x[ends[r] : ends[r + 1]].sum(), x[ends[r] : ends[r + 1] : -2].sum()
        for j in range(ends[r], min(ends[r + 1], 20)):
            out[r, 2] += x[j % 20]
    return out


@case((WAVE, 6), (WAVE, 7), loops=1)
def chunks(x, size):
    for start in range(0, len(x), size):
        x[start : start + size] -= x[start : start + size].max()


@case(60, loops=2)
def sieve(n):
    is_prime = np.ones(n, bool)
    for i in range(2, n):
        if is_prime[i]:
            for j in range(i * i, n, i):
                is_prime[j] = False
    return is_prime


@case(WAVE, loops=1)
def printing(x):
    for i in range(10):
        x = x * 2
        if x[i] > 3:
            print(i, x[i])
    return x


@case((WAVE, []), (WAVE * 0, [1.0]), loops=1)
def effects_in_a_while(x, history):
    previous = x * 0
    while not np.allclose(x, previous):
        previous, x = x, np.cos(x)
        history.append(float(x[0]))
        if len(x) and x[0] > 0.74:
            print(f"{x[1]:.4f}")
    return x


@case((GRID, np.arange(11)), loops=3)
def steps_and_lengths_that_vary(grid, lengths):
    for i in range(1, 12):
        grid[i, i::i] = 0
    np.fill_diagonal(grid, grid[0, :3])
    for (i, j), value in np.ndenumerate(grid):
        grid[i, j] = value + j
    for k in lengths:
        grid[0, 0] += np.arange(k).sum()


@case((WAVE, np.arange(-12, 0)), (WAVE, np.arange(11, -1, -1)), loops=1)
def a_step_of_either_sign_or_zero(x, steps):
    for k in steps:
        x[3::k] += 1
        x[-2:k:k] *= 0.5


MASSES, MOVES, WEIGHTS = [1.0, 12, 14, 16], ((0, 1), (1, 0), (0, -1), (-1, 0)), [0.5, 2.0] * 20


@case(np.arange(40) % 4, loops=2)
def lists_of_numbers_as_tables(kinds):
    own, mass, x = [3, -1, 4, 1], 0.0, 0
    for k in kinds:
        mass += MASSES[k] * own[-k]
        x += MOVES[k][0]
    for k, weight in enumerate(WEIGHTS):
        mass += weight * kinds[k]
    return mass, x


@case(WAVE[:9], loops=3)
def combinations_and_permutations(x):
    return (
        [(*items, 0) for items in itertools.combinations(range(len(x)), 4)],
        [(*items, 0) for items in itertools.combinations_with_replacement(x, 2)],
        [(*items, 0) for items in itertools.permutations(range(len(x)), 2)],
        list(itertools.combinations_with_replacement(range(3), 3)),
    )


@case(20, 70, loops=1)
def powers_and_shifts_by_the_index(n):
    whole, fraction = 0, 0.0
    for k in range(n):
        whole += (-1) ** k * 2**k + (1 << (n - 1 - k))
        fraction += 2**-k + 2 ** (k - 3)
    return whole, fraction


@case(WAVE, loops=3)
def comparisons_of_tuples_and_whole_arrays(x):
    while not np.array_equal(x, following := np.round(x * 0.6, 1)):
        x = following
    return min((v, i) for i, v in enumerate(x)), x


@case(WAVE)
def what_is_left_of_iterators(x):
    numbers, tests = iter(range(20)), (i > 2 for i in range(len(x)))
    for _ in zip(numbers, range(3), strict=False):
        pass
    return next(numbers), any(tests), len(list(tests))


@case((WAVE, 0.7), (WAVE, 3.0), loops=1)
def printing_on_the_way_out(x, limit):
    for i in range(len(x)):
        if x[i] < -limit:
            print(f"found {x[i]:.3f} at {i}")
            break
    else:
        print("none")


@case(np.array([2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63), 2**60, 3, 0, -1, 2**62 + 1, 5]))
def integers_and_floats_compare_exactly(x):
    wholes = [int(value) for value in x]
    return [(k == float(k), k < float(k), float(k) <= k, k > 2.0**53) for k in wholes]


@pytest.mark.parametrize(CASES, TABLE)
def test_a_loop_is_like_the_plain_one(function, calls, loops):
    assert_like_plain(function, calls, loops)


def test_one_program_takes_any_number_of_steps():
    def decay(x, steps):
        for _ in range(steps):
            x = x * np.float32(0.999)
        return x

    f, x = opc.jit(decay), normal(5)
    for steps in 100_000, 1, 0, -3:
        assert_same(f(x, steps), decay(x, steps))
    assert len(f.programs) == 1


def test_a_program_takes_what_its_specs_leave_open():
    def settle(x, y, tolerance):
        change = 1.0
        while change > tolerance:
            for i in range(len(x)):
                x[i] = 0.5 * (x[i] + y[i])
            change = np.abs(x - y[: len(x)]).max()
        return x.sum()

    program = opc.compile(settle, "f64[n]", "f64[m]", "float")
    for n, tolerance in (5, 1e-3), (20, 1e-9), (3, 2.0):
        x, expected = np.ones(n), np.ones(n)
        assert np.isclose(program(x, WAVE, tolerance), settle(expected, WAVE, tolerance))
        assert_same(x, expected)
    with pytest.raises(IndexError, match=r"test_loops\.py:\d+"):
        program(np.ones(21), WAVE, 0.1)


def test_an_index_that_a_guard_covers_is_not_checked_in_the_loop():
    def shifted(x, n):
        for i in range(n):
            x[i] = x[i + 1] + x[i : i + 2].sum()

    (f := opc.jit(shifted))(WAVE.copy(), 19)
    text = f.programs[0].ir("graph")
    assert "graph.guard" in text and "graph.raise" not in text and "min(" not in text


def test_errors_have_pythons_classes_and_words():
    with pytest.raises(IndexError, match="must be an integer"):
        opc.jit(lambda x: [x[i / 2] for i in range(20)])(WAVE)
    with pytest.raises(ZeroDivisionError, match=r"^division by zero"):
        opc.jit(lambda k: [1 / (i - k) for i in range(3)])(2)


def test_a_program_makes_an_array_of_a_number_that_its_spec_leaves_open():
    def f(x, dt):
        return np.array([[1.0, dt], [0.0, 1.0]]) @ x

    assert_same(opc.compile(f, "f64[2]", "float")(WAVE[:2], 0.5), f(WAVE[:2], 0.5))
