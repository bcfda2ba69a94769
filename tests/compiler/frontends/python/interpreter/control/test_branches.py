"""Branches on an array's values: only the path that is taken has effects, and only it raises."""

import itertools

import numpy as np
import pytest

import opc
from support.control import CASES, WAVE, assert_like_plain, cases, count_loops
from support.scenarios import Box

case = cases(TABLE := [])
SIGNS = [
    np.array(x) for x in ([1.0, 2.0, 3.0], [1.0, -2.0, 0.0], [-1.0, 2.0, 0.5], [-1.0, -2.0, np.nan])
]


@case(*SIGNS)
def a_broadcast_view_is_read_only_on_its_own_path(x):
    y = x * 2 if x[0] > 0 else np.broadcast_to(x[:1] * 2, 3)
    y[0] = 7
    return y


@case(np.uint8([200, 7]), np.uint8([7, 200]))
def an_array_has_the_dtype_of_its_own_path(x):
    y = x if x[0] > x[1] else x / 2
    y[1] += 1
    return y * 2, np.zeros(2) if x[0] < x[1] else x + x


@case(np.uint8([200, 7]), np.uint8([7, 200]))
def an_array_in_a_list_has_the_dtype_of_its_own_path(x):
    pair = [x / 2 if x[0] < x[1] else x] * 2
    unpacked = np.add(*pair), x.clip(*pair), opc.maximum(*pair), divmod(*pair)
    return unpacked, sum(pair), x + pair, np.stack(pair * 2), list(map(np.square, pair))


@case(np.arange(20), -np.arange(20), loops=1)
def a_branch_in_a_loop_changes_a_dtype(x):
    y, kept = x[:2] + 2**60, []
    for v in x:
        if v > 15:
            y = y * 0.5
        y = y + 1
        kept.append(y)
    return y, kept


@case(np.arange(20), -np.arange(20), np.arange(3, 23))
def arrays_whose_dtypes_depend_on_the_path_are_joined(x):
    few, many = ([x[:2] * 1.5 if v > 2 else x[:2] * 2 for v in part] for part in (x[:7], x))
    return np.array(few), np.stack(many + few), np.concatenate(few[:2]), sum(many)


@case(np.uint8([200, 7]), np.uint8([7, 200]))
def a_generator_yields_an_array_in_the_dtype_of_its_own_path(x):
    y = x if x[0] > x[1] else x / 2
    return tuple(y * k for k in range(3))


@case(*SIGNS)
def a_broadcast_scalar_is_read_only(x):
    known, traced = np.broadcast_to(1.0, 3), np.broadcast_to(x[0], 3)
    if x[1] > 0:
        traced = traced + x
    if x[0] > 0:
        known = known + x
    known[0] = traced[0] = 7
    return known, traced


@case(WAVE, -WAVE)
def a_loop_may_replace_a_broadcast_view(x):
    y = np.broadcast_to(x[:1], x.shape)
    for _ in range(int(x[1] * 20)):
        y = y + x
    y[0] = 7
    return y


@case(*SIGNS)
def a_write_to_a_broadcast_view_raises_only_if_taken(x):
    y = np.broadcast_to(x[:1], 3)
    if x[0] < 0:
        y[0] = 7
    return y + 1


@case(*SIGNS)
def loops_may_follow_a_variable_that_is_traced_for_each_view(x):
    grid, row = np.outer(x, x), x
    if x[0] > 0:
        row = grid[1]
    grid[1] = 5
    total = row[0] * 2
    for i in range(20):
        total += i
    for k, value in enumerate(row):
        total += value * k
    return total


@case(*SIGNS)
def operators(x):
    a, b, c = x
    first = (a > 0 and b > 0) or not c
    second = c if -2 < a < b <= 2 else a * b
    if a > 0 and c > 0:
        x[0] = 10
    elif b > 0 or c == 0:
        x[1] = 20
    else:
        x[2] = 30
    return bool(first), second, c or b, a in (1, 5), not x.any()


