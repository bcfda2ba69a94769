"""`np.linalg` and `opc.linalg`. Under `jit` large matrices go to NumPy; in a Program none do."""

import random

import numpy as np
import pytest
from numpy import linalg as la

import opc
from opc.compiler.api.compile import to_graph
from opc.compiler.modules import add_resources
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from opc.runtime import tree
from support import exported, normal
from support.arrays import relaid

EXPRESSIONS = """
la.solve(a, b); la.solve(a, b[0, :, 0]); la.solve(a[0], b); la.solve(a[:, None], b); la.inv(a)
la.det(a); la.det(a[0]); la.slogdet(a); la.cholesky(p); la.cholesky(np.triu(p), upper=True)
la.qr(b); la.qr(b.mT); la.qr(b, 'complete'); la.qr(b, mode='r'); la.eigh(a); la.eigh(a, 'u')
la.eigvalsh(a); la.svd(b); la.svd(b.mT, False); la.svd(a, hermitian=True); la.svdvals(b)
la.svd(b, compute_uv=False); la.pinv(b); la.pinv(b, 0.5); la.pinv(b, rtol=[0.0, 0.9])
la.pinv(a / 2, hermitian=True, rtol=None); la.matrix_rank(b); la.matrix_rank(b @ b.mT, 1e-3)
la.matrix_rank(b, rtol=np.array([0.1, 0.9])); la.matrix_rank(a, hermitian=True)
la.lstsq(b[0], a[0]); la.lstsq(b[0].T, b[1, 0]); la.lstsq(b[0, :, :1] * b[0, 0], a[0, 0], 1e-4)
[la.matrix_power(a, n) for n in (0, 1, 2, 5, -3)]; la.multi_dot([a[0], a[1]])
la.multi_dot([a[0, 0], a[1], b[0], b[1].T]); la.multi_dot([b[0].T, a[1], a[0, 0]])
[la.norm(b, n, (2, 0), True) for n in ORDERS]; [la.matrix_norm(b, ord=n) for n in ORDERS]
[la.cond(a, n).real for n in ORDERS]; la.cond(b); la.norm(b[0], 2); la.cond(a * 0)
la.cond(a * 0, 1).real
la.tensorsolve(a[0].reshape(4, 2, 2), b[0, :, 0]); la.tensorinv(a[0].reshape(2, 2, 4))
la.tensorsolve(a[0].reshape(2, 4, 2), b[0, :, 0], axes=(0, 2)); la.diagonal(b, offset=1)
la.trace(b, offset=-1); la.outer(a[0, 0], b[0, 0]); la.cross(b, b[0, ::-1])
"""
# Of complex matrices, NumPy 2.1 gives some condition numbers as complex.
ORDERS = None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf


def everything():
    parts = [x.strip() for line in EXPRESSIONS.split("\n") for x in line.split(";") if x]
    return eval(f"lambda a, b, p: {{{', '.join(f'{x!r}: {x}' for x in parts)}}}")


def matrices(*shape, dtype=np.float64, seed=0):
    x = normal(*shape, dtype=np.float64, seed=seed)
    x = (
        x + 1j * normal(*shape, dtype=np.float64, seed=seed + 1)
        if np.dtype(dtype).kind == "c"
        else x
    )
    return (x * 3 if np.dtype(dtype).kind in "iu" else x).astype(dtype)


def positive(a):
    return a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)


def assert_close(found, wanted):
    wanted = list(tree.leaves(wanted))
    for (_, x), (path, y) in zip(tree.leaves(found), wanted, strict=True):
        assert (x.dtype, x.shape) == (y.dtype, y.shape), path
        near = 1e-4 if y.dtype in (np.float32, np.complex64) else 1e-10
        np.testing.assert_allclose(x, y, near, near, err_msg=str(path))


def evaluated(function, *args):
    """The traced graph's results in NumPy, by way of its text."""
    traced = to_graph(function, args, {})
    add_resources(traced.module, traced.constants)
    return evaluate(text.parse(text.show(traced.module)), *args)


@pytest.mark.parametrize(
    "dtype", ["f4", "c16", *(pytest.param(x, marks=pytest.mark.full) for x in ("f8", "c8", "i2"))]
)
def test_every_function_has_numpys_results(dtype):
    a, b, f = matrices(2, 4, 4, dtype=dtype), matrices(2, 4, 3, dtype=dtype), everything()
    assert_close(evaluated(f, a, b, positive(a)), f(a, b, positive(a)))


