"""Lists that a compiled loop appends to, comprehensions, and generator expressions."""

import numpy as np
import pytest

import opc
from support import normal
from support.control import CASES, WAVE, assert_like_plain, cases, count_loops
from support.scenarios import Box

case = cases(TABLE := [])
GRID = normal(12, 10, dtype=np.float64)


@case((WAVE, 11), (WAVE, 1), loops=1)
def stacked(x, steps):
    states, times = [x], []
    for t in range(steps):
        x = np.sin(x) + t
        states.append(x)
        times.append(t * 0.5)
    joined = np.concatenate(states), np.vstack(states), np.column_stack(states)
    return np.stack(states, axis=1), np.array(times), len(states), states[-1] + states[1], *joined


@case((WAVE, 11), (WAVE, 0), loops=1)
def nothing_to_stack(x, steps):
    return np.stack([x * t for t in range(steps)])


@case(WAVE, -abs(WAVE), loops=1)
def conditional(x):
    start, peaks = [[0.0, 1.0]], []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1] and x[i] > 0:
            peaks.append((i, x[i]))
    return peaks, len(peaks), np.array(start + peaks).sum(axis=0) if peaks else np.zeros(2)


@case(WAVE, loops=1)
def until_settled(x):
    errors = []
    while (error := abs(x).max()) > 1e-3:
        errors.append(float(error))
        x = x * 0.5
    return x, errors, np.array(errors)


@case(WAVE, loops=2)
def from_the_last_item(x):
    path = [x[:2] * 1]
    while len(path) < 30 and path[-1][0] > 1e-3:
        path.append(path[-1] * 0.7)
    return np.array(path)


@case(WAVE, loops=1)
def from_the_last_two_items(x):
    history = [np.float64(1e9)]
    for _ in range(200):
        x = x * 0.5
        history.append((x**2).sum())
        if abs(history[-1] - history[-2]) < 1e-6:
            break
    return history, history[-2]


@case(27, 1, loops=2)
def hailstones(n):
    """A `while` of scalars is there twice: once to count the items."""
    found = [n]
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        found.append(n)
    return found


@case((WAVE, 300), (WAVE, 0), loops=1)
def by_distance_from_the_end(x, steps):
    path, sums = [x[:2] * 1], []
    for i in range(steps):
        path.append(path[i] * 0.5)
        sums.append(path[i + 1].sum())
        if len(sums) > 12 and sums[-1] + np.mean(sums[-3:]) - sums[-10] > -1e-6:
            break
    return np.array(path), sums[1::4], path[-2:]


@case(WAVE[:2], full=True)
def a_list_of_arrays_that_grows_only_after_it_is_read(x):
    for _ in range(9):
        parts = [x * k for k in (1, 2, 3)]
        for i in range(9):
            x = x + parts[i % 3] / 64
        for i in range(9):
            parts.append(x * i)
        x = x + parts[-1] / 64
    return x


@case(np.arange(2, 40), loops=6)
def from_a_while_in_another_loop(numbers):
    factors = []
    for n in numbers:
        divisor = 2
        while n > 1:
            if n % divisor:
                divisor += 1
            else:
                factors.append(divisor)
                n //= divisor
    return factors


@case(np.arange(2, 14), full=True)
def from_a_while_three_deep_under_branches(numbers):
    found = []
    for r in range(10):
        if numbers[r] % 2:
            for n in numbers:
                if n == 7:
                    continue
                while n > 1:
                    n //= 2
                    found.append((n, r))
    return found


@case(Box(w=np.ones(3), log=[]), loops=0)
def an_array_in_a_list_from_outside_is_updated_later(box):
    for k in range(9):
        box.w += k
        box.log.append(box.w)


@case(WAVE[:2], loops=0)
def a_list_of_numbers_that_grows_under_its_loop(x):
    queue = [1.0, 2.0] * 17
    for value in queue:
        x = x + value
        if len(queue) < 40:
            queue.append(value * 2)
    return x


@case(GRID, loops=4)
def nested(grid):
    table = [[grid[i, j] * j for j in range(10)] for i in range(12)]
    lower = []
    for i in range(10):
        for j in range(i):
            lower.append(grid[i, j])
            lower.append(grid[j, i])
    return np.array(table), np.array(lower)


@case(WAVE, -WAVE, loops=0)
def in_a_branch(x):
    items = [x[0]]
    if x[0] > 0:
        items.append(x[1])
    items.append(x[2])
    return np.array(items), items


@case(WAVE, loops=0)
def one_array_that_is_updated_meanwhile(x):
    states = []
    for _ in range(10):
        x += 1
        states.append(x)
    return np.array(states)


@case(WAVE, loops=0)
def an_item_that_is_changed_later(x):
    point, path = [0.0, 0.0], []
    for value in x[:10]:
        point[0] += 1
        point = [value, point[0]]
        path.append(point)
    return np.array(path)


