"""Complex arrays against NumPy. Breadth is checked on the split graph, and a sample compiled."""

import random
import warnings

import numpy as np
import pytest

import opc
from opc.compiler import modules
from opc.compiler.api.compile import to_graph
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from opc.passes.graph.decompose import Decompose
from opc.passes.graph.split_complex import SplitComplex
from opc.passes.graph.widen import Widen
from support import assert_like_numpy, assert_same, interesting, normal
from support.arrays import Fenced, relaid

COMPLEX = [np.complex64, np.complex128]
every_complex = pytest.mark.parametrize("dtype", COMPLEX)

_NAMES = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arccosh arctanh sign reciprocal abs angle"""
ELEMENTARY = _NAMES.split()


def plain(function, *args):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        return function(*args)


def split(function, *args):
    """The results of the real arithmetic that the function becomes, by the NumPy evaluator."""
    traced = to_graph(function, args, {})
    modules.add_resources(traced.module, traced.constants)
    for step in (Decompose(), Widen(), SplitComplex()):
        step.apply(text.context(), traced.module)
    text.verify(traced.module)
    return evaluate(traced.module, *args)


def assert_near(found, wanted, epsilons=16, message=""):
    """Each finite part is near, in proportion to the length. The others are the same."""
    if isinstance(wanted, list | tuple):
        for k, pair in enumerate(zip(found, wanted, strict=True)):
            assert_near(*pair, epsilons, f"{message} result {k}")
        return
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), message
    if wanted.dtype.kind not in "fc":
        assert_same(found, wanted, message)
        return
    info, parts = np.finfo(wanted.dtype), np.stack([wanted.real, wanted.imag])
    size = np.where(np.isfinite(parts), abs(parts), 0).max(0)
    found, limit = np.stack([found.real, found.imag]), epsilons * info.eps * size + info.tiny
    with np.errstate(all="ignore"):
        is_right = (
            (abs(found - parts) <= limit) | (found == parts) | np.isnan([found, parts]).all(0)
        )
    wrong = ~is_right.all(0)
    assert not wrong.any(), f"{message} at {np.argwhere(wrong)[:4]}: {found.T[wrong.T][:4]}"


def edges(dtype):
    """Around the branch points and on each side of the cuts, and where parts overflow early."""
    info = np.finfo(dtype)
    near = 1 + float(info.eps), np.log(info.max) + 0.2
    sizes = [0, 2**-30, 0.3, 0.75, 1, *near, 2, 15, 30, 1e20, info.max, info.tiny / 8, np.inf]
    parts = np.array([*sizes, *(-np.float64(x) for x in sizes), np.nan], info.dtype)
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = parts[:, None], parts
    return z.ravel()


def assert_like_c99(name, z, found):
    wanted = plain(getattr(np, name), z)
    if name == "exp2":  # The angle is rounded, and how depends on NumPy's build.
        z, found, wanted = (x[~(abs(z.imag) > 2) & ~(abs(z.real) > 2)] for x in (z, found, wanted))
    if name in ("sign", "reciprocal", "expm1"):  # NumPy's own formulas overflow or cancel.
        is_usual = ~np.isfinite(z) | (z == 0) | ((abs(z) > 1e-30) & (abs(z) < 1e30))
        z, found, wanted = z[is_usual], found[is_usual], wanted[is_usual]
    if name == "log1p":  # The error of NumPy's formula does not shrink with the result.
        z, found, wanted = (x[~(abs(wanted) < 0.25) | (z == 0)] for x in (z, found, wanted))
    if wanted.dtype.kind == "c":  # Beside a NaN, C99 leaves the sign open.
        found, wanted = (
            np.where(np.isnan(wanted), plain(_unsigned, x), x) for x in (found, wanted)
        )
    assert_near(found, wanted, message=name)
    is_sure = np.isfinite(z) & np.isfinite(wanted) & ((z.real == 0) | (z.imag == 0))
    for part in (np.real, np.imag) if name != "reciprocal" else ():
        signs = (np.signbit(part(x)[is_sure]) for x in (found, wanted))
        np.testing.assert_array_equal(*signs, f"the signs of {name}")


def _unsigned(z):
    z = z.copy()
    z.real, z.imag = abs(z.real), abs(z.imag)
    return z


@every_complex
def test_elementary_functions_have_the_cuts_and_special_values_of_c99(dtype):
    z = np.concatenate([edges(dtype), normal(200, dtype=dtype) * 2])
    found = split(lambda z: [getattr(np, name)(z) for name in ELEMENTARY], z)
    for name, each in zip(ELEMENTARY, found, strict=True):
        assert_like_c99(name, z, each)


@pytest.mark.full
@every_complex
def test_kernels_have_them_too(dtype):
    z = np.concatenate([edges(dtype), normal(2000, dtype=dtype) * 2])
    found = opc.jit(lambda z: [getattr(np, name)(z) for name in ELEMENTARY])(z)
    for name, each in zip(ELEMENTARY, found, strict=True):
        assert_like_c99(name, z, each)


def exact(z, w):
    tests = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
    choices = np.maximum, np.minimum, np.fmax, np.fmin, np.add, np.subtract, np.logical_and
    own = np.isnan, np.isinf, np.isfinite, np.iscomplex, np.isreal, np.conj, np.rint, np.nan_to_num
    casts = bool, np.float32, np.float64, np.complex64, np.complex128
    return [
        *(f(z, w) for f in (*tests, *choices)),
        *(f(z) for f in (*own, np.real, np.imag, np.negative, np.logical_not)),
        *(z.astype(to) for to in casts),
        *(z.round(1), np.where(z.real > 0, w, 2j), z.real.astype(z.dtype), z + 1, z.real - 1j),
    ]


@every_complex
def test_comparisons_choices_and_casts_have_numpys_bits(dtype):
    z = interesting(dtype)
    assert_same(split(exact, z[:, None], z), plain(exact, z[:, None], z))


@every_complex
def test_products_quotients_and_powers_match_to_rounding(dtype):
    def function(z, w):
        return [
            z * w,
            z / w,
            z[finite] ** w[finite],
            2 ** w[finite],
            z**2,
            z**3,
            z**-4,
            z**0,
            z**0.5,
            z[finite] ** 1j,
            np.power(z, 7),
        ]

    parts = 0, 1, -2, 3, 0.5, np.inf, np.nan
    z = np.array([complex(x, y) for x in parts for y in parts], dtype)
    finite = np.flatnonzero(np.isfinite(z))  # C99 leaves the other powers open.
    assert_near(split(function, z[:, None], z), plain(function, z[:, None], z), 64)
    assert split(lambda z, n: z**n, dtype(1 + 2j), dtype(6)) == [117 + 44j]


@pytest.mark.parametrize("other", ["?", "i1", "u2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_promotion_is_numpys_and_a_python_complex_is_weak(other):
    def function(x, z, k):
        return [x + 1j, x - k, x + z, z + k, np.angle(x), np.stack([x, z]), np.isreal(x), z == x]

    args = np.arange(3).astype(other), np.complex64([1, 2j, 3]), 0.5 + 2j
    assert_near(split(function, *args), function(*args))


@every_complex
def test_a_reciprocal_overflows_and_vanishes_as_numpys_does(dtype):
    def function(z):
        return np.reciprocal(z), z**-1

    assert_near(split(function, z := edges(dtype)), plain(function, z), 2)


def test_a_python_complex_takes_a_float64_scalar_for_a_float():
    def function(z, x):
        return z * (1j * x[0]), z * (x[0] * 1j), z * (1j * x[0, ...])

    args = normal(3, dtype=np.complex64), normal(2, dtype=float)
    assert_near(split(function, *args), function(*args))


def test_a_vector_that_every_row_meets_is_taken_apart_once():
    program = opc.compile(lambda z, w: z @ w, "c64[500,500]", "c64[500]")
    assert program.ir("kernel").count("kernel.load %w") == 2 and len(program.kernels) == 2


def extremes(z):
    return [
        *(f(z, axis) for f in (np.max, np.min, np.argmax, np.argmin) for axis in (1, None)),
        np.maximum.accumulate(z, 1),
        np.minimum.accumulate(z),
        np.max(z[:0], 0, initial=1j),
        np.fmax.reduce(z, 0),
        np.fmin.accumulate(z, 1),
        z.any(1),
        np.count_nonzero(z, 0),
    ]


@every_complex
def test_the_order_goes_by_the_real_part_and_the_first_nan_wins(dtype):
    z = np.random.default_rng(0).choice(interesting(dtype), (60, 5))
    z[0] = complex(1, -np.inf)
    z[0, 0] = 0
    assert_same(split(extremes, z), plain(extremes, z))


def totals(z, w):
    return [
        *(z.sum(), z.mean(0), z.var(1), z.std(), z.prod(1), z[:2, :3].prod(), z[:0].prod(0)),
        *(z.cumsum(1), z.cumprod(0), np.linalg.norm(z), np.linalg.norm(z, 1, axis=0)),
        *(z @ w.T, z @ w[0], z.real @ w.T, np.vdot(z, w), np.vecdot(z, w), np.outer(z[0], w[1])),
        *(np.einsum("ij,kj->ki", z, w), np.trace(z), np.isclose(z, w), np.diff(z), z[:, :0].sum(1)),
        np.linspace(z[0, 0], 1j, 4),
    ]


@every_complex
def test_reductions_and_matmuls(dtype):
    z, w = normal(9, 17, dtype=dtype) + 1, normal(9, 17, dtype=dtype, seed=1) + 1j
    assert_near(split(totals, z, w), totals(z, w), 256)


def sample(z, w, k):
    return [z * w + k, np.exp(1j * z.real) / w, abs(z), z.sum(0), z @ w.T, z.max(1), z.cumprod(1)]


@pytest.mark.every_target
@pytest.mark.parametrize(
    "dtype", [np.complex64, pytest.param(np.complex128, marks=pytest.mark.full)]
)
def test_kernels_compute_with_complex_arrays(dtype):
    args = normal(11, 37, dtype=dtype) + 1, normal(11, 37, dtype=dtype, seed=1) + 1j, 2 - 1j
    assert_near(opc.jit(sample)(*args), sample(*args), 256)


@pytest.mark.every_target(instruction_sets=True)
def test_parts_are_interleaved_at_every_length_and_nothing_beyond_is_touched():
    program = opc.compile(lambda z, w: (z.conj(), w - w.imag), "c64[n]", "c128[n]")
    for n in range(36):
        z, w = (Fenced(normal(n, dtype=x), at_end=True).array for x in COMPLEX)
        outs = [Fenced(np.zeros(n, x), at_end=n % 2) for x in COMPLEX]
        found = program(z, w, out=tuple(x.array for x in outs))
        assert_same(found, (z.conj(), w - w.imag))
        assert all(x.is_alone() for x in outs)


@pytest.mark.full
@pytest.mark.every_target
@pytest.mark.parametrize("layout", ["fortran", "strided", "unaligned", "broadcast"])
def test_any_layout_is_read(layout):
    z = relaid(random.Random(1), normal(19, 35, dtype=np.complex64), layout)
    assert_like_numpy(lambda z: (z.T + 1j, z[::-1, [3, 0]], np.roll(z, 2, 1).conj(), z.imag), z)


@pytest.mark.every_target
@pytest.mark.every_target(instruction_sets=True)
def test_the_greatest_of_each_strided_column():
    z = normal(3, 2, dtype=np.complex128)
    assert_same(opc.compile(lambda z: z.max(0), "c128[3,2]:strided")(z), z.max(0))


def test_a_matmul_takes_a_complex_constant_and_a_gathered_operand():
    z, w = (normal(*shape, dtype=np.complex64).round() for shape in ((12, 17), (17, 40)))
    weights = opc.constant(w)
    assert_like_numpy(lambda z, at: z[:, at] @ weights + 0, z, np.arange(17)[::-1] // 2)


def write_parts(z, w):
    part = z.real
    part[1] = 3
    z.imag *= 2
    z.imag.view(np.int64)[0] ^= 1
    w.imag = part
    z.T.imag[::2][z.real.T[::2] > 0] = 7
    np.add.at(w.real, ([0, 0], [1, 1]), 2)
    np.add.at(w, ([1, 1], [2, 2]), 1j)
    np.negative(w.real, out=z.imag[::-1])
    for i in range(1, z.shape[1]):
        z.real[0, i] += z.imag[0, i - 1]
        w[:, i] -= w[:, i - 1].conj()
    return part


@pytest.mark.every_target
def test_real_and_imag_are_views_that_can_be_written():
    given, wanted = ([normal(3, 21, dtype=complex, seed=k) for k in (0, 1)] for _ in range(2))
    part = opc.jit(write_parts)(*given)
    assert_same([part, *given], [write_parts(*wanted), *wanted])
    assert np.shares_memory(part, given[0])


def test_the_parts_of_a_new_or_a_captured_array_can_be_set():
    captured = np.zeros(5, complex)

    def function(x):
        made = np.empty(len(x), np.complex64)
        made.real, made.imag = x, -x
        captured.imag = x
        return made, captured + made

    x = np.arange(1.0, 6)
    assert_same(opc.jit(function)(x), [np.complex64(x - 1j * x), x + 0j])
    assert_same(captured, x * 1j)


def test_a_write_to_one_part_in_a_loop_copies_no_array():
    def function(z):
        for i in range(1, len(z)):
            z.imag[i] = z.real[i - 1] + z.imag[i - 1]

    jitted = opc.jit(function)
    jitted(z := np.ones(1000, complex))
    assert z[-1] == 1 + 999j and "workspace bytes 0" in jitted.programs[0].ir("kernel")


def test_a_result_with_no_axes_is_a_numpy_scalar():
    found = opc.jit(lambda z: (z.sum(), z[0].real))(np.ones(3, np.complex64))
    assert list(map(type, found)) == [np.complex64, np.float32]


@pytest.mark.parametrize(
    "function",
    [
        *(np.floor, np.cbrt, np.signbit, lambda z: z % 2, lambda z: z & z, opc.nn.softmax),
        *(opc.nn.relu, opc.erf, lambda z: np.add(z, 1, out=z.real), lambda z: z.real.fill(1j)),
        lambda z: setattr(z.real, "imag", 1),
        *(np.isposinf, np.isneginf, lambda z: np.bincount([0, 1, 1], z)),
    ],
)
def test_what_numpy_has_only_for_reals_is_a_type_error(function):
    with pytest.raises(opc.DTypeError) as caught:
        opc.jit(lambda z: function(z))(np.ones(3, complex))
    assert isinstance(caught.value, TypeError)


HOLOMORPHIC = [getattr(np, name) for name in ELEMENTARY] + [
    *(np.conj, np.real, np.imag, np.square, np.var, np.cumprod, np.cumsum, np.linalg.norm, np.max),
    lambda z: z.prod(0),
    lambda z: opc.checkpoint(np.sin)(z * z) + opc.stop_gradient(z * 0),
    lambda z: z ** z[::-1] / z.T,
    lambda z: z @ z.conj().T * 1j,
    lambda z: z.real * z[[1, 1, 0]] + np.maximum(z, z.T),
]


def test_a_gradient_holds_those_of_the_two_parts():
    z, seed = normal(3, 3, dtype=complex), 0.7 - 0.4j
    losses = [lambda z, f=f: (f(z) * seed).real.sum() for f in HOLOMORPHIC]
    found = split(lambda z: [opc.grad(loss)(z) for loss in losses], z)
    for k, (loss, gradient) in enumerate(zip(losses, found, strict=True)):
        for step in 1e-6 * normal(2, 3, 3, dtype=complex):
            change = (loss(z + step) - loss(z - step)) / 2
            assert np.vdot(gradient, step).real == pytest.approx(change, rel=1e-5), k


@pytest.mark.every_target
def test_gradients_pass_through_a_loop_and_back_to_a_real_argument():
    def loss(x, c):
        z = x * 1j
        for _ in range(x.shape[0]):
            z = z * z * 0.25 + c
        return (abs(z) ** 2).sum()

    x, c, step = normal(20, dtype=float) / 2, 0.3 + 0.2j, 1e-6
    by_x, by_c = opc.grad(loss, (0, 1))(x, c)
    slopes = [(loss(x, c + h) - loss(x, c - h)) / (2 * step) for h in (step, step * 1j)]
    assert by_x.dtype == np.float64 and by_c == pytest.approx(complex(*slopes), rel=1e-6)
    with pytest.raises(opc.DTypeError, match=r"take its \.real or abs"):
        opc.grad(lambda z: z.sum())(np.ones(2, complex))


def test_jvp_gives_the_change_along_a_complex_tangent():
    def function(z):
        return [np.exp(z) * z, abs(z), z.conj() @ z]

    z, tangent = normal(2, 4, dtype=complex)
    found = split(lambda z, t: opc.jvp(function, (z,), (t,))[1], z, tangent)
    ends = function(z + 1e-6 * tangent), function(z - 1e-6 * tangent)
    assert_near(found, [(a - b) / 2e-6 for a, b in zip(*ends, strict=True)], 2**26)
