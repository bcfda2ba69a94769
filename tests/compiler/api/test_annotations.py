"""opc needs no annotation's value, so one may name what only a type checker imports."""

import importlib
import inspect
import pickle
import pydoc
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import opc
from opc.compiler.cli import main
from support import assert_same, normal

LAZILY = "from __future__ import annotations" if sys.version_info < (3, 14) else ""
SOURCE = f"""{LAZILY}
import dataclasses, functools, typing
import numpy as np, opc
if typing.TYPE_CHECKING:
    import checked
    from checked import Array

def square(x: Array, axis: checked.Axis | None = None) -> Array[np.float32]:
    return x * x

@opc.jit
def jitted(x: Array) -> Array:
    return square(x)

def logged(function):
    @functools.wraps(function)
    def wrapper(*args: Array, **kwargs: Array) -> Array:
        return function(*args, **kwargs)
    return wrapper

wrapped = logged(square)
partial = functools.partial(square, axis=0)

@dataclasses.dataclass
class Layer:
    w: Array
    def __call__(self, x: Array) -> Array:
        return x * x * self.w

class Pair(typing.NamedTuple):
    a: Array
    b: Array

class Model:
    @opc.jit
    def apply(self, x: Array) -> Array:
        return x * x

def defines(x: Array) -> Array:
    @dataclasses.dataclass
    class Local:
        value: Array
    class Both(typing.NamedTuple):
        a: Array
        b: Array
    @logged
    def inner(y: Array) -> Array:
        both: Both[Array] = Both(Layer(y).w, Local(y).value)
        return both.a * Pair(*both).b
    return inner(x)

def differentiates(x: Array) -> Array:
    def cube(y: Array) -> Array:
        return opc.sum(y * y)
    return opc.grad(cube)(x) * x / 2

def closure():
    def local(x: Array) -> Array:
        return square(x)
    return local

def with_local_class():
    @dataclasses.dataclass
    class Local:
        w: Array
        def __call__(self, x: Array) -> Array:
            return x * x * self.w
    return Local(1.0)

def custom():
    @opc.custom_vjp
    def rule(x: Array) -> Array:
        return x * x
    def forward(x: Array) -> tuple[Array, Array]:
        return x * x, x
    def backward(x: Array, g: Array) -> tuple[Array]:
        return (g * 2 * x,)
    rule.defvjp(forward, backward)
    return rule

def kernel(a: Array, out: Array) -> None:
    np.multiply(a, a, out=out)

def fields(layer: Layer, pair: Pair) -> Layer:
    return Layer(layer.w * pair.a)
"""
X = normal(5)
FUNCTIONS = [
    *("square", "jitted", "wrapped", "partial", "defines", "differentiates"),
    *("Layer(1.0)", "Model().apply", "closure()", "with_local_class()", "custom()"),
]


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "annotated.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield importlib.import_module("annotated")
    del sys.modules["annotated"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_compiles_pickles_and_has_a_gradient(module, name):
    function = eval(name, vars(module))
    for compiled in (opc.jit(function), opc.compile(function, X)):
        assert_same(compiled(X), X * X)
        assert_same(pickle.loads(pickle.dumps(compiled))(X), X * X)
    assert_same(opc.vjp(function, X)[1](np.ones_like(X))[0], 2 * X)
    gradient = opc.grad(function)
    assert_same(pickle.loads(pickle.dumps(gradient))(X[0]), np.asarray(2 * X[0]))


def test_a_function_is_a_torch_function_and_shows_its_help(module):
    x = torch.tensor(X, requires_grad=True)
    opc.torch.function(module.square)(x).sum().backward()
    assert_same(x.grad.numpy(), 2 * X)
    assert "x: " in pydoc.render_doc(module.jitted, renderer=pydoc.plaintext)


def test_records_are_arguments_and_results(module):
    assert_same(opc.jit(module.fields)(module.Layer(X), module.Pair(X, X)).w, X * X)


def test_a_python_kernel_registers(module):
    assert_same(opc.register_kernel("squared", "f32", "cpu", module.kernel)(X), X * X)


def test_a_saved_program_and_the_command_line_run(module):
    opc.compile(module.square, X).save("square.opc")
    assert_same(opc.load("square.opc")(X), X * X)
    np.save("x.npy", X)
    words = ["run", "annotated.py:square", "x.npy", "-o", "y.npy"]
    assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
    assert_same(np.load("y.npy"), X * X)


def test_a_wrong_call_shows_the_signature_and_a_gradient_keeps_it(module):
    with pytest.raises(TypeError, match=r"square\(x: '?Array"):
        opc.jit(module.square)()
    assert list(inspect.signature(opc.grad(module.square)).parameters) == ["x", "axis"]
