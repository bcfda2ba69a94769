"""Stencil loops whose bands of rows take several steps at a time."""

import numpy as np
import pytest

import opc
from support import assert_same, normal

pytestmark = pytest.mark.cpu_only


def heat(u, v, steps):
    for step in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] - 3 * v[1:-1, :-2])
        u[0] = u[1]
        u[-1] = step
    return u


def leapfrog(u, v, steps):
    for step in range(steps):
        u[0, :] = step
        u[2:] -= 0.25 * (v[2:] - v[:-2])
        v[:-1, :-1] -= 0.5 * (u[1:, :-1] - u[:-1, 1:])
    return v


def wave(before, now, steps):
    for _ in range(steps):
        after = np.zeros_like(now)
        after[1:-1] = now[1:-1] - before[1:-1] + 0.25 * (now[2:] + now[:-2])
        before, now = now, after
    return now


@pytest.mark.parametrize(
    "function", [leapfrog, *(pytest.param(f, marks=pytest.mark.full) for f in (heat, wave))]
)
def test_any_number_of_rows_and_steps_gives_numpys_bits(function):
    program = opc.compile(function, "f32[m,n]", "f32[m,n]", "int")
    assert "steps at a time" in program.explain()
    for rows, steps in ((3, 5), (16, 9), (97, -1), (97, 1), (256, 32), (600, 47), (1001, 100)):
        given = normal(rows, 21), normal(rows, 21)[::-1].copy()
        wanted = tuple(x.copy() for x in given)
        assert_same((program(*given, steps), given), (function(*wanted, steps), wanted))
