"""The gradients of linear algebra, beside differences. The NumPy evaluator computes both."""

import numpy as np
import pytest
from numpy import linalg as la

import opc
from opc.compiler.api.compile import to_graph
from opc.compiler.modules import add_resources
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from support import normal

STEP, EYE = 1e-6, np.eye(3)

CASES = {
    "solve": (lambda x: [la.solve(x[:1, :, :3], x[:, :, 3:])], (2, 3, 5)),
    "inv": (lambda x: [la.inv(x)], (3, 3)),
    "det": (lambda x: (la.det(x), *la.slogdet(x)), (2, 3, 3)),
    "cholesky": (
        lambda x: (la.cholesky(x + 9 * EYE), la.cholesky(x + 9 * EYE, upper=True)),
        (3, 3),
    ),
    "qr": (lambda x: (*la.qr(x), *la.qr(x.mT, "complete"), la.qr(x, "complete").R), (2, 4, 3)),
    "eigh": (lambda x: (la.eigvalsh(x, "U"), abs(la.eigh(x)[1])), (2, 3, 3)),
    "eig": (lambda x: (la.eigvals(x), abs(la.eig(x)[1])), (3, 3)),
    "svd": (lambda x: (la.svdvals(x), *polar(x), *polar(x.mT), la.cond(x)), (2, 4, 3)),
    "hermitian": (lambda x: (la.svd(x, compute_uv=False, hermitian=True), la.cond(x, 1)), (3, 3)),
    "pinv": (lambda x: (la.pinv(x), la.pinv(x.mT), la.pinv(x[:, :1] * x[0], 1e-9)), (4, 3)),
    "lstsq": (
        lambda x: (*la.lstsq(x[:, :2], x[:, 2:])[::3], la.lstsq(x[:, :2], x[:, 2])[1].sum()),
        (5, 4),
    ),
}


def polar(x):
    u, _, vh = la.svd(x, full_matrices=False)
    return u @ vh, abs(u)


def loss(function):
    def weighted(y):
        weights = np.exp(1j * np.arange(1, y.size + 1)).reshape(y.shape)
        return (y * weights).real.sum()

    return lambda x: sum(map(weighted, function(x)))


def gradient(function, x, transform=opc.grad):
    traced = to_graph(transform(function), [x], {})
    add_resources(traced.module, traced.constants)
    return evaluate(text.parse(text.show(traced.module)), x)[0]


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("name", CASES)
def test_a_gradient_is_the_slope(name, dtype):
    f, shape = loss(CASES[name][0]), CASES[name][1]
    x, direction = (normal(*shape, dtype=dtype, seed=seed) for seed in (1, 2))
    slope = (f(x + STEP * direction) - f(x - STEP * direction)) / (2 * STEP)
    np.testing.assert_allclose(np.vdot(gradient(f, x), direction).real, slope, 1e-5)


@pytest.mark.parametrize(
    "name", [x if x in ("det", "lstsq") else pytest.param(x, marks=pytest.mark.full) for x in CASES]
)
def test_vmap_and_jvp_give_the_same_gradient_forwards(name):
    f, x = loss(CASES[name][0]), normal(*CASES[name][1], dtype=np.float64)
    np.testing.assert_allclose(gradient(f, x, opc.jacfwd), gradient(f, x), 1e-8, 1e-10)
    each = gradient(f, np.stack([x, x]), lambda f: opc.vmap(opc.grad(f)))
    np.testing.assert_allclose(each[1], gradient(f, x), 1e-8, 1e-10)


def test_a_singular_matrixs_determinant_has_its_cofactors_for_a_gradient():
    a = np.array([[[1.0, 2], [2, 4]], [[1, 1], [-1, -1]], [[0, 0], [0, 0]], [[0, 1], [0, 0]]])
    cofactors = a[:, ::-1, ::-1] * [[1, -1], [-1, 1]]
    np.testing.assert_allclose(gradient(lambda a: la.det(a).sum(), a), cofactors, atol=1e-10)


@pytest.mark.parametrize("function", [lambda x: la.svd(x).U, lambda x: la.qr(x, "complete").Q])
def test_vectors_that_the_matrix_does_not_decide_have_no_gradient(function):
    with pytest.raises(opc.TraceError, match="no gradient"):
        opc.grad(lambda x: function(x).sum())(np.ones((3, 2)))


@pytest.mark.full
def test_gradients_compile_at_symbolic_sizes_and_pass_through_loops():
    def f(x):
        total, p = la.qr(x).Q.sum(), x @ x.T + np.eye(len(x))
        for _ in range(9):
            p = p + la.inv(p)
        return total + la.slogdet(p)[1] + la.cholesky(p).sum()

    program = opc.compile(opc.grad(f), "f64[m,n]")
    for shape in ((5, 3), (2, 4)):
        x, direction = (normal(*shape, dtype=np.float64, seed=seed) for seed in (1, 2))
        slope = (f(x + STEP * direction) - f(x - STEP * direction)) / (2 * STEP)
        np.testing.assert_allclose(np.vdot(program(x), direction), slope, 1e-5)