def _clipped(x):
    if x.max() > 2.5:
        return x / x.max()
    if x[0] < 0:
        x[0] = 0
    return x + 1


@case(*SIGNS)
def early_returns_in_a_helper(x):
    return _clipped(x) * _clipped(x * 3)


@case(*SIGNS)
def bound_on_one_path(x):
    if x[0] > 0:
        y = x * 2
    x[1] = 5
    return y


@case(*SIGNS)
def strings_and_functions(x):
    status, f = ("up", np.exp) if x[0] > 0 else ("down", np.sin)
    return status, len(status), f(x[:2]), None if x[1] > 0 else x[1]


@case(*SIGNS)
def a_path_that_is_not_taken_raises_nothing(x):
    if x[0] < 0:
        x[1] = 7
        return x[5]
    return x[0] if x[1] > 0 else x[0] * (1 / (len(x) - 3))


@case(*SIGNS)
def checks(x):
    x[2] = 1
    if x[0] < 0:
        raise RuntimeError("negative")
    x[2] = 2
    if x[1] < 0:
        x[2] = 3
        raise KeyError("second")
    print("checked")
    return x.sum()


def test_assert_raises_when_the_program_runs():
    scope = {}
    exec("def f(x):\n    assert x.min() > 0, 'too small'\n    return np.log(x)", {"np": np}, scope)
    assert_like_plain(scope["f"], [(x,) for x in SIGNS])


@case(*SIGNS)
def every_path_raises(x):
    if x[0] > 0:
        raise RuntimeError("one")
    raise TypeError("other")


class Diverged(Exception):
    pass


@case((WAVE, 0.5), (WAVE, 5.0), loops=1)
def the_users_own_exception(x, limit):
    for i in range(len(x)):
        x[i] *= 2
        if x[i] < -limit:
            raise Diverged(f"{x[i]:.2f} at step {i}")
    return x.sum()


@case(*SIGNS)
def a_raise_that_is_handled(x):
    try:
        if x[0] < 0:
            raise ValueError("negative")
        y = x * 2
    except ValueError:
        y = x * 3
    finally:
        x[0] += 1
    return y


@case(*SIGNS)
def leaving_a_with_block_twice(x):
    with np.errstate(divide="ignore"):
        if x[0] > 0:
            return 1 / x
        x = x + 1
    return x * 2


@case(*[(x, Box(count=0, log=[], table={"a": 1.0})) for x in SIGNS])
def effects(x, box):
    if x[0] > 0:
        box.count += 1
        box.log.append(float(x[1]))
        print("positive", x[1])
        if x[1] > 0:
            box.table["b"], box.last = 2, x * 2
    else:
        box.table["a"] = 5.0
    return box.count + box.table["a"]


@case(*[(x, np.zeros(3)) for x in SIGNS])
def one_of_two_arrays_is_updated(x, y):
    target = x if x[0] > 0 else y
    target[1:] += 1
    return x + y, target is x


@case(*SIGNS)
def an_array_made_before_the_branch(x):
    counts = np.zeros(3)
    view = counts[1:]
    if x[0] > 0:
        view[0] = 1
    else:
        counts += 2
    return counts, view.sum()


@pytest.mark.parametrize(CASES, TABLE)
def test_a_branch_is_like_the_plain_one(function, calls, loops):
    assert len(assert_like_plain(function, calls, loops).programs) <= 1


def _halved(x):
    return x / 2 if x[0] > 0 else x


def test_a_program_or_a_transform_gives_the_promotion_of_both_paths():
    x = np.array([[1, 2], [-1, 2]])
    program = opc.compile(_halved, x[0])
    for found in np.stack([program(row) for row in x]), opc.vmap(_halved)(x):
        assert (found.dtype, found.tolist()) == (np.float64, [[0.5, 1], [-1, 2]])


def test_a_scalars_dtype_is_the_promotion_of_both_paths():
    f = opc.jit(lambda x: (0 if x[0] > 0 else x[0], 1 if x[0] > 0 else 2.5))
    assert list(map(type, f(np.ones(2, np.float32)))) == [np.float32, float]


