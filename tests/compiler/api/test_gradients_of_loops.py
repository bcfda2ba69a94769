"""Gradients through Python's loops and branches, compiled."""

import numpy as np
import pytest

import opc
from support import normal
from support.differences import assert_gradients


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(w, u, xs):
    h = c = np.zeros((xs.shape[1], len(u)), xs.dtype)
    hs = []
    for x in xs:
        i, f, o, g = np.split(x @ w + h @ u, 4, axis=1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        hs.append(h)
    return np.stack(hs)


def selective_scan(x, a, b):
    h, y = np.zeros_like(a), np.empty_like(x)
    for t in range(len(x)):
        step = sigmoid(x[t])[:, None]
        h = np.exp(-step * a * a) * h + step * b[t]
        y[t] = h @ b[t]
    return y


def cholesky(m):
    a = m @ m.T + np.eye(len(m))
    factor = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            s = a[i, j]
            for k in range(j):
                s -= factor[i, k] * factor[j, k]
            factor[i][j] = np.sqrt(s) if i == j else s / factor[j, j]
    return factor


def newton(x):
    a = root = x * x + 1
    while np.abs(root * root - a).max() > 1e-13:
        root = (root + a / root) / 2
    return root


def exits_early(x):
    total = 0.0
    for v in x:
        if v < 0:
            continue
        total += np.sqrt(v) * np.cos(total)
        if total > 1.2:
            return total * v
    return total


def chunks(x, w):
    total = 0.0
    for start in range(0, len(x), 4):
        total += opc.nn.logsumexp(x[start : start + 4] @ w, -1).sum()
    return total


def looks_up(table):
    ids, h = np.arange(60).reshape(10, 2, 3) * 7 % 4, table[0]
    for step in range(10):
        h = np.tanh(h * table[opc.asarray(ids)[step]].sum((0, 1)))
    return h


@opc.custom_vjp
def cube(x):
    return x**3


cube.defvjp(lambda x: (cube(x), x), lambda x, g: (3 * x * x * g,))


def with_rules(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] = np.sin(cube(y[:i] * x[i]).sum()) if x[i] > 0 else cube(y[i - 1]) / 4
    return y


def with_checkpoints(x):
    def steps(h, v):
        for u in x:
            h = np.sin(h * u + v)
        return h

    h = x[0]
    for v in x:
        h = opc.checkpoint(steps)(h, v)
    return opc.checkpoint(newton)(h * x)


def descends(x):
    """Takes gradients and pullbacks inside a loop."""
    _, pullback = opc.vjp(np.tanh, x)
    y = x
    for _ in range(len(x)):
        y = y - opc.grad(lambda t: np.sum(np.cos(t * x)))(y) / 4 + pullback(y)[0] / 8
    return y


CASES = {
    "lstm": (lstm, (3, 8), (2, 8), (10, 2, 3)),
    "selective_scan": (selective_scan, (10, 3), (3, 2), (10, 2)),
    "cholesky": (cholesky, (10, 10)),
    "newton": (newton, (3,)),
    "exits_early": (exits_early, (12,)),
    "chunks": (chunks, (41, 3), (3, 5)),
    "looks_up": (looks_up, (4, 3)),
    "with_rules": (with_rules, (10,)),
    "with_checkpoints": (with_checkpoints, (10,)),
    "descends": (descends, (10,)),
}
QUICK = "selective_scan", "exits_early", "chunks", "with_rules"


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.full) for x in CASES]
)
def test_gradients_match_differences(name):
    assert_gradients({name: CASES[name]}, second=False)


@pytest.mark.full
@pytest.mark.parametrize("name", ["newton", "exits_early", "with_rules"])
def test_second_derivatives_match_differences(name):
    assert_gradients({name: CASES[name]})


def workspace(function, *specs):
    """Of the gradient of its sum, in elements."""
    gradient = opc.grad(lambda *xs: np.sum(np.sin(function(*xs))), range(len(specs)))
    arrays = [np.zeros(shape, np.float32) for shape in specs]
    return opc.compile(lambda *xs: gradient(*xs), *arrays).workspace_size(*arrays) // 4


@pytest.mark.full
def test_a_loop_keeps_its_state_and_no_temporaries():
    steps = 4096
    # The two states, and the gradient of the one that is stacked.
    assert workspace(lstm, (8, 256), (64, 256), (steps, 2, 8)) < 3.1 * steps * 2 * 64
    assert workspace(selective_scan, (steps, 8), (8, 64), (steps, 64)) < 1.1 * steps * 8 * 64
    assert workspace(chunks, (steps, 2), (2, 1000)) < 6 * 4 * 1000


@pytest.mark.every_target
def test_a_pullback_outside_jit_goes_through_a_while_loop():
    x = normal(3, dtype=np.float64)
    root, pullback = opc.vjp(newton, x)
    for scale in (1, 2):
        np.testing.assert_allclose(pullback(np.full(3, scale))[0], scale * x / root)


@pytest.mark.full
def test_an_iteration_moves_only_the_rows_that_it_touches():
    def f(x):
        y, ids = x.copy(), np.array([[0, 1], [1, 2]])
        for i in range(len(x) - 3):
            y[i][:2] = np.sin(y[ids + i + 1] * x[ids + i]).sum()
            y[ids + i] = np.cos(y[i + 1])
        return y.sum()

    assert_gradients({"f": (f, (13, 2))}, second=False)
    gradient, x = opc.grad(f), normal(2000, 64)
    with opc.profile() as profile:
        gradient(x)
    assert 0 < sum(e.bytes for e in profile.events if e.kind == "kernel") < 200 * x.nbytes


def test_a_gradient_can_be_stopped_and_a_branch_not_taken_gives_no_nan():
    def f(x):
        total = 0.0
        for v in x:
            if v > 0:
                total += np.sqrt(v) * opc.stop_gradient(v)
        return total

    x = np.tile([4.0, -1, 0], 4)
    assert opc.grad(f)(x).tolist() == [1, 0, 0] * 4


@pytest.mark.parametrize("kind", ["outside", "local"])
def test_a_rule_with_an_effect_runs_in_each_iteration(kind):
    outside = []

    def gradient(x):
        local = []
        seen = outside if kind == "outside" else local
        doubled = opc.custom_vjp(lambda v: 2 * v)
        doubled.defvjp(lambda v: (2 * v, None), lambda _, g: (seen.append(1) or 2 * g,))

        def f(v):
            for _ in range(10):
                v = doubled(v)
            return v

        return opc.grad(f)(x), len(local)

    found, count = opc.jit(gradient)(1.0)
    assert (found, count + len(outside)) == (1024, 10)


def test_a_rule_with_an_effect_is_refused_in_a_branch():
    same = opc.custom_vjp(lambda v: v)
    same.defvjp(lambda v: (v, None), lambda _, g: (print(g) or g,))
    with pytest.raises(opc.TraceError, match="backward rule of lambda has an effect"):
        opc.grad(lambda v: same(v) if v > 0 else -v)(np.array(1.0))


def test_a_rule_in_a_loop_cannot_close_over_what_is_differentiated():
    def f(x):
        scaled = opc.custom_vjp(lambda v: v * x[0])
        scaled.defvjp(lambda v: (v * x[0], None), lambda _, g: (g,))
        total = 0.0
        for v in x:
            total += scaled(v)
        return total

    with pytest.raises(opc.TraceError, match="closes over"):
        opc.grad(f)(np.ones(10))
