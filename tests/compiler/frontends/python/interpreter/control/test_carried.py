"""What a loop carries keeps its type, its aliases and its identity."""

from dataclasses import dataclass

import numpy as np
import pytest

import opc
from support import normal
from support.control import CASES, WAVE, assert_like_plain, cases, count_loops
from support.scenarios import Box

case = cases(TABLE := [])
GRID = normal(12, 10, dtype=np.float64)


@case(WAVE.astype(np.float32), loops=1)
def numbers_take_numpys_dtype(x):
    total, count, best, steps = 0.0, 0, -np.inf, 0.0
    for value in x:
        total += value
        count += value > 0
        best = max(best, value)
        steps += 0.1
    return total, count, best, steps


@case(*((WAVE, np.array(flags)) for flags in ([1, 0, 1], [1, 1, 0], [1, 1, 1], [0, 1, 1])))
def an_update_through_an_alias_outlasts_what_may_update_the_other(x, flags):
    first, second = x + 1, x + 2
    other = first if flags[0] else second
    first += 1
    if flags[1]:
        for _ in range(flags[2] * 3):
            other *= 2
    other[0] = 5
    if flags[2]:
        first += 3
    return first + 0, other + 0


@case(*((WAVE, np.array(flags)) for flags in ([1, 0, 0, 1], [0, 1, 1, 0])))
def a_loop_that_brings_an_alias_up_to_date_settles(x, flags):
    first, second = x + 1, x + 2
    other = first if flags[0] else second
    first += 1
    for _ in range(flags[1] + 2):
        second = second + other
    return second


@case((WAVE, np.array([1, 0])), (WAVE, np.array([0, 1])), loops=1)
def a_number_made_before_a_loop_may_be_tested_in_it(x, flags):
    flag, total = int(flags[0]), 0.0
    for value in x:
        total += value if flag == 1 else 2 * value
    return total


@case(WAVE, loops=1)
def a_number_made_before_a_loop_may_be_carried_by_it(x):
    count = int(x[1] * 9)
    for value in x:
        if value > 0:
            count += 1
    return count


@case((WAVE, [np.zeros(3), np.ones(3)]), loops=1)
def an_array_in_a_list_from_outside_is_updated_under_a_branch(x, layers):
    for value in x:
        if value > 0:
            layers[1] += value
    return layers[1] * 2


@case(WAVE.astype(np.float32), loops=1)
def the_first_iteration_is_in_python_floats(x):
    level = 0.1
    for value in x[:12]:
        level = level * level / 3 + value
    return level


@case(GRID, loops=1)
def a_number_becomes_an_array(grid):
    total = 0
    for row in grid:
        total = total + row
    return total


@case(WAVE, loops=1)
def none_at_first(x):
    best = previous = None
    for i in range(len(x)):
        if previous is not None and (best is None or x[i] - previous > best[0]):
            best = x[i] - previous, i
        previous = x[i]
    return best


@case((WAVE, 3), (WAVE, 0), loops=1)
def bound_only_in_the_loop(x, n):
    for i in range(n):
        y = x * i
    return y


@case((WAVE, 9), (WAVE, 10), loops=1)
def swapped_buffers(x, steps):
    u, v = x.copy(), np.zeros_like(x)
    for _ in range(steps):
        v[1:-1] = u[2:] + u[:-2]
        u, v = v, u
    u[0] = 5
    return u, v


@case((WAVE, 9), (WAVE, 10), loops=1)
def an_argument_as_one_of_two_buffers(u, steps):
    v = np.zeros_like(u)
    for _ in range(steps):
        v[1:-1] = u[2:] + u[:-2]
        u, v = v, u
    u[0] = 5
    return u + 1


@case((WAVE, 9), (WAVE, 10), loops=1)
def a_view_as_one_of_two_buffers(x, steps):
    u, v = x[:4], np.zeros(4)
    for _ in range(steps):
        u, v = v, u
    u[0] += v[1] + 1
    return u - v


@case((WAVE, 3), (WAVE, 0), loops=1)
def updated_and_then_rebound(x, steps):
    for _ in range(steps):
        x[0] += 1
        x = x * 2
    x[1] = 7
    return x + 0


@case((GRID, 11), loops=1)
def views_from_before(grid, steps):
    first, inner, own = grid[0], grid[1:-1, 1:-1], np.zeros((3, 10))
    middle = own[1]
    for _ in range(steps):
        inner += first[1:-1]
        grid[0] *= 0.5
        middle += grid[1]
        own[0] = middle * 2
    return own, inner.sum()


