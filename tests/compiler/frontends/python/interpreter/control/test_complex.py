"""Python's own complex numbers: as arguments, from outside, and in loops and branches."""

import cmath

import numpy as np
import pytest

import opc
from support import assert_same
from support.arrays import Fenced
from support.control import CASES, assert_like_plain, cases

TABLE = []
case = cases(TABLE)


@case(np.linspace(-2, 0.5, 40), loops=2)
def escape_times(xs):
    counts = np.zeros(len(xs), np.int64)
    for i, x in enumerate(xs):
        z, c = 0j, complex(x, 0.25)
        while z.real * z.real + z.imag * z.imag < 4 and counts[i] < 50:
            z = z**2 + c
            counts[i] += 1
    return counts


@case((np.arange(20.0), 1j), (np.arange(20.0), 2j), loops=1)
def a_float_becomes_a_complex_and_then_a_numpy_scalar(x, turn):
    total, factor = 0.0, 1
    for i in range(len(x)):
        factor = -(factor * turn).conjugate()
        total += x[i] * factor if factor != 1 else 2j
    return total, factor, abs(factor)


@case((20, 2j), (30, 1j), (20, 0j), full=True)
def python_raises_where_it_divides_by_zero(n, z):
    for i in range(n):
        z = 4 / z if i < 20 else 1 / (z - z)
    return z


@case((20, 4.0), (20, 0.0), (20, 800.0), full=True)
def cmath_takes_traced_numbers_and_raises_its_errors(n, x):
    signs = 0
    for i in range(n):
        z = cmath.sqrt(complex(-x * (i + 1), -0.0)) + cmath.rect(i, 0.0)
        signs += (cmath.phase(z) < 0) + cmath.isfinite(cmath.log(z) + cmath.exp(x + i * 1j))
    return signs


@case((20, 1j), full=True)
def there_is_no_order(n, z):
    for i in range(n):
        if z * i < 1:
            return i
    return None


@pytest.mark.parametrize(CASES, TABLE)
def test_a_function_does_what_it_does_without_jit(function, calls, loops):
    assert_like_plain(function, calls, loops)


@pytest.mark.every_target
def test_a_new_value_compiles_nothing():
    state = {"k": 1j}

    def function(x, k, dt):
        return x + state["k"] - (-0.5j * dt * k).conjugate() + complex(dt, k.imag) - abs(k * 0)

    jitted, x = opc.jit(function), np.arange(5, dtype=np.float32)
    for k in (2 + 1j, 0.5j, -4 + 0j):
        state["k"] = k * 2
        assert_same(jitted(x, k, k.imag), function(x, k, k.imag))
    assert len(jitted.programs) == 1


def test_python_can_have_the_value():
    def function(x, k):
        return x + {1j: 1, 2j: 2, 1 + 2j: 3}[k], cmath.exp(k), k * 2, str(k)

    jitted, x = opc.jit(function), np.zeros(2)
    for k in (1j, 2j, 1 + 2j, 1j):
        found, wanted = jitted(x, k), function(x, k)
        assert (found[0] == wanted[0]).all() and found[1:] == wanted[1:]


@pytest.mark.every_target
def test_a_saved_program_takes_and_gives_them(tmp_path):
    program = opc.compile(lambda z, k: (z + k, k * 2, 1j), "c64[n]", "complex")
    assert "%k: complex) version 5" in program.ir()
    program.save(tmp_path / "f.opc")
    z, loaded = np.complex64([1, 2j]), opc.load(tmp_path / "f.opc")
    for k in (1 - 1j, 0.5, 3):
        found = loaded(z, k)
        assert_same(found[0], z + k)
        assert found[1:] == (k * 2, 1j)


def test_a_program_refuses_another_value_than_python_needed():
    program = opc.compile(lambda z, k: z + {1j: 1}[k], "c64[2]", 1j)
    with pytest.raises(opc.ShapeError, match=r"k\.imag is 1\.0"):
        program(np.zeros(2, np.complex64), 2j)


def test_an_element_that_a_loop_keeps_is_loaded_from_inside_its_array():
    def function(totals, z):
        for i in range(z.shape[0]):
            for j in range(z.shape[1]):
                totals[i] = totals[i] * z[i, j] + 1

    found, wanted = (Fenced(np.arange(32) * 1j, at_end=True).array for _ in range(2))
    opc.compile(function, "c128[n]", "c128[n,m]")(found, z := np.full((32, 5), 1 + 1j))
    function(wanted, z)
    assert_same(found, wanted)
