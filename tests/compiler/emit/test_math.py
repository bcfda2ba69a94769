"""The inline vector math of `compiler/emit/clib/math`, through `opc.jit`."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import scipy.special
from mpmath import mp

import opc
from tools import measure_accuracy

pytestmark = pytest.mark.every_target(instruction_sets=True, clang=True)

MAX_ULP = 4
LENGTH = 1 << 12

EXACT = {
    1: "abs sign sqrt floor ceil trunc round isnan isinf isfinite signbit",
    2: "copysign nextafter maximum minimum floor_divide remainder fmod",
}
ELEMENTARY = {
    1: "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh erf erfc",
    2: "pow atan2 hypot",
}
TRUTH = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "pow": mp.power,
}


def names(table: dict[int, str]) -> list[str]:
    return " ".join(table.values()).split()


@cache
def arity(name: str) -> int:
    return 1 if name in f"{EXACT[1]} {ELEMENTARY[1]}".split() else 2


def apply(name: str, x, y):
    function = (
        scipy.special.erfc if name == "erfc" else getattr(opc, name, None) or getattr(np, name)
    )
    return function(*(x, y)[: arity(name)])


@dataclass(frozen=True)
class Library:
    """Every function, for one dtype, target and C compiler."""

    dtype: type
    target: str
    compiler: str

    @cache  # noqa: B019 - instances are few, and live as long as the tests
    def kernel(self, name: str) -> Callable:
        return opc.jit(lambda x, y: apply(name, x, y), target=self.target)

    def __call__(self, name: str, x, y=0) -> np.ndarray:
        """Pads to one length, so that each function compiles once."""
        x, y = np.broadcast_arrays(np.array(x, self.dtype), np.array(y, self.dtype))
        padded = (np.resize(z, (-(-z.size // LENGTH), LENGTH)) for z in (x, y))
        return np.concatenate(list(map(self.kernel(name), *padded)))[: x.size].reshape(x.shape)


@pytest.fixture
def toolchain(host_target) -> tuple[str, str]:
    return host_target, os.environ.get("CC", "cc")


@pytest.fixture(params=[np.float32, np.float64])
def library(request, toolchain) -> Library:
    return Library(request.param, *toolchain)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def special_values(dtype: type) -> np.ndarray:
    info = np.finfo(dtype)
    small = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.1, 0.5]
    near_one = [1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 2.5, 3, 4]
    large = [50, 200, 1000, 1 / info.eps + 1, 2 / info.eps, 1e30, info.max, np.inf, np.nan]
    values = np.array(small + near_one + large, dtype)
    return np.concatenate([values, -values])


def special_pairs(dtype: type) -> tuple[np.ndarray, np.ndarray]:
    values = special_values(dtype)
    return np.repeat(values, values.size), np.tile(values, values.size)


def sample(dtype: type, count: int, seed: int) -> np.ndarray:
    """`count` finite numbers from each of the regions where some function is delicate."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    overflow = np.log(float(info.max))
    regions = [
        2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, count),
        2 ** rng.uniform(-30, 45, count),
        rng.uniform(0, 1, count),
        rng.uniform(0, 7, count),
        1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 0, count),
        rng.uniform(0, 1.6 * overflow, count),
        rng.uniform(overflow - 1, overflow + 1, count),
        np.round(2 ** rng.uniform(0, 45, count)) * (np.pi / 2),
        rng.integers(1, 40, count) / 2,
    ]
    values = rng.permutation(np.concatenate(regions))
    return (values * rng.choice([-1, 1], values.size)).astype(dtype)


