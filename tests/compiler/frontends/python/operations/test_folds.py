"""`reduce`, `accumulate`, `at` and `outer` of every ufunc, and the ufuncs that are formulas."""

import numpy as np
import pytest

import opc
from opc.compiler.frontends.python.operations.arithmetic import UFUNCS
from support import EXACT_DTYPES, assert_same, interesting, normal
from support.differences import assert_gradients
from support.exported import Library
from support.expressions import whole_numbers
from support.lines import assert_compiled, assert_evaluated

BINARY = sorted(u.__name__ for u in UFUNCS if (u.nin, u.nout) == (2, 1))


def test_every_binary_ufunc_of_numpys_is_covered():
    ufuncs = (u for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature)
    assert sorted({u.__name__ for u in ufuncs if (u.nin, u.nout) == (2, 1)}) == BINARY


@pytest.mark.parametrize(
    "dtype", ["f8", *(pytest.param(d, marks=pytest.mark.full) for d in ("?", "u1", "i4", "f4"))]
)
def test_each_method_gives_or_raises_what_numpy_does(dtype):
    """Along a contiguous axis, NumPy's own vector loop for `arctan2` skips elements."""
    forms = (
        "np.{0}.reduce(x), np.{0}.reduce(x, 0, keepdims=True, initial=1, where=x != 1)",
        "np.{0}.accumulate(x, -1), np.{0}.accumulate(x[:0])",
        "y = x.copy(); np.{0}.at(y, ([0, 2, 0], 1), x[0, 1:] + True); y, np.{0}.outer(x[0], x[1])",
    )
    x = abs(whole_numbers(3, 4, dtype=dtype))
    assert_evaluated([form.format(name) for name in BINARY for form in forms], rtol=1e-6, x=x)


def test_options_empty_axes_and_nan():
    x = normal(3, 300, dtype=np.float64)
    x[0, :2] = x[1] = x[:, 7] = np.nan
    assert_evaluated(
        """
        np.fmax.reduce(x), np.fmin.reduce(x, 1), np.fmax.reduce(x, None), np.fmin.accumulate(x, 1)
        np.fmax.reduce(x, 1, initial=np.nan, where=x < 0), np.fmin.reduce(x[:0], initial=2)
        np.fmax.reduce(x[:0])
        np.hypot.reduce(x[::2, 8:], None), np.hypot.reduce(x[:1, 2]), np.hypot.reduce(x[:0])
        np.logaddexp.reduce(x[2], where=x[2] > 0, initial=3), np.logaddexp.reduce(x[:0], (0, 1))
        np.logaddexp2.reduce(x, 1), np.logaddexp.reduce(x[2] - np.inf), np.logaddexp.reduce(x[2, 0])
        np.logaddexp.accumulate(x[2, 8:]), np.hypot.accumulate(-abs(x[::2, 8:]), 1)
        np.subtract.reduce(x, None)
        np.subtract.reduce(x[:0])
        np.subtract.reduce(x, where=x > 0)
        np.subtract.reduce(i, dtype="f4"), np.divide.accumulate(i), np.subtract.reduce(i, ())
        np.gcd.reduce(i * 6), np.gcd.reduce(-i[0, :1]), np.lcm.reduce(i, 1), np.lcm.accumulate(-i)
        np.bitwise_and.reduce(i[:0]), np.bitwise_or.reduce(i, None), np.bitwise_xor.accumulate(i)
        np.add.reduceat(i, [0, 2, 1], 1), np.maximum.reduceat(x.T, i[1]), np.add.reduceat(i > 1, [])
        np.subtract.reduceat(x[2], np.arange(0, 300, 7)), np.add.reduceat(i, i[0, :1], dtype="f4")
        y = np.zeros((2, 2)); np.add.reduceat(i[:2], [0, 2], 1, out=y); y
        y = i.astype("u1"); np.add.at(y, [0, 0], -7); y
        y = np.zeros(2); np.subtract.reduce(i, 1, out=y); y
        y = i.copy(); np.add.at(y, [0, 0], 0.75); np.negative.at(y, ([1, 1, 0], [2, 2, 0])); y
        y = np.zeros(3); np.add.at(y, i[0] - 1, 2); np.minimum.at(z := np.ones(2), i % 2, -i); y, z
        y = i > 2; np.add.at(y, (0, i[0] % 3), True); y
        y = i.copy(); np.maximum.at(y.T, i[0] - 2, i[:, 1] * 2); np.multiply.at(y, y > 3, 2); y
        y = i.copy(); np.maximum.at(y, i[1], 1); y
        y = i[:0].copy(); np.maximum.at(y, i[0, :0], 1); y
        y = i[:0].copy(); np.maximum.at(y, i[0], 1); y
        """,
        rtol=1e-12,
        x=x,
        i=np.array([[1, 2, 3], [4, 6, 9]]),
    )


