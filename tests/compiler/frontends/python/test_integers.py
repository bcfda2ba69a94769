"""Arithmetic on run-time Python integers: always right under `jit`, and in 64 bits in a Program."""

import numpy as np
import pytest

import opc
from support import assert_same
from support.scenarios import Box, X, like_plain

pytestmark = pytest.mark.every_target(sampled=True)

SMALL = [1, 2, 0, -1, 12345, 2**31 - 1]
LARGE = [2**32 + 5, -(2**40), 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]


def congruential(steps, modulus=2**31):
    def draw(s):
        for _ in range(steps):
            s = (s * 1103515245 + 12345) % modulus
        return s

    return draw


def xorshift(s):
    s ^= (s << 13) & 0xFFFFFFFF
    s ^= s >> 17
    return s & 0xFFFFFFFF


NEVER_OVERFLOW = {
    "a large modulus": lambda s: s % 2**32,
    "a small one": lambda s: s % 7,
    "a negative one": lambda s: s % -(2**33),
    "masks and shifts": lambda s: (s & 0xFF) + (s >> 40),
    "terms that cancel": lambda s: s - s // 1000 * 1000,
}
MAY_OVERFLOW = {
    "one step": congruential(1),
    "forty steps": congruential(40),
    "steps with a small modulus": congruential(5, 1000),
    "a triangular number": lambda s: s * (s + 1) // 2 % 1000,
    "divmod": lambda s: divmod(s * s, 2**34)[1],
}
NEED_PYTHON = {
    "two hundred steps": congruential(200),
    "a step in 128 bits": lambda s: (s * 6364136223846793005 + 1) % 2**64 >> 33,
    "xorshift": xorshift,
    "a high power": lambda s: s**9 % 1009,
}


def added(function):
    return lambda x, s: x + function(s)


@pytest.mark.parametrize("name", [*NEVER_OVERFLOW, *MAY_OVERFLOW, *NEED_PYTHON])
def test_jit_gives_pythons_number_and_does_not_compile_for_each(name):
    function = added((NEVER_OVERFLOW | MAY_OVERFLOW | NEED_PYTHON)[name])
    jitted = opc.jit(function)
    for s in (*SMALL, *LARGE):
        assert_same(jitted(X, s), function(X, s), str(s))
    assert len(jitted.programs) <= 2


@pytest.mark.parametrize("name", [*NEVER_OVERFLOW, *MAY_OVERFLOW])
def test_a_program_is_refused_only_where_a_step_is_beyond_64_bits(name, host_target):
    function = added((NEVER_OVERFLOW | MAY_OVERFLOW)[name])
    text = opc.compile(function, "f64[n]", "int", target=host_target).ir()
    program = opc.compile(text, target=host_target)
    for s in (*SMALL, *LARGE * (name in NEVER_OVERFLOW)):
        assert_same(program(X, s), function(X, s), str(s))
    for s in LARGE[1:] * (name in MAY_OVERFLOW):
        with pytest.raises(opc.LimitError, match="64 bits"):
            program(X, s)


def test_a_program_reaches_the_last_integer_and_no_further():
    following = opc.compile(lambda x, s: x + (s + 1), "i64[]", "int")
    assert following(np.array(0), 2**63 - 2) == 2**63 - 1
    opposite = opc.compile(lambda x, s, k: x + s // -k, "i64[]", "int", "int")
    assert opposite(np.array(0), 1 - 2**63, 1) == 2**63 - 1
    for program, numbers in ((following, [2**63 - 1]), (opposite, [-(2**63), 1])):
        with pytest.raises(opc.LimitError, match="64 bits"):
            program(np.array(0), *numbers)


def test_a_program_takes_clock_readings(host_target):
    start = 1_800_000_000_000_000_000

    def since(x, t):
        return x + t // 10**9 + (t - start) ** 2 + (t - start) * 10**7

    for example in ("int", start):
        program = opc.compile(since, "i64[]", example, target=host_target)
        assert program(np.array(0), start + 5) == since(0, start + 5)
        with pytest.raises(opc.LimitError, match="64 bits"):
            program(np.array(0), start + 2**33)


@like_plain
def test_the_least_and_the_greatest_integers_are_like_any_others(jit):
    f = jit(
        lambda x, k: (x * -k, x + abs(k), x * ~k, max(k, -k), np.tril(np.outer(x, x), k // 2 * 2))
    )
    for k in (1, 2**63 - 1, -(2**63) + 4):
        yield f(X, k)
    yield jit(lambda x, k: (x * -k, x + abs(k), min(k, 0)))(X, -(2**63))


@like_plain
def test_such_numbers_serve_as_sizes_tests_and_state(jit):
    state = Box(seed=1)

    @jit
    def f(x, s):
        state.seed = congruential(3)(state.seed + s)
        head = x[: s % 3 + 1] * (s * s * s)
        return head if s != -(2**62) else x, np.zeros(s % 2**33 % 2 + 2) + x[state.seed % 3]

    for s in (3, 2**40, 2**62, -(2**62)):
        yield f(X, s), state.seed
