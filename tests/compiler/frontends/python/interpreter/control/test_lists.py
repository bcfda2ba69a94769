"""Lists that a compiled loop appends to, comprehensions, and generator expressions."""

import numpy as np
import pytest

from support import normal
from support.control import CASES, WAVE, assert_like_plain, cases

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


@case(WAVE, loops=1)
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


@case(27, 1, loops=1)
def hailstones(n):
    found = [n]
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        found.append(n)
    return found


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


@pytest.mark.parametrize(CASES, TABLE)
def test_a_list_is_like_the_plain_one(function, calls, loops):
    assert_like_plain(function, calls, loops)
