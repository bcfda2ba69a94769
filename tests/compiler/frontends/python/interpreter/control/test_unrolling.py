"""A loop that is short, or cannot be compiled, is unrolled and says why."""

import numpy as np
import pytest

import opc
from support import assert_same
from support.control import CASES, WAVE, assert_like_plain, cases
from support.scenarios import Box

case = cases(TABLE := [])


@case((WAVE, [WAVE * k for k in range(12)]), loops=0)
def a_list_of_layers(x, layers):
    for i in range(len(layers)):
        x = x * 0.5 + layers[i]
    return x


@case(np.arange(1024.0), loops=0)
def a_shape_that_changes(x):
    while len(x) > 1:
        x = x[::2] + x[1::2]
    return x


@case(WAVE, loops=0)
def a_python_value_is_needed_afterwards(x):
    n = 0
    for i in range(12):
        n += i % 2
    return np.stack([x] * n)


@case(WAVE, loops=0)
def integers_beyond_64_bits(x):
    factorial, total = 1, 0
    for k in range(1, 25):
        factorial *= k
        total = total + x**k / float(factorial)
    return total, factorial


@case(WAVE[:6])
def a_bad_index_in_a_short_loop(x):
    for i in range(len(x)):
        x[i] = x[i + 1] - x[i]


@case((WAVE, np.array([0, 1, 70, 2])), loops=1)
def a_short_loop_stops_at_a_bad_index_from_data(x, indices):
    for k in indices:
        x[k] += 1


@case((WAVE, 0.95), (WAVE, 2.0), loops=0)
def a_break_from_an_unrolled_loop(x, limit):
    for scale, name in zip(np.linspace(0, 1, 14).tolist(), "abcdefghijklmn", strict=True):
        x = x + 0.01 * scale
        if x[len(name) + 1] + scale > limit:
            break
    return x, scale


@case(WAVE, loops=0)
def a_few_newton_steps(x):
    y = abs(x)
    for _ in range(5):
        y = 0.5 * (y + abs(x) / y)
    return y


@pytest.mark.parametrize(CASES, TABLE)
def test_a_loop_is_like_the_plain_one(function, calls, loops):
    assert_like_plain(function, calls, loops)


def test_legacy_draws_in_a_loop_are_numpys_own():
    def walk(rng, x):
        for _ in range(12):
            x = x + rng.randn(3)
        return x

    found, expected = (f(np.random.RandomState(0), np.ones(3)) for f in (opc.jit(walk), walk))
    assert_same(found, expected)


def test_explain_says_which_line_unrolled_a_loop():
    box = Box(layers=[WAVE] * 12)

    def f(x):
        for i in range(12):
            x = x + box.layers[i]
        for _ in range(2):
            x = x * x
        return x

    (jitted := opc.jit(f))(WAVE)
    text, line = jitted.programs[0].explain(), f.__code__.co_firstlineno
    assert f"at test_unrolling.py:{line + 1} because of test_unrolling.py:{line + 2}" in text
    assert f"at test_unrolling.py:{line + 3} because it is short" in text


def test_an_effect_in_a_loop_that_cannot_be_unrolled_is_refused_by_line():
    def f(x):
        while x.sum() > 1:
            x = x / 2
            x = x * np.random.rand()

    with pytest.raises(opc.TraceError, match=f"test_unrolling.py:{f.__code__.co_firstlineno + 3}"):
        opc.jit(f)(np.ones(3))


def test_a_long_unrolled_loop_with_branches_names_its_cause():
    def f(x):
        for k in map(float, range(10**6)):
            if x[0] > k:
                x = x * 0.5

    where = f"test_unrolling.py:{f.__code__.co_firstlineno + 1}"
    with pytest.raises(opc.LimitError, match=f"{where} is unrolled because it is not over a range"):
        opc.jit(f)(WAVE)
