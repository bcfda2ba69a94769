"""Gradients see the present state, and a pullback sees what its forward pass saw."""

import dataclasses

import numpy as np
import pytest

import opc
from support import assert_same
from support.scenarios import Box, X

pytestmark = pytest.mark.every_target(sampled=True)


@pytest.mark.parametrize(
    "gradient",
    [
        opc.grad,
        lambda f: opc.jit(lambda x: opc.grad(f)(x)),
        lambda f: lambda x, g=opc.value_and_grad(f): g(x)[1],  # noqa: B008
        lambda f: lambda x: opc.vjp(f, x)[1](1.0)[0],
        lambda f: opc.jit(lambda x: opc.vjp(f, x)[1](1.0)[0]),
    ],
)
def test_a_gradient_reads_writes_and_draws_on_each_call(gradient):
    s, rng, twin = Box(w=np.ones(3), calls=0, log=[]), *map(np.random.default_rng, (0, 0))

    def loss(x):
        s.calls += 1
        s.log.append(total := (x * s.w * rng.normal(size=3)).sum())
        return total

    function = gradient(loss)
    for k in 1, 2, 3:
        assert_same(found := function(X), s.w * twin.normal(size=3))
        assert s.calls == len(s.log) == k and s.log[-1] == pytest.approx(found @ X)
        s.w *= 2


def test_a_pullback_keeps_what_was_read_and_repeats_nothing(capsys):
    s, rng = Box(w=np.ones(3), k=2.0, mode="a", seen=np.zeros(3)), np.random.default_rng(0)

    def function(x):
        print("forward")
        s.seen += 1
        scale = np.linalg.inv(np.diag(s.w))[0, 0] if s.mode == "a" else 1.0
        return x * s.w * s.k * s.seen * scale * rng.random(3)

    (first, early), _ = opc.vjp(function, X), s.w.__imul__(np.arange(2, 5))
    s.k, s.mode = 5.0, "b"
    second, late = opc.vjp(function, X)
    for pullback, y in (early, first), (late, second), (early, first), (opc.jit(early), first):
        np.testing.assert_allclose(pullback(np.ones(3))[0], y / X)
    assert capsys.readouterr().out == "forward\n" * 2 and s.seen[0] == 2


@dataclasses.dataclass
class Weights:
    w: np.ndarray
    b: float


def test_a_gradient_has_the_fields_of_its_argument():
    def loss(p, cfg):
        cfg.calls += 1
        return (p.w**2).sum() * p.b * cfg.k

    weights, cfg = Weights(X, 2.0), Box(k=3.0, calls=0)
    for found in (
        opc.grad(loss)(weights, cfg),
        opc.jit(lambda: opc.grad(loss)(weights, cfg))(),
        opc.vjp(lambda p: Box(y=loss(p, cfg)), weights)[1](Box(y=1.0))[0],
    ):
        assert type(found) is Weights
        assert_same((found.w, found.b), (12 * X, 42.0))
    assert cfg.calls == 3


def test_a_program_takes_and_gives_a_dataclass():
    program = opc.compile(lambda p: Weights(p.w * p.b, 1.0), Weights("f64[n]", "float"))
    found = program(Weights(X, 2.0))
    assert type(found) is Weights
    assert_same(found.w, X * 2)


def test_a_method_trains_its_own_weights():
    class Model(Box):
        def loss(self, weights, x):
            return ((x * weights["w"] - self.target) ** 2).sum()

        @opc.jit
        def step(self, x):
            value, gradients = opc.value_and_grad(self.loss)(self.weights, x)
            for name, gradient in gradients.items():
                self.weights[name] -= self.rate * gradient
            return value

    model = Model(weights={"w": np.zeros(3)}, target=X * 2, rate=0.05)
    losses = [model.step(X) for _ in range(200)]
    assert losses[-1] < 1e-9 and len(Model.step.programs) == 1
    np.testing.assert_allclose(model.weights["w"], 2)


def test_a_rule_of_ones_own_reads_on_each_call():
    s, clipped = Box(), opc.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.minimum(g, s.limit),))
    gradient = opc.grad(lambda x: 100 * clipped(x))
    assert [gradient(1.0) for s.limit in (1.0, 2.0)] == [1, 2]
