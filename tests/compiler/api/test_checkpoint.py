import pickle

import cloudpickle
import numpy as np
import pytest

import opc
from support import normal
from support.differences import assert_gradients


def block(x, w):
    return x + np.tanh(x @ w) @ w.T


def stack_of(layer):
    def loss(x, w):
        for _ in range(6):
            x = layer(x, w)
        return np.sum(x * x)

    return loss


def test_a_checkpoint_lowers_the_workspace_and_keeps_the_gradient():
    x, w = normal(512, 16, dtype=np.float64), normal(16, 256, dtype=np.float64, seed=1) / 16
    plain, lean = (
        opc.compile(opc.grad(stack_of(layer), 1), x, w) for layer in (block, opc.checkpoint(block))
    )
    assert lean.workspace_size(x, w) < plain.workspace_size(x, w) / 2
    np.testing.assert_allclose(lean(x, w), plain(x, w), 1e-9)


@opc.custom_vjp
def cube(x):
    return x**3


cube.defvjp(lambda x: (cube(x), x), lambda x, g: (3 * x * x * g,))


@pytest.mark.every_target
def test_checkpoints_nest_capture_update_and_differentiate_twice():
    def captures(x, w):
        return opc.checkpoint(lambda y, *, by: {"y": np.sin(y * w) * by})(x, by=2)["y"] * x

    def updates(x, w):
        @opc.checkpoint
        def scale(y):
            y[1:] *= np.cos(w[1:])

        y = x * w
        scale(y)
        return y

    def nested(x, w):
        return opc.checkpoint(lambda y: np.sin(opc.checkpoint(cube)(y * w)))(x)

    assert_gradients({f.__name__: (f, (3,), (3,)) for f in (captures, updates, nested)})


def test_the_recomputation_has_the_same_draws_and_no_effects():
    random, calls = np.random.default_rng(0), []

    class Layer:
        scale = 1.0

        @opc.checkpoint
        def noisy(self, x):
            calls.append("noisy")
            return np.sin(x * random.normal(size=3) * self.scale)

    def loss(x):
        y = layer.noisy(x)
        layer.scale += 1
        return np.sum(y)

    layer, twin, x = Layer(), np.random.default_rng(0), np.arange(3.0)
    for scale in (1, 2):
        factor = twin.normal(size=3) * scale
        np.testing.assert_allclose(opc.grad(loss)(x), np.cos(x * factor) * factor)
    assert calls == ["noisy"] * 2


def test_without_a_gradient_it_is_the_function():
    lean, x = opc.checkpoint(block), np.eye(2)
    assert lean.__name__ == "block"
    for function in lean, opc.jit(lean), pickle.loads(cloudpickle.dumps(lean)):
        np.testing.assert_allclose(function(x, x), block(x, x))
    with pytest.raises(opc.DTypeError, match="a function"):
        opc.checkpoint(3)


def test_it_takes_a_jitted_function_or_a_custom_rule_that_is_made_in_the_trace():
    def loss(x):
        double = opc.custom_vjp(lambda y: 2 * y)
        double.defvjp(lambda y: (2 * y, None), lambda _, grad: (3 * grad,))
        square = opc.jit(lambda y: y * y)
        return np.sum(opc.checkpoint(double)(x) + opc.checkpoint(square)(x))

    assert opc.grad(loss)(np.arange(3.0)).tolist() == [3, 5, 7]
