import gc
import math
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import opc
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from support import assert_same, normal

pytestmark = pytest.mark.every_target

X = np.array([1.0, -2.0, 3.0], np.float32)


def test_python_floats_and_higher_derivatives():
    def cubic(x):
        return x**3 + np.sin(x)

    third = opc.grad(opc.grad(opc.grad(cubic)))
    assert opc.grad(cubic)(2.0) == pytest.approx(12 + np.cos(2))
    assert third(2.0) == pytest.approx(6 - np.cos(2))


def test_a_gradient_passes_through_pythons_numbers():
    def f(x):
        return math.sin(float(x)) + max(x, 1.0) * int(x) + abs(-x)

    assert opc.grad(f)(2.5) == pytest.approx(math.cos(2.5) + 3)


def test_argnums_aux_and_nested_arguments():
    class Layer(NamedTuple):
        w: object
        unused: object

    def loss(n, parameters, x, *, scale=1):
        y = parameters["layer"].w * x * n * scale
        return np.sum(y), {"y": y, "name": "loss"}

    derivative = opc.value_and_grad(loss, argnums=(2, 1), has_aux=True)
    parameters = {"layer": Layer(X + 1, X), "nothing": None}
    (value, aux), (to_x, to_parameters) = derivative(3, parameters, X, scale=2)
    assert value == np.sum((X + 1) * X * 6)
    assert aux["name"] == "loss"
    assert_same((aux["y"], to_x), ((X + 1) * X * 6, (X + 1) * 6))
    assert_same(to_parameters["layer"], Layer(X * 6, np.zeros_like(X)))
    assert to_parameters["nothing"] is None


def test_other_uses_of_the_same_array_are_constants():
    @opc.jit
    def f(x):
        closed = opc.grad(lambda y: np.sum(y * x))(x)
        twice = opc.grad(lambda a, b: np.sum(a * b * b), (0, -1))(x, x)
        confusable = opc.grad(lambda a: np.sum(a * opc.grad(lambda b: np.sum(a + b))(a)))(x)
        through = opc.grad(lambda a: np.sum(opc.grad(lambda b: np.sum(a * a * b))(x)))(x)
        return closed, *twice, confusable, through

    assert_same(f(X), (X, X * X, 2 * X * X, np.ones_like(X), 2 * X))


def test_outside_jit_a_function_is_compiled_once():
    def square(x):
        return np.sum(x * x)

    with opc.profile() as profile:
        for k in range(3):
            assert_same(opc.grad(square)(X + k), 2 * (X + k))
            assert_same(opc.vjp(square, X + k)[1](1.0), (2 * (X + k),))
    assert sum(event.kind == "compile" for event in profile.events) == 3


def test_a_loop_of_gradients_inside_jit_is_traced_once():
    @opc.jit
    def descend(x):
        for k in range(3):
            x = x - opc.grad(lambda y: np.sum(y) * k)(x)  # noqa: B023
        return x

    assert_same((descend(X), descend(X)), (X - 3, X - 3))
    assert len(descend.programs) == 1


def test_rebinding_a_variable_leaves_a_pullback_as_it_was():
    def scaled(x):
        return np.sum(x * x) * k

    k, x = 2.0, X.copy()
    derivative, (_, pullback) = opc.grad(scaled), opc.vjp(scaled, x)
    assert_same(derivative(X), 4 * X)
    k, x[:] = 3.0, 0
    assert_same(derivative(X), 6 * X)
    assert_same(pullback(1.0), (4 * X,))
    assert_same(opc.jit(pullback)(1.0), (4 * X,))


def test_a_function_is_not_kept_alive_by_its_gradient():
    def square(x):
        return np.sum(x * x)

    opc.grad(square)(X)
    reference = weakref.ref(square)
    del square
    gc.collect()
    assert reference() is None


def test_the_gradient_of_a_jitted_function_keeps_its_static_arguments():
    f = opc.jit(lambda x, change: np.sum(change(x)), static=("change",))
    assert_same(opc.grad(f)(X, np.square), 2 * X)


@pytest.mark.parametrize("wrap", [lambda f: f, opc.jit], ids=["outside", "inside"])
def test_a_pullback_takes_nested_cotangents_many_times(wrap):
    def f(a, b):
        return {"product": a * b, "both": (a + b, a > 0)}, a - b

    def run(a, b, g):
        y, pullback, aux = opc.vjp(f, a, b, has_aux=True)
        first = pullback({"both": (g, None), "product": g[::-1]})
        return y["product"], aux, *first, *pullback({"product": g, "both": None})

    g = X * 10
    expected = X * 2, X - 2, g + g[::-1] * 2, np.sum(g + g[::-1] * X), g * 2, np.sum(g * X)
    assert_same(wrap(run)(X, np.float32(2), g), expected)


def test_a_pullback_can_be_jitted_and_differentiated():
    _, pullback = opc.vjp(lambda x: x * x, X)
    assert_same(opc.jit(pullback)(X), (2 * X * X,))
    assert_same(opc.grad(lambda g: np.sum(pullback(g)[0]))(X), 2 * X)


def test_stop_gradient_makes_a_constant():
    def straight_through(x):
        return np.sum(x * (x + opc.stop_gradient({"error": np.round(x / 2) - x})["error"]))

    assert_same(opc.grad(straight_through)(X), X + np.round(X / 2))
    assert_same(opc.stop_gradient(X), X)


