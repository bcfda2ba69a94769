"""The functions of `scipy.special` that trace."""

import itertools
import math

import numpy as np
import pytest
from mpmath import mp
from scipy import special

import opc
from opc.compiler.api.compile import to_graph
from opc.compiler.frontends.python.library.special import UFUNCS
from opc.dialects.evaluate import evaluate
from support import interesting, normal, python
from support.differences import assert_gradients
from tools import measure_special

UNARY, BINARY = (
    [f for name in UFUNCS if name != "psi" and (f := getattr(special, name)).nin == n]
    for n in (1, 2)
)
EDGES = [np.nan, np.inf, 1000, 200.5, 24, 8, 2.75, 2, 1, 0.75, 0.5, 0.25, 1e-3, 1e-30, 0]
EDGES += [-x for x in EDGES[1:]]


def unary(x):
    return [f(x) for f in UNARY]


def binary(x, y):
    return [f(x, y) for f in BINARY]


def evaluated(function, *args):
    traced = to_graph(function, [f"{x.dtype}{list(x.shape)}" for x in args], {})
    return evaluate(traced.module, *args)


def assert_scipys(found, expected, functions=None):
    for k, (actual, wanted) in enumerate(zip(found, expected, strict=True)):
        name, wanted = functions[k].__name__ if functions else str(k), np.asarray(wanted)
        eps = np.finfo(wanted.dtype).eps
        # SciPy's own betaln loses digits, and so does each function near a root below 0.
        tolerance = {"betaln": (1e3 * eps, 1e4 * eps), "ndtr": (1e3 * eps, 1e-37)}.get(name)
        floor = 40 * eps if name in ("gammaln", "psi") else np.finfo(wanted.dtype).tiny
        relative, absolute = tolerance or (40 * eps, floor)
        np.testing.assert_allclose(actual, wanted, relative, absolute, err_msg=name, strict=True)
        if name != "betaln":
            signs = (np.signbit(x[wanted == 0]) for x in (np.asarray(actual), wanted))
            np.testing.assert_array_equal(*signs, name)


@pytest.mark.every_target(instruction_sets=True)
def test_kernels_have_scipys_values_and_special_values():
    assert_kernels(np.float64)


@pytest.mark.full
def test_so_do_those_for_float32():
    assert_kernels(np.float32)


def assert_kernels(dtype):
    x = np.concatenate([EDGES, np.linspace(-6.1, 6, 67), np.linspace(0, 1, 20)]).astype(dtype)
    found = opc.jit(lambda x: (unary(x[::-1]), binary(x[:, None], x[: len(EDGES)])))(x)
    assert_scipys(found[0], unary(x[::-1]), UNARY)
    assert_scipys(found[1], binary(x[:, None], x[: len(EDGES)]), BINARY)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float32"])
def test_dtypes_are_scipys(dtype):
    x = interesting(dtype)
    x = x[~(abs(x.astype(float)) > 200)]
    assert_scipys(evaluated(unary, x), unary(x), UNARY)
    assert_scipys(evaluated(binary, x[:, None], x), binary(x[:, None], x), BINARY)
    assert_scipys(evaluated(lambda x: binary(x, 2.0), x[:0]), binary(x[:0], 2.0), BINARY)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", measure_special.FUNCTIONS)
def test_errors_are_a_few_ulp(name, dtype):
    assert measure_special.worst(measure_special.FUNCTIONS[name], dtype, 100)[0] <= 5


@pytest.mark.full
def test_factorials_are_exact_and_betaln_keeps_its_digits():
    n, a = np.arange(23), np.array([12.5, 1e4, 1e9, 1e300])
    gamma, beta = opc.jit(lambda n, a: (special.gamma(n + 1), special.betaln(a, 0.75)))(n, a)
    assert gamma.tolist() == [math.factorial(k) for k in n]
    with mp.workprec(1200):
        np.testing.assert_allclose(beta, [float(mp.log(mp.beta(x, 0.75))) for x in a], 2e-15)


