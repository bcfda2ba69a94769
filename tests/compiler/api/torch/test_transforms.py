"""`opc.torch.function` under `torch.func`, forward mode and autocast."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import opc
from support.tensors import randn

full = pytest.mark.full
pytestmark = pytest.mark.filterwarnings(
    "ignore:`torch.jit.script` is (deprecated|not supported)",
    "ignore:Attempted to insert a get_attr",
)


@opc.torch.function
def ours(x, w):
    return np.tanh(w @ x) * x.sum()


def theirs(x, w):
    return torch.tanh(w @ x) * x.sum()


def loss(f):
    return lambda x, w: f(x, w).square().sum()


X, W = randn(3, dtype=torch.float64), randn(2, 3, dtype=torch.float64)
XS, WS = randn(3, 4, dtype=torch.float64), randn(5, 2, 3, dtype=torch.float64)
TRANSFORMS = {
    "grad": lambda f: func.grad(loss(f), (0, 1))(X, W),
    "vmap": lambda f: func.vmap(f, (1, None))(XS, W),
    "jvp": lambda f: func.jvp(f, (X, W), (X.cos(), W.sin())),
    "jacrev": lambda f: func.jacrev(f, 1)(X, W),
    "jacfwd": lambda f: func.jacfwd(f)(X, W),
    "vmap of grad": lambda f: func.vmap(func.grad(loss(f), 1), (1, None))(XS, W),
}
COMPOSITIONS = {
    "hessian": lambda f: func.hessian(loss(f))(X, W),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(f), 1)(X, W),
    "jacfwd of jacfwd": lambda f: func.jacfwd(func.jacfwd(f))(X, W),
    "jacrev of jacrev": lambda f: func.jacrev(func.jacrev(f))(X, W),
    "grad of vmap": lambda f: func.grad(loss(func.vmap(f, (1, None))), 1)(XS, W),
    "vmap of vmap": lambda f: func.vmap(func.vmap(f, (1, None)), (None, 0), 2)(XS, WS),
    "nothing mapped": lambda f: func.vmap(lambda k: k * f(X, W))(X),
    "no gradient": lambda f: func.grad(lambda k: (k * f(X, W)).sum())(X[0]),
    "chunks": lambda f: func.vmap(f, (1, None), chunk_size=3)(XS, W),
    "linearize": lambda f: func.linearize(f, X, W)[1](X.cos(), W.sin()),
    "vectorize": lambda f: torch.autograd.functional.jacobian(f, (X, W), vectorize=True),
}


@pytest.mark.parametrize(
    "name", [*TRANSFORMS, *(pytest.param(x, marks=full) for x in COMPOSITIONS)]
)
def test_a_transform_gives_what_it_does_for_pytorchs_operators(name):
    transform = (TRANSFORMS | COMPOSITIONS)[name]
    torch.testing.assert_close(transform(ours), transform(theirs))


def test_a_dual_tensor_gets_its_tangent_even_without_gradients():
    with forward_ad.dual_level(), torch.no_grad():
        found = [forward_ad.unpack_dual(f(forward_ad.make_dual(X, X), W)) for f in (ours, theirs)]
    torch.testing.assert_close(*map(tuple, found))


@full
def test_autograd_checks_forward_mode_and_batches_of_gradients():
    inputs = X.clone().requires_grad_(), W.clone().requires_grad_()
    assert torch.autograd.gradcheck(
        ours,
        inputs,
        check_forward_ad=True,
        check_batched_grad=True,
        check_batched_forward_grad=True,
    )
    turned = opc.torch.function(lambda z: np.exp(z) * z.conj())
    z = torch.complex(X, X.cos()).requires_grad_()
    assert torch.autograd.gradcheck(turned, z, check_forward_ad=True)


@full
def test_each_example_gets_its_gradient_through_functional_call():
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return self.f(x, self.weight) + self.bias

    layer, found = Layer(3, 2, dtype=torch.float64), []
    for layer.f in ours, theirs:
        each = func.grad(lambda p, x: func.functional_call(layer, p, x).square().sum())
        found.append(func.vmap(each, (None, 1))(dict(layer.named_parameters()), XS))
    torch.testing.assert_close(*found)


@full
def test_records_integers_and_constants_pass_through_each_transform():
    @dataclasses.dataclass
    class Pair:
        x: torch.Tensor
        k: float

    @opc.torch.function(static="axis")
    def summed(pair, axis):
        return {"y": (pair.x * pair.k).sum(axis), "top": pair.x.argmax(), "name": "sum"}

    def flat(x):
        found = summed(Pair(x, 3.0), axis=-1)
        assert found["name"] == "sum"
        return found["y"], found["top"]

    y, top = func.vmap(flat)(XS)
    torch.testing.assert_close((y, top), (3 * XS.sum(-1), XS.argmax(1)))
    assert func.jacfwd(flat, has_aux=True)(X)[0].tolist() == [3] * 3
    assert func.jacrev(flat, has_aux=True)(X)[0].tolist() == [3] * 3


@full
@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
def test_a_jacobian_sees_the_draws_of_the_result_and_repeats_no_effect(jacobian):
    calls = []

    @opc.torch.function
    def noisy(x):
        calls.append(1)
        return x * np.random.rand(3)

    found, y = jacobian(lambda x: 2 * (noisy(x),), has_aux=True)(X)
    torch.testing.assert_close(found, torch.diag(y / X))
    assert calls == [1]


def test_what_a_transform_would_lose_is_an_error():
    with pytest.raises(opc.DTypeError, match="inside a transform"):
        func.vmap(lambda w: opc.torch.function(lambda x: x * w)(X))(X)
    with pytest.raises(opc.DTypeError, match=r"opc\.torch\.function"):
        func.vmap(opc.jit(np.sin))(X)
    with forward_ad.dual_level(), pytest.raises(opc.DTypeError, match="tangent"):
        dual = forward_ad.make_dual(X, X)
        opc.torch.function(lambda x: x * dual)(dual)
    with pytest.raises(opc.TraceError, match="under vmap"):
        func.vmap(opc.torch.function(lambda x: x * np.random.rand()))(X)


@full
def test_under_autocast_it_computes_in_the_dtypes_that_it_is_given():
    x, w = randn(4, 3).requires_grad_(), randn(4, 4).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        low = w @ x
        y, narrow = ours(low, w), ours(low, w.bfloat16())
    assert (low.dtype, y.dtype, narrow.dtype) == (torch.bfloat16, torch.float32, torch.bfloat16)
    expected = theirs(low.float(), w)
    found = [(z, torch.autograd.grad(z.sum(), (x, w), retain_graph=True)) for z in (y, expected)]
    torch.testing.assert_close(*found, rtol=0.03, atol=0.1)