def test_two_shapes_name_the_variable_and_both_lines():
    def f(x):
        y = x[:2]
        if x[0] > 0:
            y = x.sum()
        return y * 2

    first = f.__code__.co_firstlineno
    with pytest.raises(opc.TraceError, match=rf"y is .* line {first + 3}, and .* line {first + 1}"):
        opc.jit(f)(SIGNS[0])


def _handled(x):
    try:
        return 1 / float(x[0]) if x[1] > 0 else 0.0
    except ZeroDivisionError:
        return -1.0


def _recursive(x):
    return x if x[0] < 1 else _recursive(x / 2)


def _drawing(x):
    return x + np.random.rand() if x[0] > 0 else x


@pytest.mark.parametrize(
    ("function", "message"),
    [(_handled, "`except`"), (_recursive, "nested over 56"), (_drawing, "rand")],
)
def test_what_no_program_can_do_is_refused_by_line(function, message):
    with pytest.raises(opc.TraceError, match=rf"(?s){message}.*test_branches\.py:\d+"):
        opc.jit(function)(SIGNS[0])


def test_what_only_some_paths_set_can_be_asked_for():
    def f(x, box):
        for value in x:
            if value < 0 and not hasattr(box, "first"):
                box.first = box.found["first"] = y = value
        box.has_key = "first" in box.found
        del y

    assert_like_plain(f, [(WAVE, Box(found={})), (abs(WAVE), Box(found={}))])


_FOUND = {}


def _either_key_first(x):
    for i in range(len(x)):
        if x[i] > 0:
            _FOUND["above"] = i
        else:
            _FOUND["below"] = i


def _keys_together(x):
    for i in range(len(x)):
        if x[i] > 0:
            _FOUND["at"], _FOUND["value"] = i, x[i]


@pytest.mark.parametrize(("function", "loops"), [(_either_key_first, 0), (_keys_together, 1)])
def test_new_keys_of_a_dict_from_outside_keep_their_order(function, loops):
    def items_after(f, x):
        _FOUND.clear()
        f(x)
        return list(_FOUND.items())

    jitted = opc.jit(function)
    for x in (WAVE[1:13], -WAVE[1:13]):
        assert items_after(jitted, x) == items_after(function, x)
    assert count_loops(jitted.programs[0]) == loops


def _wrapped_iterator(x):
    numbers = itertools.count()
    sizes = map(abs, numbers)
    if x[0] > 0:
        next(sizes)
    return next(numbers)


def _unfinished_generator(x):
    def numbers():
        try:
            yield from (0.1, 0.2, 0.95)
        finally:
            print("closed")

    for _, limit in enumerate(numbers()):
        if x[0] > limit:
            break


def _order_of_keys(x):
    found = {}
    if x[0] > 0:
        found["a"], found["b"] = 1, 2
    else:
        found["b"], found["a"] = 3, 4
    return list(found.values())


def _order_of_keys_that_may_be_there(x):
    if x[0] > 5:
        _FOUND["c"] = 1
    if x[1] > 5:
        _FOUND["d"] = 1
    if x[0] > 0:
        _FOUND["d"] = 2
    else:
        _FOUND["c"], _FOUND["d"] = 3, 4


def _order_of_keys_outside(x):
    if x[0] > 0:
        _FOUND["a"], _FOUND["b"] = 1, 2
    else:
        _FOUND["b"], _FOUND["a"] = 3, 4


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (_wrapped_iterator, "an iterator"),
        (_unfinished_generator, "a generator is left"),
        (_order_of_keys, "another order"),
        (_order_of_keys_outside, "decides which comes first"),
        (_order_of_keys_that_may_be_there, "decides which comes first"),
    ],
)
def test_what_no_merge_can_hold_is_refused(function, problem):
    with pytest.raises(opc.TraceError, match=problem):
        opc.jit(function)(WAVE)