def of_rows(x, b):
    axes, flags = (None, 0, -1, (0, 1)), (False, True)
    return [
        *(f(x, axis) for f in (special.softmax, special.log_softmax) for axis in axes),
        *(special.logsumexp(x, k, keepdims=flag) for k, flag in itertools.product(axes, flags)),
        special.logsumexp(x, 1, b),
        *special.logsumexp(x, axis=1, b=b, return_sign=True),
        special.logsumexp(x[0, 0]),
        special.logsumexp(x[:, :0], 1),
    ]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_softmax_and_logsumexp_take_scipys_arguments(dtype):
    x, b = (3 * normal(6, 4)).astype(dtype), np.array([2, 0, -1, 1], dtype)
    edges = [
        [0, 0, -60, -60],
        [0, -60, -70, -80],
        [-np.inf] * 4,
        [np.inf, 1, 2, 3],
        [1, np.nan] * 2,
    ]
    for rows in [x] if dtype == "int32" else [x, np.array(edges, dtype)]:
        for actual, wanted in zip(evaluated(of_rows, rows, b), of_rows(rows, b), strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-5, 1e-37, strict=True)


@pytest.mark.every_target
def test_softmax_and_logsumexp_compile_at_symbolic_sizes():
    def each(x):
        return special.softmax(x, 1), special.log_softmax(x, 1), special.logsumexp(x, 1)

    program, x = opc.compile(each, "f64[n, m]"), normal(5, 67, dtype="f8")
    assert_scipys(program(x), each(x))


@pytest.mark.full
def test_a_scalar_is_numpys_and_a_loop_takes_them():
    def likelihood(counts, rate):
        total = 0.0
        for k in counts:
            total += special.xlogy(k, rate) - special.gammaln(k + 1)
        return total, special.logsumexp(counts)

    counts = np.arange(40.0)
    found, expected = opc.jit(likelihood)(counts, 3.5), likelihood(counts, 3.5)
    assert list(map(type, found)) == list(map(type, expected))
    assert_scipys(found, expected)


@pytest.mark.full
def test_pythons_own_gamma_functions_take_traced_scalars():
    def total(x):
        return sum(math.gamma(v) + math.lgamma(v) for v in x)

    jitted, x = opc.jit(total), np.linspace(-2.3, 9, 20)
    assert np.isclose(jitted(x), total(x), 1e-14)
    for bad, error in ((-2, ValueError), (200, OverflowError)):
        with pytest.raises(error):
            jitted(np.append(x[1:], bad))


@pytest.mark.parametrize("is_all", [False, pytest.param(True, marks=pytest.mark.full)])
def test_gradients(is_all):
    inside, wide = np.array([0.1, 0.3, 0.5, 0.9]), np.array([-2.4, -0.3, 0.7, 3.5])
    cases = {f.__name__: (f, inside) for f in (special.erfinv, special.ndtri, special.logit)}
    cases |= {f.__name__: (f, wide) for f in (special.gamma, special.digamma, special.log_expit)}
    cases["xlogy"] = special.xlogy, np.array([0.0, 1, -2, 3]), inside
    cases["betaln"] = special.betaln, np.array([0.5, 3, 20, 2]), np.array([2, 3, 1.5, 40])
    cases["logsumexp"] = lambda x, b: special.logsumexp(x, b=b), np.array([1.0, 1, 0, -3]), inside
    cases["softmax"] = lambda x: special.softmax(x) + special.log_softmax(x), wide
    some = {name: cases[name] for name in ("erfinv", "ndtri", "gamma", "logsumexp")}
    assert_gradients(cases if is_all else some, second=is_all)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: special.zeta(x, 2), opc.TraceError, "zeta does not trace"),
        (lambda x: special.gamma(x * 1j), opc.DTypeError, "gamma is not defined for complex"),
        (lambda x: special.softmax(x, 2), IndexError, "axis 2"),
    ],
)
def test_what_does_not_trace_is_refused_by_name(call, error, message):
    with pytest.raises(error, match=message):
        opc.jit(call)(np.ones(3))


def test_opc_does_not_import_scipy():
    python("import sys, opc; opc.erf([0.5, 1.0]); assert 'scipy' not in sys.modules")
