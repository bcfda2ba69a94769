"""A call that raises leaves the arrays, the attributes and the output of the plain function."""

import math

import numpy as np
import pytest

import opc
from support.control import CASES, WAVE, assert_like_plain, cases
from support.scenarios import Box

case = cases(TABLE := [])
BAD = np.array([1, 2, 3] * 4 + [40, 1])


def state():
    return Box(u=np.arange(12.0), x=np.ones(3), t=0.0, steps=0, log=[])


@case((state(), WAVE, 0), (state(), WAVE, 1), (state(), WAVE, 2))
def found_while_tracing(s, x, kind):
    s.t, s.steps = x.sum(), 4
    x += 1
    print("so far")
    for k in 1, 2, 30 * (kind == 0):
        x[k] = 5
    return x[1.5] if kind == 1 else x[20]


@case((state(), BAD % 7), (state(), BAD), (state(), BAD % 5), loops=2)
def a_bad_index_in_an_inner_loop(s, indices):
    s.first = s.u.sum()
    for k in indices:
        s.t, s.steps, s.x = s.t + 0.5, s.steps + 1, s.x * 2
        for j in range(10):
            s.u[k + j % 2] += 1
        print(k)
        s.log.append(s.t)
    s.is_done = True


@case((state(), np.arange(12.0, -3, -1)), (state(), np.array([1.0] * 14 + [np.nan])), loops=1)
def errors_of_python_numbers(s, x):
    for value in x:
        try:
            s.t += math.sqrt(value) + int(value)
        finally:
            s.steps += 1


@case(WAVE, loops=1)
def output_of_the_iterations_before_a_raise(x):
    for value in x:
        if value < -0.99:
            raise ValueError("too low")
        print(value)


@case(*((state(), at, kind) for kind in range(7) for at in (BAD % 7, BAD)))
def a_bad_index_in_an_array_of_them(s, at, kind):
    s.t, s.x = s.u.sum(), s.x * 2
    s.u *= 2
    print(s.t)
    if kind == 0:
        s.u[at] += 1
    elif kind == 1:
        np.add.at(s.u, at, 1)
    elif kind == 2:
        np.put(s.u, at[-2:-1], 1)
    elif kind == 3:
        s.log.append(s.u.take(at))
    elif kind == 4:
        s.log.append(np.take_along_axis(s.u, at, 0))
    else:
        s.log.append(s.u[at if kind == 5 else at.max()])
    s.u -= 3
    s.steps += 1


@case((np.ones(12), BAD % 7), (np.ones(12), BAD), (np.ones(12), -BAD))
def updates_on_both_sides_of_a_bad_index(x, at):
    x += 1
    x[at] = 5
    x *= x[at - 1].sum()


@case((state(), WAVE, BAD % 7), (state(), WAVE, BAD), (state(), WAVE, BAD % 9))
def results_whose_shapes_depend_on_values(s, x, at):
    counts = np.bincount(at, minlength=7)
    if x[0] < 9:
        s.steps += 1
        s.u[int(at[-2])] = 1
    s.x = x[x > 0]
    return x[x < 0], np.repeat(counts, 2)


@pytest.mark.parametrize(CASES, TABLE)
def test_the_state_after_an_error_is_the_plain_functions(function, calls, loops):
    assert_like_plain(function, calls, loops)


def test_a_shape_error_names_its_line_and_keeps_the_writes_before_it():
    def f(s, x):
        s.t = x.sum()
        x += 1
        return x + np.ones(4)

    s, x = state(), np.ones(3)
    with pytest.raises(opc.ShapeError, match=rf"failures\.py:{f.__code__.co_firstlineno + 3}"):
        opc.jit(f)(s, x)
    assert s.t == 3 and (x == 2).all()


def _count(s, rng, indices):
    s.t = rng.random()
    for k in indices:
        s.u[k] += 1
        s.steps += 1


def test_a_call_that_is_rerun_draws_once_and_leaves_no_program_behind():
    s, rng, plain, f = state(), np.random.default_rng(0), np.random.default_rng(0), opc.jit(_count)
    for calls in 1, 2:
        with pytest.raises(IndexError):
            f(s, rng, BAD)
        assert s.t == plain.random() and s.steps == s.u.sum() - 66 == 12 * calls
    assert len(f.programs) == 1


def test_a_rerun_does_not_repeat_a_draw_of_the_program():
    def f(s, rng, at):
        for _ in range(100):
            s.u += rng.choice(WAVE, 12)
        return s.u[at]

    found = []
    for each in f, opc.jit(f):
        with pytest.raises(IndexError):
            each(s := state(), rng := np.random.default_rng(0), BAD)
        found.append([*s.u, rng.random()])
    assert found[0] == found[1]


def test_counts_that_have_grown_do_not_hide_a_later_error():
    @opc.jit
    def f(s, at, a):
        s.x = np.bincount(at, minlength=4)
        return np.linalg.inv(a)

    with pytest.raises(np.linalg.LinAlgError):
        f(state(), BAD, np.ones((2, 2)))


def test_an_error_that_a_rerun_cannot_stop_at_is_raised_as_it_first_was():
    @opc.jit
    def f(s, at, labels):
        s.u -= 1
        return opc.nn.cross_entropy(s.u.reshape(3, 4)[at], labels)

    with pytest.raises(IndexError, match="array of indices"):
        f(state(), np.array([0, 1]), np.array([0, 9]))


def test_a_call_with_out_is_rerun_unless_a_bad_index_may_have_spoilt_that():
    def count(s, at):
        for k in at:
            s.t += s.u[k]
        return s.u * 2

    def shift(s, x, at):
        s.u[:] = x
        return x + x[at].sum()

    s, x = state(), np.ones(12)
    with pytest.raises(IndexError):
        opc.jit(count)(s, BAD, out=np.zeros(12))
    with pytest.raises(IndexError):
        opc.jit(shift)(s, x, BAD, out=x)
    assert s.t == 24 and (s.u == 1).all()


def test_a_large_array_is_not_copied_and_keeps_its_updates():
    s = Box(u=np.zeros(10_000), t=0.0, steps=0)
    with pytest.raises(IndexError):
        opc.jit(_count)(s, np.random.default_rng(0), BAD * 1000)
    assert s.u.sum() == 12 and s.t > 0 and s.steps == 0


def test_a_librarys_exception_takes_a_message_from_the_iteration():
    def pivots(x):
        for k in range(len(x)):
            if x[k] < 0:
                raise np.linalg.LinAlgError(f"singular at {k}")

    assert_like_plain(pivots, [(WAVE,), (abs(WAVE),)], loops=1)