@case(WAVE, loops=0)
def used_as_a_real_list(x):
    parts = [x[:k] for k in range(1, 12)]
    squares = [x[k] ** 2 for k in range(12)]
    squares.reverse()
    return np.concatenate(parts), squares[2:4]


@case(WAVE, -abs(WAVE))
def consumers(x):
    positive = [v for v in x if v > 0]
    found = sum(v * i for i, v in enumerate(x) if v > 0), sum(x), max(x), min(-v for v in x)
    tests = any(v > 0.99 for v in x), all(x[i] < 0.5 for i in range(len(x)))
    return np.array(found), tests, max(positive, default=x[0]), sum(0.1 * i for i in range(50))


@case(GRID, loops=2)
def looped_over_again(grid):
    rows = [row * 2 for row in grid]
    total = np.zeros(10)
    for k, row in enumerate(reversed(rows)):
        total += k * row
    return total, rows


@case((WAVE[:10], Box(log=[])), loops=1)
def changed_after_it_is_handed_out(x, box):
    for value in x:
        x, row, record = x + 1, [value], {"value": value}
        box.log.append(x)
        box.log.extend([row, record])
        x[0] = 0
        row.append(2 * value)
        record["square"] = value * value


@case(WAVE[:10])
def printed_as_it_grows(x):
    seen = []
    for i in range(len(x)):
        seen.append(i)
        print(seen)


@case(WAVE[:10])
def records_changed_afterwards(x):
    records = [{"value": x[0]}]
    for value in x:
        records.append({"value": value})
    for record in records:
        record["value"] += 1
    return records


@case(WAVE[:10])
def best_record_changed(x):
    records = [{"value": value} for value in x]
    max(records, key=lambda record: record["value"])["value"] = x[0]
    return records


@case(WAVE[:10], full=True)
def last_record_read_under_a_branch(x):
    records = [{"total": x[0]}]
    for value in x:
        if value > 0:
            records.append({"total": value + records[-1]["total"]})
    return records


@pytest.mark.parametrize(CASES, TABLE)
def test_a_list_is_like_the_plain_one(function, calls, loops):
    assert_like_plain(function, calls, loops)


def test_loops_that_collect_may_have_a_negative_count():
    def f(h, k):
        numbers, arrays = [h], []
        for i in range(k - 2):
            arrays.append(np.arange(k - 2) * h)
            for j in range(k - 2):
                numbers.append(h * i + j)
        return np.array(numbers), np.array(arrays).sum()

    jitted = opc.jit(f)
    for k in (0, 40, 41, 1):
        for found, expected in zip(jitted(np.float64(2), k), f(np.float64(2), k), strict=True):
            np.testing.assert_array_equal(found, expected)


def test_a_size_may_be_negative_on_the_paths_that_make_no_array_of_it():
    def f(x, k):
        arrays, last = [], None
        if x[0] > 0:
            for _ in range(k - 2):
                arrays.append(np.arange(k - 2) * x[1])
                last = np.arange(k - 2) + x[1]
        return np.array(arrays).sum(), last

    signs = np.array([[1.0, 2.0], [-1.0, 2.0]])
    assert_like_plain(f, [(x, k) for k in (40, 41, 0, 1) for x in signs])


def test_a_branch_may_append_as_many_items_as_a_remainder_says():
    def f(x):
        items = [x[0]]
        for value in x:
            if value > 0:
                for k in range(int(value * 100) % 3):
                    items.append(value + k)
        return np.array(items)

    assert "unrolls" not in assert_like_plain(f, [(WAVE,), (-WAVE,)]).programs[0].explain()


def test_items_whose_sizes_have_different_names_are_joined_without_unrolling():
    def f(x, y):
        items = [x]
        for i in range(12):
            items.append(y * i)
        return np.array(items)

    jitted = assert_like_plain(f, [(WAVE[:n], WAVE[:n]) for n in (3, 4)])
    assert count_loops(jitted.programs[-1]) == 1


def _work_list(x, box):
    queue = [value * 2 for value in x]
    for value in queue:
        if value > 0.5:
            queue.append(value - 1)


def _updated_after_a_branch(x, box):
    y = x * 3
    if x.sum() > 0:
        y = x * 2
        box.log.append(y)
    y += 1


def _started_again(x, box):
    run = []
    for value in x:
        if value > 0:
            run.append(value)
        else:
            run = []
    return run


def _last_group_grows(x, box):
    groups = [[]]
    for value in x:
        if value > 0:
            groups[-1].append(value)
        else:
            groups.append([])
    return groups


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (_work_list, "grows meanwhile"),
        (_updated_after_a_branch, "shares memory"),
        (_started_again, "run is a list that grows"),
        (_last_group_grows, "a container is changed"),
    ],
)
def test_what_rows_cannot_stand_for_is_refused(function, problem):
    with pytest.raises(opc.TraceError, match=problem):
        opc.jit(function)(WAVE, Box(log=[]))
