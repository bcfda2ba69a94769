"""Every elementwise function, on every dtype, beside NumPy. `test_math.py` measures accuracy."""

import itertools
import operator

import numpy as np
import pytest

import opc
from opc.compiler.frontends.python.operations.arithmetic import UFUNCS
from opc.dialects.elementwise import convert
from opc.dialects.operators import ROWS
from opc.runtime.types import dtypes
from support import assert_like_numpy, assert_same, interesting, normal, oracle, tiled

pytestmark = pytest.mark.every_target

ALL = [dtype.numpy for dtype in dtypes.REAL]
BF16 = dtypes.BF16.numpy
STANDARD = """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert
    bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh
    divide equal exp expm1 floor floor_divide greater greater_equal hypot imag isfinite isinf isnan
    less less_equal log log1p log2 log10 logaddexp logical_and logical_not logical_or logical_xor
    maximum minimum multiply negative nextafter not_equal positive pow real reciprocal remainder
    round sign signbit sin sinh sqrt square subtract tan tanh trunc"""
ROUNDED = """acos acosh asin asinh atan atan2 atanh cbrt cos cosh deg2rad degrees exp exp2 expm1
    float_power hypot log log10 log1p log2 logaddexp logaddexp2 pow rad2deg radians sin sinh tan
    tanh"""
INEXACT = {getattr(np, name) for name in ROUNDED.split()}


def pairs(a, b):
    return [x.ravel() for x in np.meshgrid(interesting(a), interesting(b))]


def in_numpy(ufunc, *args):
    """None if NumPy refuses. 16-bit floats go by way of float32, as they do in opc."""
    with np.errstate(all="ignore"):
        if ufunc is np.power and args[1].dtype.kind == "i":
            return ROWS["pow"].reference(*args)
        if ufunc is np.float_power:
            return ufunc(*(x.astype(np.float64) for x in args))
        if args[0].dtype not in (np.float16, BF16) or ufunc is np.nextafter:
            try:
                return ufunc(*args)
            except TypeError:
                return None
        wide = in_numpy(ufunc, *(x.astype(np.float32) for x in args))
        parts = [] if wide is None else wide if ufunc.nout > 1 else [wide]
        narrow = [x.astype(args[0].dtype) if x.dtype.kind == "f" else x for x in parts] or None
        return narrow and (tuple(narrow) if ufunc.nout > 1 else narrow[0])


@pytest.mark.every_target(instruction_sets=True)
@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_ufunc_matches_numpy(dtype):
    arrays = pairs(dtype, dtype)
    expected = {u: r for u in UFUNCS if (r := in_numpy(u, *arrays[: u.nin])) is not None}
    results = opc.jit(lambda *xs: [u(*xs[: u.nin]) for u in expected])(*arrays)
    for (ufunc, wanted), actual in zip(expected.items(), results, strict=True):
        if ufunc in INEXACT and wanted.dtype.kind not in "biu":
            assert actual.dtype == wanted.dtype, ufunc
            step = float(np.spacing(wanted.dtype.type(1)))
            tiny = float(np.nextafter(*np.array([0, 1], wanted.dtype)))
            loose = step if wanted.dtype.itemsize == 2 else 8 * step  # Each may be 4 ULP out.
            floor = loose if ufunc in (np.logaddexp, np.logaddexp2) else 4 * tiny
            np.testing.assert_allclose(
                actual.astype("f8"), wanted.astype("f8"), loose, floor, err_msg=str(ufunc)
            )
        elif ufunc in (
            np.maximum,
            np.minimum,
            np.fmax,
            np.fmin,
        ):  # NumPy's 0.0 against -0.0 varies.
            assert_same(actual + actual.dtype.type(0), wanted + wanted.dtype.type(0), str(ufunc))
        elif ufunc is np.reciprocal and dtype.kind in "biu":  # NumPy's 1 / 0 is undefined.
            assert_same(actual, np.where(arrays[0] == 0, 0, wanted), str(ufunc))
        else:
            assert_same(actual, wanted, str(ufunc))
    for ufunc in UFUNCS.keys() - expected.keys():
        with pytest.raises(opc.DTypeError, match=f"not defined for {dtype}"):
            opc.jit(ufunc)(*arrays[: ufunc.nin])