@pytest.mark.parametrize("dtype", [*EXACT_DTYPES, np.dtype("f2")], ids=str)
def test_the_ufuncs_that_are_formulas(dtype):
    x = interesting(dtype)
    exact = ["np.gcd.outer(x, x)", "np.lcm.outer(x, x)", "np.heaviside.outer(x, x)"]
    exact += ["*np.modf(x), *np.frexp(x)", "np.ldexp(x[:, None], k)"]
    k = np.array([0, 1, -3, 127, 128, -140, -149, 270, -280, 1030, -1074, 2090, -2100, 1 << 40])
    assert_evaluated(exact, x=x, k=k)
    assert_evaluated(["np.logaddexp2.outer(x, x)"], rtol=2e-3, x=x)


@pytest.mark.every_target
def test_a_sample_compiles_at_any_size():
    assert_compiled(
        """
        np.subtract.reduce(x, 1), np.divide.accumulate(x), np.fmax.reduce(x, None) + 0
        np.bitwise_xor.reduce(i), np.bitwise_and.accumulate(~i), np.gcd.reduce(i * 6), np.gcd(i, 84)
        y = x.copy(); np.maximum.at(y, (i % 3, i % 2), i); y
        """,
        *({"x": normal(3, n), "i": np.arange(9 * n) ** 2 % 1000} for n in (37, 20)),
    )


@pytest.mark.full
@pytest.mark.every_target
@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u8"])
def test_long_bitwise_reductions_and_gcd_of_extremes(dtype):
    long = np.random.default_rng(0).integers(0, 127, 300_000).astype(dtype)
    assert_compiled(
        """
        np.bitwise_and.reduce(x | 33), np.bitwise_or.reduce(x & 77), np.bitwise_xor.reduce(x)
        np.bitwise_and.reduce(x.reshape(-1, 30) | 33), np.bitwise_xor.accumulate(x)
        np.gcd.outer(y, y), np.lcm.outer(y, y)
        """,
        {"x": long, "y": interesting(dtype)},
    )


@pytest.mark.full
def test_at_works_in_a_loop_and_checks_its_indices():
    def function(x, i):
        for k in range(len(i)):
            np.multiply.at(x, i[:k], 1.5)
            x[0] += np.subtract.accumulate(x[: k % 3]).sum()

    x, plain, i, jitted = normal(4), normal(4), np.arange(12) % 4, opc.jit(function)
    jitted(x, i), function(plain, i)
    assert_same(x, plain)
    with pytest.raises(IndexError):
        jitted(x, i + 1)


@pytest.mark.full
def test_a_saved_program_and_a_library_have_them(tmp_path):
    def function(x, i):
        np.maximum.at(y := x.copy(), i, 0.5)
        return y, np.subtract.accumulate(x), x.view(np.uint8), np.gcd(i, np.bitwise_or.reduce(i))

    x, i, specs = normal(20), np.array([6, 4, 4]), ("f32[n]", "i64[m]")
    opc.compile(function, *specs).save(tmp_path / "saved.opc")
    assert_same(opc.load(tmp_path / "saved.opc")(x, i), function(x, i))
    assert_same(Library.of(function, *specs, out=tmp_path)(x, i), function(x, i))


@pytest.mark.full
def test_gradients():
    def at(x, v):
        np.multiply.at(y := x + 0, [0, 2, 0], v)
        np.maximum.at(y, [1, 1, 3], v)
        return y

    assert_gradients(
        {
            "at": (at, (4,), (3,)),
            "reduce": (lambda x: (np.logaddexp.reduce(x), np.hypot.accumulate(x)), (300,)),
            "accumulate": (lambda x: np.hypot.accumulate(x, 1), (2, 4)),
            "formulas": (lambda x: (np.ldexp(x, 3), np.frexp(x)[0], np.logaddexp2(x, 1)), (4,)),
        }
    )