def factorizations(a, b, p):
    return la.solve(a, b), la.slogdet(a), la.det(a), la.cholesky(p), la.qr(b)


def problem(batch, n, k, dtype=np.float64):
    a = matrices(*batch, n, n, dtype=dtype)
    return a, matrices(*batch, n, k, dtype=dtype, seed=2), positive(a)


@pytest.mark.full
@pytest.mark.every_target
def test_opcs_own_loops_take_any_size_and_layout(host_target):
    specs = "f64[c,n,n]:strided", "f64[c,n,k]:strided", "f64[c,n,n]:strided"
    program, rng = opc.compile(factorizations, *specs), random.Random(0)
    assert "in Python" not in program.explain()
    for c, n, k in [(3, 7, 2), (1, 20, 23), (2, 1, 1), (0, 3, 3), (2, 0, 2), (2, 3, 0)]:
        args = [relaid(rng, x, "permuted") for x in problem([c], n, k)]
        assert_close(program(*args), factorizations(*args))


@pytest.mark.every_target(sampled=True)
@pytest.mark.parametrize(
    "case",
    [
        ((37,), 2, 3, "f4"),
        pytest.param(((2, 9), 4, 2, "f8"), marks=pytest.mark.full),
        pytest.param(((), 3, 3, "c16"), marks=pytest.mark.full),
        pytest.param(((5, 9), 7, 2, "c8"), marks=pytest.mark.full),
    ],
    ids=str,
)
def test_small_matrices_need_no_numpy(host_target, case):
    f, args = opc.jit(factorizations), problem(*case)
    assert_close(f(*args), factorizations(*args))
    assert not f.programs[0]._interface.steps


@pytest.mark.full
@pytest.mark.parametrize(("n", "copies"), [(3, 1), (6, 1), (6, 5)])
def test_pivots_and_signs_are_lapacks_at_the_edges(n, copies):
    def f(a):
        return la.slogdet(a), la.det(a), la.qr(a[:, :, :2], "complete")

    eye = np.eye(n)
    a = np.stack([eye, -eye, eye[::-1], eye * 0, eye * 1e200, eye[::-1] * 1e-200, np.tri(n).T])
    a = np.concatenate([a, [np.ones((n, n)) * (eye[0] + 1)[:, None] * eye[0]]] * copies)
    with np.errstate(all="ignore"):
        assert_close(opc.jit(f)(a), f(a))


def test_large_matrices_and_spectra_go_to_numpy_under_jit():
    def f(a, b, p):
        return *factorizations(a, b, p), la.eigh(p), la.svdvals(b), la.qr(a, "r"), la.lstsq(b, a)

    jitted, args = opc.jit(f), problem([], 40, 20)
    found = jitted(*args)
    assert_close(found, f(*args))
    assert type(found[1]) is type(la.slogdet(args[0])) and type(found[2]) is np.float64
    for routine in ("solve", "cholesky", "qr_without_q", "svdvals"):
        assert f"as NumPy's routine linalg.{routine}\n" in jitted.programs[0].explain()
    args[1][:, 0] = 0
    assert jitted(*args)[-1][1].shape == (0,)


def test_the_rank_of_a_vector_has_numpys_type():
    found, wanted = opc.jit(lambda x: la.matrix_rank(x))(np.ones(3)), la.matrix_rank(np.ones(3))
    assert (type(found), found) == (type(wanted), wanted)


def test_eigenvalues_of_a_general_matrix_are_real_where_numpys_are():
    def both(a):
        return *la.eig(a), la.eigvals(a) * 2

    jitted = opc.jit(both)
    for a in np.float32([[[2, 1], [0, 3]], [[0, -1], [1, 0]]]):
        assert [x.dtype for x in jitted(a)] == [x.dtype for x in both(a)]
        assert_close(jitted(a), both(a))


@pytest.mark.parametrize("n", [2, pytest.param(6, marks=pytest.mark.full), 30])
def test_a_singular_matrix_raises_and_a_nan_does_not(n):
    f, good = opc.jit(lambda a, p: (la.inv(a), la.cholesky(p))), np.stack([np.eye(n)] * 33)
    bad = np.stack([*good[1:], np.ones((n, n))])
    for args, message in [((bad, good), "Singular matrix"), ((good, bad), "not positive definite")]:
        with pytest.raises(la.LinAlgError, match=message) as raised:
            f(*args)
        assert isinstance(raised.value, opc.LinAlgError)
    assert_close(f(good * np.nan, good * np.nan), f.__wrapped__(good * np.nan, good * np.nan))