def arguments(name: str, dtype: type, count: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = sample(dtype, count, seed=1), sample(dtype, count, seed=2)
    if name == "pow":
        # Half of the results span the whole range: that magnifies the logarithm's error most.
        x[::2] = abs(x[::2])
        spread = np.random.default_rng(3).uniform(-1.1, 1, x[::2].size)
        y[::2] = np.nan_to_num(spread * np.log(np.finfo(dtype).max) / np.log(x[::2]), posinf=1)
    return x, y


def numpy_result(name: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if name in ("erf", "erfc"):
        return np.array([getattr(math, name)(value) for value in x], x.dtype)
    return getattr(np, name)(*(x, y)[: arity(name)])


def in_ulps(name: str, dtype: type, *columns: np.ndarray) -> np.ndarray:
    """What mpmath makes of the arguments, as `(whole + fraction) * 2**exponent` with 1 a ULP."""
    function, info = TRUTH.get(name) or getattr(mp, name), np.finfo(dtype)
    rows = []
    with mp.workprec(100):
        for row in zip(*(column.tolist() for column in columns[: arity(name)]), strict=True):
            truth = function(*map(mp.mpf, row))
            exponent = max(mp.frexp(truth)[1] - 1, info.minexp) - info.nmant
            whole = int(ulps := mp.ldexp(truth, -exponent))
            rows.append((whole, float(ulps - whole), exponent))
    return np.array(rows, np.float64).T


def ulp_errors(results: np.ndarray, truth: np.ndarray) -> np.ndarray:
    whole, fraction, exponent = truth
    return abs(np.ldexp(results.astype(np.float64), -exponent.astype(int)) - whole - fraction)


@cache
def true_values(name: str, dtype: type) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Arguments whose result is not 0, infinite or NaN, and that result."""
    x, y = arguments(name, dtype, 200)
    rounded = numpy_result(name, x, y)
    x, y = (column[np.isfinite(rounded) & (rounded != 0)] for column in (x, y))
    return x, y, in_ulps(name, dtype, x, y)


def assert_same_bits(actual: np.ndarray, expected: np.ndarray) -> None:
    """Any NaN matches any other."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("name", names(EXACT))
def test_exact_function_has_numpys_bits(library, name):
    x, y = np.concatenate([special_pairs(library.dtype), arguments(name, library.dtype, 3000)], 1)
    expected = numpy_result(name, x, y)
    if name in ("maximum", "minimum"):
        expected = np.where(x == y, y, expected)  # NumPy's choice depends on the processor.
    assert_same_bits(library(name, x, y), expected)


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
def test_division_is_exact_when_the_quotient_is_almost_whole(library, name):
    y = sample(library.dtype, 3000, seed=4)
    x = (y * np.round(2 ** np.random.default_rng(5).uniform(0, 60, y.size))).astype(y.dtype)
    assert_same_bits(library(name, x, y), numpy_result(name, x, y))


@pytest.mark.parametrize("name", names(ELEMENTARY))
def test_elementary_function_is_within_4_ulp(library, name):
    x, y, truth = true_values(name, library.dtype)
    errors = ulp_errors(library(name, x, y), truth)
    assert errors.max() <= MAX_ULP, (x[errors.argmax()], y[errors.argmax()])


@pytest.mark.parametrize("name", [name for name in names(ELEMENTARY) if name != "erf"])
def test_dense_float32_results_are_within_4_ulp_of_float64(toolchain, name):
    x, y = arguments(name, np.float32, 7000)
    truth = numpy_result(name, x.astype(np.float64), y.astype(np.float64))
    result, rounded = Library(np.float32, *toolchain)(name, x, y), truth.astype(np.float32)
    finite = np.isfinite(rounded)
    assert_same_bits(result[~finite], rounded[~finite])
    assert np.max((abs(result - truth) / np.spacing(abs(rounded)))[finite]) <= MAX_ULP


@pytest.mark.parametrize("name", names(ELEMENTARY))
def test_zeros_infinities_and_nans_follow_c99(library, name):
    x, y = special_pairs(library.dtype) if arity(name) == 2 else [special_values(library.dtype)] * 2
    result, expected = library(name, x, y), numpy_result(name, x, y)
    special = ~np.isfinite(expected) | (expected == 0)
    assert_same_bits(result[special], expected[special])
    np.testing.assert_array_max_ulp(result[~special], expected[~special], MAX_ULP)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_closest_to_a_multiple_of_half_pi_keep_their_accuracy(library, name):
    closest = {np.float32: 16367173 * 2.0**72, np.float64: 6381956970095103 * 2.0**797}
    multiples = [float(k * mp.pi / 2) for k in (1, 2, 3, 29, 58, 161, 322, 204551, 409102)]
    x = np.array([closest[library.dtype], *multiples], library.dtype)
    errors = ulp_errors(library(name, x), in_ulps(name, library.dtype, x))
    assert errors.max() <= MAX_ULP, x[errors.argmax()]


@pytest.mark.parametrize(
    ("name", "centre", "spread"),
    [
        ("sin", np.pi / 2, 1e-8),
        ("sin", np.pi / 2, 1e-3),
        ("cos", 0, 1e-3),
        ("tanh", 12, 8),
        ("erf", 5, 2),
    ],
)
def test_bounded_function_never_exceeds_one(library, name, centre, spread):
    assert library(name, np.linspace(centre - spread, centre + spread, 50_001)).max() == 1


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [0], [1]),
        ("cos", [0, np.pi], [1, -1]),
        ("sin", [np.pi / 2], [1]),
        ("cosh", [0], [1]),
        ("log", [1], [0]),
        ("acos", [1, 0, -1], [0, np.pi / 2, np.pi]),
        ("asin", [1], [np.pi / 2]),
        ("atan", [np.inf], [np.pi / 2]),
        ("tanh", [50, 1e30, -np.inf], [1, 1, -1]),
        ("erf", [10, -np.inf], [1, -1]),
        ("expm1", [-100, -np.inf], [-1, -1]),
        ("log10", 10.0 ** np.arange(-20, 21), np.arange(-20, 21)),
        ("cbrt", np.arange(-255, 256) ** 3, np.arange(-255, 256)),
    ],
)
def test_familiar_value_is_exact(library, name, x, expected):
    np.testing.assert_array_equal(library(name, x), np.array(expected, library.dtype))