def test_the_standards_functions_are_all_there_and_trace():
    def function(x, n):
        on = {name: n if name.startswith("bitwise") else x for name in STANDARD.split()}
        return [
            [
                getattr(xp, name)(*[y] * getattr(getattr(np, name), "nin", 1))
                for name, y in on.items()
            ]
            for xp in (opc, np)
        ]

    ours, numpys = opc.jit(function)(tiled([0.25, 1.5, -2]), tiled([1, 2, 5], "i4"))
    assert_same(ours, numpys)


@pytest.mark.parametrize("left", ALL, ids=str)
def test_mixed_dtypes_promote_and_compare_as_in_numpy(left):
    rights = [right for right in ALL if BF16 not in (left, right)]
    arrays = [pairs(left, right) for right in rights]
    assert_like_numpy(lambda arrays: [(a + b, a < b, a == b, a >= b) for a, b in arrays], arrays)


@pytest.mark.parametrize(
    ("other", "result"),
    [
        ("?", BF16),
        ("i1", BF16),
        ("u1", BF16),
        ("i2", "f4"),
        ("f2", "f4"),
        ("f4", "f4"),
        ("i4", "f8"),
    ],
)
def test_bfloat16_promotes_like_float16(other, result):
    x, y = tiled([1.5], BF16), tiled([1], other)
    assert_same(opc.add(x, y), tiled([2.5], result))
    assert opc.result_type(x, y) == opc.result_type(opc.bfloat16, other) == result


@pytest.mark.every_target(instruction_sets=True)
@pytest.mark.parametrize("source", ALL, ids=str)
def test_every_cast(source):
    rng = np.random.default_rng(0)
    random = rng.integers(0, 2 if source.kind == "b" else 256, 4096 * source.itemsize, np.uint8)
    with np.errstate(all="ignore"):
        near_ties = (np.arange(2040, 2200) / 2 + np.array([[1e-9], [0], [-1e-9]])).astype(source)
        large = np.array(
            [s * ((257 << k) + d) for k in range(55) for d in (-1, 1) for s in (1, -1)]
        )
        x = [interesting(source), random.view(source), near_ties.ravel(), large.astype(source)]
        x = np.concatenate(x)
        expected = [convert(x.astype("f4") if source == BF16 else x, to) for to in dtypes.REAL]
    assert_same(opc.jit(lambda x: [x.astype(to) for to in ALL])(x), expected)


def test_a_float_out_of_range_saturates_and_nan_gives_zero():
    x = tiled([np.nan, np.inf, -np.inf, 1e30, -1.9, 300.7])
    assert_same(opc.astype(x, opc.uint8), tiled([0, 255, 0, 255, 0, 255], "u1"))
    assert_same(opc.astype(x, opc.int32), tiled([0, 2**31 - 1, -(2**31), 2**31 - 1, -1, 300], "i4"))


@pytest.mark.parametrize("dtype", ALL[:9] + ALL[-2:], ids=str)
@pytest.mark.parametrize("scalar", [3, 0.1, True])
def test_a_scalar_is_weak_whether_constant_or_run_time(dtype, scalar):
    operators = (operator.add, operator.mul, operator.truediv, operator.floordiv, operator.le)

    def function(x, k):
        return [(f(x, c), f(c, x)) for f, c in itertools.product(operators, (k, scalar))]

    assert_like_numpy(function, np.resize(interesting(dtype), 67), scalar)


def test_integers_are_compared_by_value_beyond_their_dtype():
    compare = opc.jit(lambda x, k: (x < k, k < x, x == k, x != 300, x > -1))
    for x, k in itertools.product(
        [tiled([0, 200], "u1"), tiled([0, 2**63], "u8")], (7, 300, -1, 2**70)
    ):
        assert_same(compare(x, k), (x < k, k < x, x == k, x != 300, x > -1))
        compare.clear()