def test_a_singular_matrix_of_whole_numbers_meets_a_pivot_of_zero():
    a = np.arange(1.0, 10).reshape(3, 3)
    assert opc.jit(la.det)(a) == 0
    with pytest.raises(la.LinAlgError):
        opc.jit(la.inv)(a)


def test_a_loop_of_tiny_matrices_is_one_kernel_that_stops_at_a_singular_one():
    @opc.jit
    def f(steps, x):
        for step in steps:
            x[...] = la.solve(step, x)

    steps, x = np.stack([np.eye(2)[::-1] * 2] * 20), np.array([2.0**20, 0])
    steps[11] = 0
    with pytest.raises(la.LinAlgError):
        f(steps, x)
    assert x.tolist() == [0, 2.0**9] and "compiled in kernel" in f.programs[0].explain()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("la.inv(x)", la.LinAlgError),
        ("la.qr(x[0])", la.LinAlgError),
        ("la.matrix_power(x, 2)", la.LinAlgError),
        ("la.cond(x[:0])", la.LinAlgError),
        ("la.lstsq(x, x[0])", la.LinAlgError),
        ("la.tensorinv(x, 1)", la.LinAlgError),
        ("la.solve(x[:, :2], x[0])", ValueError),
        ("la.norm(x, 3)", ValueError),
        ("la.qr(x, 'thin')", ValueError),
        ("la.outer(x, x)", ValueError),
        ("la.cross(x.T, x.T)", ValueError),
        ("la.multi_dot([x, x.T, x[:1]])", ValueError),
        ("la.svd(x.astype(np.float16))", TypeError),
    ],
)
def test_bad_input_raises_numpys_class_and_opcs(call, error):
    f, x = eval(f"lambda x: {call}"), np.ones((2, 3))
    with pytest.raises(error):
        f(x)
    with pytest.raises(error) as raised:
        opc.jit(f)(x)
    assert isinstance(raised.value, opc.Error)


def test_what_only_numpy_computes_is_refused_elsewhere_unless_no_argument_decides_it(tmp_path):
    with pytest.raises(opc.TraceError, match=r"linalg\.eigh.*gpu-sim:32"):
        opc.compile(la.eigvalsh, "f64[n,n]", target="gpu-sim:32")
    with pytest.raises(opc.TraceError, match=r"linalg\.svd.*a C library"):
        opc.build(la.cond, "f64[n,n]", name="cond", out=tmp_path)
    captured = np.diag([1.0, 2.0])
    f = opc.jit(lambda x: la.eigvals(captured) * x, target="gpu-sim:32")
    assert_close(f(np.ones(2)), la.eigvals(captured))


def test_a_saved_program_keeps_its_routines_and_the_names_of_its_results(tmp_path):
    opc.compile(opc.linalg.eigh, "f64[n,n]").save(tmp_path / "eigh.opc")
    a = matrices(5, 5)
    assert_close(opc.load(tmp_path / "eigh.opc")(a).eigenvectors, la.eigh(a).eigenvectors)
    with pytest.raises(la.LinAlgError):
        opc.linalg.svdvals(a * np.nan)


@pytest.mark.full
def test_a_c_library_solves_and_reports_a_singular_matrix(tmp_path):
    specs = "f64[n,n]", "f64[n]"
    library = exported.Library(exported.build(la.solve, *specs, name="solve", out=tmp_path))
    a, b, x = matrices(9, 9), matrices(9), np.empty(9)
    assert library.status(a, b, x) == "OK"
    assert_close(x, la.solve(a, b))
    assert library.status(a * 0, b, x) == "RAISED"


def test_opcs_namespace_has_the_standards_signatures():
    def f(xp, a, b):
        unary = "det eigh eigvalsh inv matrix_rank matrix_transpose slogdet svdvals qr pinv"
        return (
            [getattr(xp, name)(a) for name in unary.split()],
            [
                getattr(xp, name)(a, b)
                for name in ["cross", "matmul", "solve", "tensordot", "vecdot"]
            ],
            (xp.cholesky(a @ a.T, upper=True), xp.diagonal(a, offset=1), xp.outer(a[0], b[0])),
            (xp.matrix_norm(a, ord=1, keepdims=True), xp.matrix_power(a, -2), xp.trace(a)),
            (xp.svd(a[:2], full_matrices=False), xp.vector_norm(a, axis=0, ord=1)),
        )

    a, b = matrices(3, 3), matrices(3, 3, seed=1)
    found = evaluated(lambda a, b: f(a.__array_namespace__().linalg, a, b), a, b)
    assert_close(found, f(la, a, b))