def test_exp2_and_log2_are_exact_at_every_power_of_two(library):
    info = np.finfo(library.dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    np.testing.assert_array_equal(library("exp2", exponents), np.ldexp(1.0, exponents))
    np.testing.assert_array_equal(library("log2", np.ldexp(1.0, exponents)), exponents)


def test_integer_power_is_exact_when_it_is_representable(library):
    limit = 2 ** (np.finfo(library.dtype).nmant + 1)
    cases = [(x, y, x**y) for x in range(-1000, 1001) for y in range(54) if abs(x**y) <= limit]
    x, y, expected = np.array(cases).T
    np.testing.assert_array_equal(library("pow", x, y), expected)


def test_first_power_is_the_base_and_zeroth_power_is_one(library):
    x = np.concatenate([special_values(library.dtype), sample(library.dtype, 7000, seed=6)])
    assert_same_bits(library("pow", x, 1), x)
    assert_same_bits(library("pow", x, 0), np.ones_like(x))


def test_logaddexp_matches_numpy_in_a_wider_type(library):
    rounded_gap = np.array([[-4.7294608e-07, 1e-30], [-8.452749, -60.3]], library.dtype)
    parts = special_pairs(library.dtype), arguments("", library.dtype, 3000), rounded_gap
    x, y = np.concatenate(parts, 1)
    result = library("logaddexp", x, y)
    expected = np.logaddexp(x.astype(np.longdouble), y).astype(library.dtype)
    finite = np.isfinite(expected)
    assert_same_bits(result[~finite], expected[~finite])
    # A negative larger operand cancels against the logarithm, in NumPy too.
    scale = np.maximum(abs(expected), expected - np.maximum(x, y))
    assert np.max((abs(result - expected) / np.spacing(scale))[finite]) <= MAX_ULP


def test_logaddexp_neither_overflows_nor_leaves_a_residue(toolchain):
    result = Library(np.float32, *toolchain)("logaddexp", 0, [1000, -200])
    np.testing.assert_array_equal(result, [1000, 0])


@pytest.mark.parametrize("name", ["log", "sin", "tan", "asin", "pow", "fmod"])
def test_result_does_not_depend_on_the_neighbouring_lanes(library, name):
    x, y = arguments(name, library.dtype, 300)
    alone = library(name, np.repeat(x, 16), np.repeat(y, 16))[::16]
    assert_same_bits(library(name, x, y), alone)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf"])
def test_scalar_has_the_same_bits_as_a_vector_lane(library, name):
    x = sample(library.dtype, 20, seed=7)
    function = opc.jit(getattr(opc, name), target=library.target)
    assert_same_bits(np.array([function(np.array(value)) for value in x]), library(name, x))


@pytest.mark.cpu_only
def test_the_tool_that_measures_errors_covers_every_function_and_finds_a_planted_one(toolchain):
    assert set(measure_accuracy.FUNCTIONS) == {*names(ELEMENTARY), "logaddexp"}
    assert 0.4 < measure_accuracy.worst("exp", 100_003, toolchain[0])[0] <= MAX_ULP
    found = np.array([1 + 3 * 2**-23, np.inf, 2**-149, np.nan, np.nan, 0], np.float32)
    truth = np.array([1, 1e300, 0, np.nan, 1, -0.0])
    assert measure_accuracy.errors(found, truth, truth).tolist() == [3, 0, 1, 0, np.inf, np.inf]