@case(GRID, loops=1)
def a_view_is_written_before_a_break(grid):
    for row in grid:
        if row[0] > 0.5:
            row[:] = 0
            break


@case(WAVE, loops=1)
def two_names_for_the_last_step(x):
    old = x = x * 1
    for _ in range(12):
        x += 0.5 * old
        old = x
        x = np.sin(x)
    return x + old


@dataclass
class Particle:
    position: np.ndarray
    time: float = 0.0


@case(WAVE, loops=1)
def containers_and_objects(x):
    state, pair, p, q = {"sum": 0.0}, [x[0], 0], Particle(x * 2), Particle(x)
    count = 0

    def note():
        nonlocal count
        count += 1

    for value in x:
        state["sum"] += value
        pair[0], pair[1] = pair[0] * value, pair[1] + 2
        p.position, p.time = p.position + value, p.time + 0.1
        q = Particle(q.position * 0.9, q.time + 1)
        if value > 0:
            note()
    return state, pair, p, q, count


@case(WAVE)
def the_first_iteration_keeps_its_own_types(x):
    large, odd, total = 2**53 + 1, 0, np.array(0.0)
    for value in x:
        odd, large, before = odd + large % 2, large / 2, total
        total += value
        total = total * 1
    return odd, float(before)


@case(np.arange(1, 20, dtype=np.int8) * 6, loops=1)
def first_iteration_in_the_arrays_own_dtype(x):
    for i in range(len(x)):
        x[i] = x[i] / 4
        x = (x + x) * 0.5
    return x


@pytest.mark.parametrize(CASES, TABLE)
def test_a_loop_is_like_the_plain_one(function, calls, loops):
    assert_like_plain(function, calls, loops)


class Solver:
    def __init__(self):
        self.u, self.t, self.steps, self.peak = WAVE.copy(), 0.0, 0, 0.0

    def run(self, n):
        for _ in range(n):
            self.u[1:] += 0.1 * self.u[:-1]
            self.t += 0.25
            self.steps += 1
            if self.u[3] < -1:
                self.when = self.t
        return self.t


def test_attributes_are_written_once_for_the_whole_loop():
    plain, solver, run = Solver(), Solver(), opc.jit(Solver.run)
    for n in 40, 0, 3, 25:
        assert run(solver, n) == plain.run(n)
        assert vars(solver).keys() == vars(plain).keys()
        for name, value in vars(plain).items():
            assert type(found := getattr(solver, name)) is type(value) and np.all(found == value)
    assert count_loops(run.programs[0]) == 1


def test_a_shape_that_changes_with_no_end_names_the_variable_and_both_lines():
    def f(x):
        y = x * 2
        while y.sum() > 0:
            y = np.concatenate([y, -y])
        return y

    first = f.__code__.co_firstlineno
    problem = rf"y is .* \(3,\) before the loop, from line {first + 1}.* \(6,\) .* line {first + 3}"
    with pytest.raises(opc.TraceError, match=problem):
        opc.jit(f)(np.ones(3))


def test_an_attribute_is_the_very_array_that_the_loop_leaves_in_it():
    def steps(box, count):
        for _ in range(count):
            box.new[1:] = box.old[:-1] + 1
            box.old, box.new = box.new, box.old
            if box.old[-1] > 100:
                box.old = box.old / 2
        return box.old

    jitted, first, second = opc.jit(steps), np.zeros(20), np.zeros(20)
    box = Box(old=first, new=second)
    for count, (old, new) in ((11, (second, first)), (12, (second, first)), (9, (first, second))):
        assert jitted(box, count) is box.old is old and box.new is new
    assert count_loops(jitted.programs[-1]) == 1
    first += 200
    assert jitted(box, 11) is not first and box.old is not second


def test_a_masked_update_in_a_loop_holds_where_the_mask_has_a_size_of_its_own():
    def add(x, mask, count):
        for _ in range(count):
            x[mask] += 1

    jitted = opc.jit(add)
    for size in (4, 6):  # The second makes the sizes symbolic.
        x, mask = np.full(size, 5.0), np.arange(size) % 2 == 0
        jitted(x, mask, 70)
        assert x.tolist() == [75, 5] * (size // 2)


def test_arguments_that_a_branch_swaps_are_updated_at_any_size():
    def raise_smaller(a, b):
        if a.sum() > b.sum():
            a, b = b, a
        a += 1
        return a

    jitted = opc.jit(raise_smaller)
    for size, is_swapped in ((4, False), (6, False), (6, True)):
        low, high = np.zeros(size), np.full(size, 9.0)
        assert jitted(*((high, low) if is_swapped else (low, high))) is low
        assert (low == 1).all() and (high == 9).all()
