import dataclasses
import functools
import inspect

import numpy as np
import pytest
import torch

import opc


def leaf(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, dtype=torch.float64, generator=generator, requires_grad=True)


def test_first_and_second_gradients_match_differences():
    cubed = opc.torch.function(lambda x, w: (x * x * x * w).sum(0))
    inputs = leaf(3, 2), leaf(2, seed=1)
    assert torch.autograd.gradcheck(cubed, inputs)
    assert torch.autograd.gradgradcheck(cubed, inputs, check_undefined_grad=False)


@pytest.mark.full
def test_complex_gradients_are_pytorchs_even_through_lazy_conjugates():
    turned = opc.torch.function(lambda z, x: np.exp(z * x) * z.conj())
    z = torch.complex(leaf(3), leaf(3, seed=1)).detach().requires_grad_()
    assert torch.autograd.gradcheck(lambda z, x: turned(z, x).conj(), (z, leaf(3, seed=2)))


@pytest.mark.full
def test_gradients_pass_through_loops_and_branches():
    @opc.torch.function
    def level(x):
        y = 0.0
        for v in x:
            y += np.sin(v - y) if v > y else (v - y) / 4
        return y

    assert torch.autograd.gradcheck(level, leaf(10))
    assert torch.autograd.gradgradcheck(level, leaf(10), check_undefined_grad=False)


def test_nested_static_and_unused_values():
    @opc.torch.function(static="axis")
    def layer(x, weights, k, *, axis):
        """Scales."""
        return {"y": (x * weights["w"] * k).sum(axis), "top": x.argmax(), "unused": -x, "k": 2}

    assert (layer.__doc__, str(inspect.signature(layer))) == ("Scales.", "(x, weights, k, *, axis)")
    x, w = leaf(3, 2), leaf(2, seed=1).detach()
    found = layer(x * 1, {"w": w}, 0.5, axis=1)
    assert (found["top"], found["top"].requires_grad, found["k"]) == (x.argmax(), False, 2)
    found["y"].mul_(2).sum().backward()
    assert torch.equal(x.grad, w.expand(3, 2))
    with torch.no_grad():
        assert torch.equal(layer(x, {"w": w}, 1.0, axis=1)["y"], found["y"])


def test_a_wrapper_gets_keywords_as_keywords_in_both_passes():
    @functools.wraps(lambda x, scale: x * scale)
    def wrapper(x, *args, **kwargs):
        return x * (-kwargs["scale"] if kwargs else args[0])

    x, scaled = leaf(2), opc.torch.function(wrapper)
    for y, slope in (scaled(x, 3.0), 3), (scaled(x, scale=3.0), -3):
        assert torch.equal(y, x * slope)
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [slope] * 2


def test_a_gradient_of_zeros_with_no_memory_passes_through():
    opc.torch.function(lambda x: x * x)(x := leaf(2)).sgn().sum().backward()
    assert x.grad.tolist() == [0, 0]


def test_both_passes_see_the_same_state_and_the_effects_happen_once():
    class Layer:
        @opc.torch.function
        def apply(self, x, log):
            self.calls += 1
            log.append(self.calls)
            return x * self.gain * self.w * (np.random.rand(8) > 0.5)

    layer, x, log = Layer(), leaf(8), []
    layer.calls, layer.w = 0, torch.ones(8, dtype=torch.float64)
    for gain in 2.0, 3.0:
        layer.gain = gain
        y, layer.gain = layer.apply(x, log), 7.0
        layer.w *= 2
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y / x)
    assert (layer.calls, log) == (2, [1, 2])


def test_the_fields_of_a_dataclass_get_gradients():
    @dataclasses.dataclass
    class Weights:
        w: torch.Tensor
        k: float

    weights = Weights(leaf(3), 2.0)
    result = opc.torch.function(lambda p: Weights(p.w * p.w * p.k, 0.0))(weights)
    assert torch.equal(torch.autograd.grad(result.w.sum(), weights.w)[0], 4 * weights.w)


def test_a_module_of_the_users_shows_its_buffers_and_trains_its_children():
    class Stack(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(2))
            self.head = torch.nn.Sequential(torch.nn.Linear(3, 2))
            self.register_buffer("shift", torch.ones(3, dtype=torch.float64))

    def apply(stack, x):
        for layer in stack.layers:
            x = layer.weight @ x + layer.bias + stack.shift
        return (stack.head[0].weight @ x + stack.head[-1].bias).sum() + hasattr(stack, "absent")

    stack, x = Stack().double(), leaf(3)
    results = opc.torch.function(apply)(stack, x), apply(stack, x)
    torch.testing.assert_close(*((y, torch.autograd.grad(y, stack.parameters())) for y in results))


def test_what_would_give_a_wrong_gradient_is_an_error():
    def updates(x):
        x *= 2
        return x

    x, scale = leaf(3), 2.0
    with pytest.raises(opc.TraceError, match="updates x in place"):
        opc.torch.function(updates)(x)
    with pytest.raises(opc.DTypeError, match="captured tensor requires grad"):
        opc.torch.function(lambda y: y * x)(x)
    scaled = opc.torch.function(lambda x, w: x * x * w * scale)
    with pytest.raises(opc.DTypeError, match="out="):
        scaled(x, np.ones(3), out=x.detach())

    y = scaled(changed := x * 1, np.ones(3))
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    y = scaled(x, w := np.ones(3))
    w[:] = 0
    assert torch.equal(torch.autograd.grad(y.sum(), x, retain_graph=True)[0], 4 * x)
    scale = 3.0
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 4 * x)
    assert torch.equal(torch.autograd.grad(scaled(x, np.ones(3)).sum(), x)[0], 6 * x)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Any graph break gives it.
def test_it_runs_inside_torch_compile():
    square, double, x = opc.torch.function(lambda x: x * x), opc.jit(lambda x: x + x), leaf(3)
    model = torch.compile(lambda x: square(x + 1) * double(x.detach()), backend="eager")
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(model(x).sum(), x)[0], 4 * (x + 1) * x)
