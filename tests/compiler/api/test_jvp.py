"""`opc.jvp` and the Jacobians, against reverse mode and against JAX."""

import numpy as np
import pytest

import opc
from opc.dialects.control import LoopOp
from support.transforms import (
    FUNCTIONS,
    arguments,
    assert_close,
    evaluated,
    floats,
    graph_of,
    names_of_operations,
    scalar,
)

DIRECTION = arguments(seed=2)[:2]


def slope(loss):
    return lambda a, v, at: opc.jvp(lambda a, v: loss(a, v, at), (a, v), DIRECTION)[1]


def slope_in_reverse(loss):
    def function(a, v, at):
        to_a, to_v = opc.grad(loss, (0, 1))(a, v, at)
        return (to_a * DIRECTION[0]).sum() + to_v @ DIRECTION[1]

    return function


@pytest.mark.parametrize("function", FUNCTIONS)
def test_forward_mode_agrees_with_reverse_mode(function):
    found, wanted = (
        evaluated(x(scalar(function)), *arguments()) for x in (slope, slope_in_reverse)
    )
    assert_close(found, wanted)


@pytest.mark.full
@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_modes_compose_in_each_order(function):
    loss, args = scalar(function), arguments(seed=1)
    wanted = evaluated(slope_in_reverse(slope_in_reverse(loss)), *args)
    for outer, inner in (slope, slope), (slope, slope_in_reverse), (slope_in_reverse, slope):
        assert_close(evaluated(outer(inner(loss)), *args), wanted, 1e-8)


@pytest.mark.full
@pytest.mark.parametrize("function", FUNCTIONS)
def test_rows_and_columns_give_one_jacobian(function):
    def results(*args):
        found = function(*args)
        return [y * 1.0 for y in (found if type(found) is tuple else [found])][:4]

    by_rows, by_columns = (x(results, (0, 1)) for x in (opc.jacrev, opc.jacfwd))
    assert_close(evaluated(by_rows, *arguments()), evaluated(by_columns, *arguments()))


@pytest.mark.every_target
def test_they_compile_outside_jit_with_symbolic_sizes():
    def orbit(x):
        while (x * x).sum() < 50:
            x = 1.5 * x + np.sin(x[::-1])
        return x

    def every_way(x, t):
        return opc.jvp(orbit, (x,), (t,))[1], opc.jacfwd(orbit)(x) @ t, opc.jacobian(orbit)(x) @ t

    program = opc.compile(every_way, "f64[n]", "f64[n]")
    for n in (2, 7):
        x, t = floats(n), floats(n, seed=1)
        assert_close(program(x, t), [(orbit(x + 1e-6 * t) - orbit(x - 1e-6 * t)) / 2e-6] * 3, 1e-6)


def test_results_tangents_and_aux_are_nested():
    def function(p, k):
        return {"y": p["x"] ** k, "n": (p["x"] > 0).sum(), "none": None}, "aux"

    x = abs(floats(3)).astype(np.float32)
    y, tangent, aux = opc.jvp(function, ({"x": x}, 2.0), ({"x": np.ones(3)}, None), has_aux=True)
    assert aux == "aux" and y.pop("none") is tangent.pop("none") is None
    assert_close([y, tangent], [[x.astype(float) ** 2, 3], [2.0 * x.astype(float), 0]], 1e-6)


def test_a_loop_keeps_nothing_and_an_update_costs_only_its_part():
    def function(v):
        w = v.copy()
        for i in range(1, len(v)):
            w[i] = np.sin(w[i - 1] * w[i])
        return w

    graph = graph_of(lambda v: opc.jvp(function, (v,), (v,)), "f64[n]")
    (loop,) = [op for op in graph.walk() if isinstance(op, LoopOp)]
    whole = {op.name for op in loop.block.ops if any("[n]" in str(x.type) for x in op.results)}
    assert not loop.collected and whole == {"graph.update_slice"}


@pytest.mark.parametrize("jacobian", [opc.jacrev, opc.jacfwd])
def test_nothing_is_multiplied_by_the_identity(jacobian):
    w = np.array([[np.inf, 1, 2], [3, 4, 5]])  # It would turn the zeros into NaN.
    assert_close(evaluated(jacobian(lambda x: w @ x), floats(3)), [w])


def test_a_tangent_of_zero_gives_zero():
    found = evaluated(opc.jacfwd(np.sqrt), np.array([0.0, 4.0]))
    assert_close(found, [np.diag([np.inf, 0.25])])


@opc.custom_vjp
def cubed(x):
    return opc.stop_gradient(x**3)


@opc.custom_vjp
def squared(x):
    return opc.stop_gradient(x * x)


cubed.defvjp(lambda x: (cubed(x), x), lambda x, g: (3 * squared(x) * g,))
squared.defvjp(lambda x: (squared(x), x), lambda x, g: (2 * x * g,))


def test_a_custom_rule_is_transposed():
    def repeated(x):
        for _ in range(9):
            x = np.sin(cubed(x)) + x
        return x.sum()

    x = floats(3) / 4
    assert_close(evaluated(lambda x: opc.jvp(cubed, (x,), (x,))[1], x), [3 * x**3])
    assert_close(evaluated(opc.hessian(lambda x: cubed(x).sum()), x), [np.diag(6 * x)])
    by_rows = evaluated(opc.jacrev(opc.jacrev(repeated)), x)
    assert_close(evaluated(opc.jacfwd(opc.jacfwd(repeated)), x), by_rows)
    assert_close(evaluated(opc.hessian(repeated), x), by_rows)


def with_rule(rule):
    function = opc.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, x), lambda x, g: (rule(x, g),))
    return function