@opc.custom_vjp
def clip_gradient(limit, x):
    return x


clip_gradient.defvjp(
    lambda limit, x: (x, limit), lambda limit, g: (None, np.clip(g, -limit, limit))
)


def test_a_custom_rule_replaces_the_gradient_and_not_the_value():
    def f(x):
        return np.sum(clip_gradient(2.5, x) ** 2) + np.sum(x)

    assert_same(opc.value_and_grad(f)(X), (f(X), np.clip(2 * X, -2.5, 2.5) + 1))
    assert_same(opc.jit(f)(X), f(X))


def test_a_custom_rule_may_call_its_function_and_be_differentiated_again():
    def both(change, x, y):
        return {"first": change(x) * y, "second": y}

    both = opc.custom_vjp(both, nondiff_argnums=(0,))
    both.defvjp(
        lambda change, x, y: (result := both(change, x, y), (result["first"], change(x))),
        lambda change, saved, g: (2 * g["first"] * saved[0], g["first"] * saved[1] + g["second"]),
    )
    first = opc.grad(lambda x: both(np.exp, x, y=3.0)["first"])
    assert opc.value_and_grad(first)(0.0) == (6, 12)


def test_the_gradient_of_glu_is_glu_backward():
    f = opc.jit(lambda g, x: opc.vjp(opc.nn.glu, x)[1](g)[0])
    g, x = normal(5, 8), normal(5, 16)
    assert_same(f(g, x), opc.nn.glu_backward(g, x))
    assert "nn.glu_backward" in f.programs[0].ir("graph")
    assert (len(f.programs[0].kernels), f.programs[0].workspace_size(g, x)) == (1, 0)


def test_cheap_forward_values_are_recomputed():
    program = opc.compile(
        opc.grad(lambda x, b: np.sum(np.tanh(x + b) ** 2)), "f32[n,512]", "f32[512]"
    )
    assert len(program.kernels) == 1


def test_a_deep_graph_needs_no_recursion():
    def deep(x):
        for step in [np.add] * 3000:  # A list keeps it from being compiled as a loop.
            x = step(x, 1)
        return np.sum(x)

    assert_same(opc.grad(deep)(X), np.ones_like(X))


def test_ir_text_can_ask_for_gradients_of_gradients():
    source = """graph.func @f(%x: f32[n], %g: f32[n]) {
      %square = graph.multiply %x, %x : f32[n]
      %y = graph.multiply %square, %x : f32[n]
      %first = graph.vjp %y, %g, %x : f32[n]
      %second = graph.vjp %first, %g, %x : f32[n]
      graph.return %first, %second
    }"""
    expected = 6 * X * X, 24 * X
    assert_same(opc.compile(source)(X, np.full(3, 2, np.float32)), expected)
    assert_same(evaluate(text.parse(source), X, np.full(3, 2, np.float32)), expected)


def ruled(forward, backward):
    function = opc.custom_vjp(lambda x: x)
    function.defvjp(forward, backward)
    return opc.grad(lambda x: np.sum(function(x)))(X)


def closing_over(x):
    function = opc.custom_vjp(lambda y: y * x)
    function.defvjp(lambda y: (y * x, None), lambda _, g: (g,))
    return np.sum(function(X))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: opc.grad(np.sin)(X), opc.ShapeError, r"scalar.*shape \(3,\); sum it"),
        (lambda: opc.grad(lambda x: x * 1.0)(2), opc.DTypeError, "only floats.*x is int64"),
        (lambda: opc.grad(lambda p: p["n"])({"n": X > 0}), opc.DTypeError, r"p\['n'\] is bool"),
        (lambda: opc.grad(lambda x: np.argmax(x))(X), opc.DTypeError, "one float, not int64"),
        (lambda: opc.grad(lambda x: (x, x))(1.0), opc.DTypeError, "not a tuple; use has_aux"),
        (lambda: opc.grad(lambda x: x, has_aux=True)(1.0), opc.TraceError, r"\(result, aux\)"),
        (lambda: opc.grad(lambda x: x, 1)(1.0), opc.DTypeError, "argnums 1 is out of range"),
        (lambda: opc.grad(lambda x: x, "x"), opc.DTypeError, "argnums must be an integer"),
        (lambda: opc.grad(X), opc.DTypeError, "a function, not a ndarray"),
        (lambda: opc.vjp(np.sin, X)[1](X[:2]), opc.ShapeError, r"\(2,\), but must be \(3,\)"),
        (lambda: opc.vjp(np.sin, X)[1]((X, X)), opc.ShapeError, "must be nested like"),
        (lambda: opc.jit(lambda x: opc.vjp(np.sin, x)[1](1.0))(X), opc.ShapeError, "cotangent"),
        (lambda: opc.grad(opc.custom_vjp(lambda x: x))(1.0), opc.TraceError, "defvjp"),
        (lambda: ruled(lambda x: x, None), opc.TraceError, r"\(result, residuals\)"),
        (lambda: ruled(lambda x: (x, 0), lambda _, g: g), opc.TraceError, "a tuple of 1"),
        (lambda: ruled(lambda x: (x, 0), lambda _, g: (g[1:],)), opc.ShapeError, r"be \(3,\)"),
        (lambda: opc.grad(closing_over)(X), opc.TraceError, "closes over"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