def test_an_integer_that_does_not_fit_is_refused_even_after_one_that_did():
    add = opc.jit(lambda x, k: x + k)
    assert_same(add(tiled([250], "u1"), 10), tiled([4], "u1"))
    with pytest.raises(opc.DTypeError, match="300 is out of range for uint8") as error:
        add(tiled([1], "u1"), 300)
    assert isinstance(error.value, OverflowError)


def test_a_numpy_scalar_is_not_weak():
    assert_like_numpy(lambda x, k: (x * k, x * np.float64(2)), tiled([0.1]), np.float64(3))


def test_a_product_and_a_sum_round_twice():
    a, b = normal(1000), normal(1000, seed=1)
    assert_like_numpy(
        lambda a, b, c: (a * b + c, a / b, np.sqrt(abs(a)), a / 3, a / 4), a, b, -a * b
    )


def test_constant_powers_have_numpys_special_cases():
    x = np.resize(interesting("f4"), 67)
    assert_like_numpy(lambda x: (x**0, x**1, x**2, x**0.5, x**-1), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("exponent", [0.5, 3.0])
def test_a_lone_exponent_that_is_known_only_at_run_time_has_them_too(dtype, exponent):
    def powers(x, k, y):
        return x ** (k / 2), x ** y[0], x ** y[:1], x ** y.max(), x**y

    x = np.array([-np.inf, -1, -0.0, 0, 1, np.inf, np.nan], dtype)
    assert_like_numpy(powers, x, 2 * exponent, np.full(7, exponent, dtype))


def test_a_power_with_a_lone_exponent_of_a_half_has_both_gradients():
    x, y = np.float64([1, 4]), np.array(0.5)
    by_x, by_y = opc.grad(lambda x, y: (x**y).sum(), (0, 1))(x, y)
    np.testing.assert_allclose([*by_x, by_y], [0.5, 0.25, 2 * np.log(4)], 1e-14)


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BF16], ids=str)
def test_16_bit_floats_round_only_at_results_and_casts(dtype):
    x = normal(300).astype(dtype)
    wide = x.astype(np.float32)
    jitted = opc.jit(lambda x, k: (x * x + x, (x * x).astype(dtype) + x, x * 0.999 * k, x == 0.999))
    expected = (
        (wide * wide + wide).astype(dtype),
        ((wide * wide).astype(dtype).astype(np.float32) + wide).astype(dtype),
        (wide * 0.999 * 1000.1).astype(dtype),
        x == dtype.type(0.999),
    )
    assert_same(jitted(x, 1000.1), expected)
    assert_same(oracle(jitted.programs[0], x, 1000.1), expected)


def test_any_nonzero_byte_is_true():
    mask = tiled([0, 1, 2, 255], "u1").view(bool)
    assert_same(opc.jit(lambda m: m + 0)(mask), tiled([0, 1, 1, 1], "i8"))


def test_where_clip_and_round_follow_numpy():
    def function(x, n):
        return (
            np.where(x > 0, n, 0.5),
            np.where(n, x, 2),
            np.where(x > 0, x > 1, True),
            np.clip(x, -1, 1),
            x.clip(max=n),
            np.clip(n, -1000, 1000),
            np.round(x, 2),
            n.round(),
            np.nan_to_num(x / n),
        )

    assert_like_numpy(function, normal(67) * 2, tiled([0, 3, 100], "i1"))


def test_functions_work_on_plain_arrays_lists_and_numbers():
    assert_same(opc.add([1, 2], 3), np.array([4, 5]))
    assert_same(opc.sqrt(4.0), np.array(2.0))
    assert_same(opc.clip(np.arange(5), min=1, max=3), np.array([1, 1, 2, 3, 3]))
    assert_same(opc.where(np.array([True, False]), 1.0, np.float32(2)), np.array([1, 2], "f4"))
    np.testing.assert_allclose(opc.erf(np.array([0, 1, 9])), [0, 0.8427007929497149, 1], 1e-15)