def iterated(x, g, start):
    for _ in range(20):
        start = g + np.sin(x) * start[::-1] / 2
    return start if x[0] > 0 else np.zeros(3)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, g: np.clip(g, -1, 1),
        lambda x, g: np.sign(g),
        lambda x, g: g + 1,
        lambda x, g: x,
        lambda x, g: g * g,
        lambda x, g: g % 2,
        lambda x, g: g.astype(int) * 1.0,
        lambda x, g: opc.stop_gradient(g),
        lambda x, g: np.where(x > 0, g, x),
        lambda x, g: np.where(g - g[0] == 0, 0, g),
        lambda x, g: g if g[0] > 0 else -g,
        lambda x, g: iterated(x, g, x),
    ],
)
def test_a_rule_that_is_not_linear_has_no_tangent(rule):
    x, function = abs(floats(3)), with_rule(rule)
    with pytest.raises(opc.TraceError, match="not linear in its cotangent"):
        graph_of(opc.jacfwd(function), x)
    assert_close(evaluated(opc.jacrev(function), x), [np.stack([rule(x, g) for g in np.eye(3)])])


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, g: np.linalg.solve(np.outer(x, x) + np.tri(3), g),
        lambda x, g: np.fft.irfft(np.fft.rfft(g) / np.fft.rfft(x), 3) - 0 * x,
        lambda x, g: np.where(g == 0, 0, g * x) + np.pad(g[1:], (0, 1)) - g.mean(),
        lambda x, g: iterated(x, g, np.zeros(3)),
        lambda x, g: sum(c * np.roll(g, k) for k, c in enumerate([x, 2.0])),
        lambda x, g: opc.vjp(lambda x: np.sort(opc.nn.softmax(x) * x.max()), x)[1](g)[0],
    ],
)
def test_a_linear_rule_gives_the_same_jacobian_in_both_modes(rule):
    x, function = abs(floats(3)), with_rule(rule)
    assert_close(evaluated(opc.jacfwd(function), x), evaluated(opc.jacrev(function), x))


def test_a_holomorphic_function_has_its_complex_derivative():
    z = np.array([1 + 2j, -0.5j])
    for jacobian in opc.jacfwd, opc.jacrev:
        assert_close(evaluated(jacobian(np.sin, holomorphic=True), z), [np.diag(np.cos(z))])
    found = evaluated(opc.hessian(lambda z: (z**3).sum(), holomorphic=True), z)
    assert_close(found, [np.diag(6 * z)])


def test_an_operators_gradient_is_transposed_and_mapped():
    twice = opc.define_op("twice", np.float64, body="out = 2 * a;", grad=lambda g, y, x: 2 * g)
    assert "graph.for" not in names_of_operations(opc.vmap(twice), "f64[n,2]")
    assert_close(opc.jacfwd(opc.vmap(twice))(floats(2)), 2 * np.eye(2))


def test_effects_happen_once(capsys):
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)

    def noisy(x):
        print("called")
        return (x**2 * rng.normal(size=2)).sum()

    for _ in range(2):
        assert_close(opc.hessian(noisy)(floats(2)), np.diag(2 * twin.normal(size=2)))
    assert capsys.readouterr().out == "called\n" * 2


def test_a_pullback_can_be_mapped():
    def rows(x):
        return opc.vmap(opc.vjp(np.cumsum, x)[1])(np.eye(3))

    assert_close(evaluated(rows, floats(3)), [np.tri(3)])
    assert_close(rows(floats(3)), [np.tri(3)])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: opc.jvp(np.sin, x, x), TypeError, "must be tuples"),
        (lambda x: opc.jvp(np.add, (x, x), (x,)), TypeError, "an item for each argument"),
        (lambda x: opc.jvp(np.sin, (x,), (x[1:],)), ValueError, r"tangent of x1 has shape \(2,\)"),
        (lambda x: opc.jvp(np.sin, (x,), ([x],)), ValueError, "tangents must be nested like"),
        (lambda x: opc.jvp(np.sin, (1,), (1,)), TypeError, "only floats have gradients"),
        (lambda x: opc.jvp(np.sin, (x,), (x * 1j,)), TypeError, "must be real"),
        (opc.jacobian(np.argmax), TypeError, "the result is not one"),
        (opc.jacobian(lambda x: x * 1j), TypeError, "complex128"),
        (opc.jacfwd(np.sin, holomorphic=True), TypeError, "must be complex"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call(floats(3))
    assert isinstance(caught.value, opc.Error)


@pytest.mark.full
def test_jax_agrees():
    jax = pytest.importorskip("jax")

    def cases(lib, xp, p, x):
        def model(p, x):
            return {"h": xp.tanh(p["w"] @ x + p["b"]), "s": xp.cumsum(x * x)}

        def loss(p, x):
            return xp.sum(model(p, x)["h"] ** 2), x

        return [
            lib.vmap(model, ({"b": 1, "w": None}, 0), {"h": 1, "s": -1})({**p, "b": x[:, :2].T}, x),
            lib.vmap(lib.grad(loss, has_aux=True), (None, 0))(p, x),
            lib.jvp(model, (p, x[0]), (p, x[1])),
            lib.jvp(lambda z: abs(z) * xp.exp(z.conj()), (x[0] + 1j * x[1],), (x[2] - 2j,)),
            lib.jacobian(model, (1, 0))(p, x[0]),
            lib.jacfwd(model)(p, x[0]),
            lib.hessian(loss, (0, 1), has_aux=True)(p, x[0]),
        ]

    args = {"b": floats(2), "w": floats(2, 3)}, floats(4, 3)
    found = opc.jit(lambda *args: cases(opc, np, *args))(*args)
    with jax.enable_x64():
        wanted = jax.jit(lambda *args: cases(jax, jax.numpy, *args))(*args)
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    assert_close(found, wanted)
