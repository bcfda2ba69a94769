"""Results share memory with each other and with the arguments on just the paths that NumPy's do."""

import itertools

import numpy as np
import pytest

import opc
from support import assert_same

GRID = np.sin(np.arange(1.0, 61.0)).reshape(12, 5)


def an_argument_or_a_new_array(a):
    return [a if a[0, 0] > 0 else a * 2]


def one_result_twice(a):
    first = a + 1
    second = first if a[0, 0] > 0 else first * 2
    return second, second[1:], first


def an_argument_that_no_iteration_replaces(a):
    for _ in range(int(a[0, 0] * 20)):
        a = a / 2
    return [a]


def a_view_that_no_iteration_replaces(a):
    whole = a + 1
    part = whole[1:]
    for i in range(int(a[0, 0] * 20)):
        part = a[1:] * i
    return part, whole


def the_row_that_a_loop_picks(a):
    best = a[0]
    for i in range(len(a)):
        if a[i].sum() > best.sum():
            best = a[i]
    return best, best[::-1]


def each_a_view_of_the_other(a):
    if a[0, 0] > 0:
        q = (p := a * 2)[::-1]
    else:
        p = (q := a + 1)[:, ::-1]
    return p, q


def a_view_of_what_may_be_a_view(a):
    column = a[:, 1] if a[0, 0] > 0 else a[::-1, np.argmax(a[0]) - 5]
    return [column[1:] if a[1, 1] < 0 else column[:-1]]


def views_of_an_array_that_is_not_returned(a):
    twice = a * 2
    return twice[0] if a[0, 0] > 0 else twice[1], twice[0] if a[1, 1] > 0 else twice[0, ::-1]


def a_broadcast_or_the_argument(a):
    return [np.broadcast_to(a[0], a.shape) if a[0, 0] > 0 else a]


def what_a_constant_mask_selects_or_the_argument(a):
    return [a[np.arange(12) % 2 == 0] if a[0, 0] > 0 else a]


def relations(arrays):
    pairs = itertools.combinations(arrays, 2)
    return [(x is y, np.shares_memory(x, y)) for x, y in pairs], [x.flags.writeable for x in arrays]


@pytest.mark.parametrize(
    "function",
    [
        an_argument_or_a_new_array,
        one_result_twice,
        an_argument_that_no_iteration_replaces,
        a_view_that_no_iteration_replaces,
        the_row_that_a_loop_picks,
        each_a_view_of_the_other,
        a_view_of_what_may_be_a_view,
        views_of_an_array_that_is_not_returned,
        a_broadcast_or_the_argument,
        what_a_constant_mask_selects_or_the_argument,
    ],
)
def test_memory_is_shared_as_on_the_path_taken(function):
    jitted = opc.jit(function)
    for a in (GRID.copy(), -GRID):
        found, expected = jitted(a), function(a)
        assert relations([a, *found]) == relations([a, *expected])
        for x, y in zip(found, expected, strict=True):
            assert_same(x, y)


def test_a_view_is_taken_in_the_layout_that_the_argument_has():
    a = np.asfortranarray(GRID)[::-2]
    f = opc.jit(lambda a: a[1:, ::-2].T if a[0, 0] < 0 else a[:-1, :3].T * 2)
    assert a[0, 0] < 0 and f(a).__array_interface__ == a[1:, ::-2].T.__array_interface__


def test_slices_of_slices_that_are_updated_cost_in_proportion():
    def peeled(a, count):
        for k in [str(k) for k in range(count)]:
            a = a[1:, ::-1]
            a[:, 0] += len(k)
        return a

    lengths = []
    for count in 12, 36:
        jitted, (x, y) = opc.jit(peeled, static="count"), np.zeros((2, 40, 3))
        assert_same(jitted(x, count), peeled(y, count))
        assert_same(x, y)
        lengths.append(len(jitted.programs[0].ir().splitlines()))
    assert lengths[1] < 4 * lengths[0]
