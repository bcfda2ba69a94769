"""What notebooks, editors and classes see of a jitted function and a Program."""

import dataclasses
import html
import inspect
import pickle
import re
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

import opc
from support import assert_same

X = np.arange(3.0)


def test_a_method_has_its_signature_and_follows_the_attributes_that_it_uses():
    @dataclasses.dataclass
    class Layer:
        weights: np.ndarray
        gain: float = 2.0
        calls: int = 0

        @property
        def scaled(self):
            return self.weights * self.gain

        @opc.jit
        def forward(self, x, shift=1.0):
            """Applies it."""
            return x * self.scaled + shift

    layer, other = Layer(X), Layer(-X)
    assert str(inspect.signature(layer.forward)) == "(x, shift=1.0)"
    assert (layer.forward.__name__, inspect.getdoc(layer.forward)) == ("forward", "Applies it.")
    for layer.calls, layer.gain in enumerate([2.0, 2.0, 3.0]):
        assert_same(layer.forward(X), X * X * layer.gain + 1)
    assert_same(other.forward(X), X * X * -2 + 1)
    assert len(layer.forward.programs) == 2  # At first, `x` is `self.weights`.
    assert_same(pickle.loads(pickle.dumps(opc.jit(other.forward)))(X), X * X * -2 + 1)


def test_a_notebook_shows_a_programs_kernels_and_source():
    program = opc.compile(lambda x: (x < 1).cumsum() + 1, "f32[n]")
    shown = program._repr_html_()
    assert all(f">{kernel.name}</td>" in shown for kernel in program.kernels)
    assert "test_editors.py:" in shown
    source = re.search(r"<pre[^>]*>(.*)</pre>", shown, re.S)[1]
    assert "<" not in source and html.unescape(source) == program.source


USE = """
import opc

@opc.jit
def plain(x: int, k: float = 1.0) -> str: return ""

class Layer:
    @opc.jit(static="k")
    def method(self, x: int, k: int) -> bytes: return b""

reveal_type(plain(1))
reveal_type(plain(1, out=2))
reveal_type(Layer().method(1, k=2))
reveal_type(plain.programs[0].source)
plain("wrong")
Layer().method(1)
opc.misspelt
"""


@pytest.mark.full
def test_a_type_checker_sees_through_jit(tmp_path, monkeypatch):
    from mypy import api

    assert (resources.files("opc") / "py.typed").is_file()
    monkeypatch.chdir(Path(opc.__file__).parents[1])
    said = api.run(["--strict", "-c", USE])[0]  # As `make lint` does, whose cache then serves.
    revealed = re.findall(r'Revealed type is "(?:builtins\.)?(\w+)"', said)
    assert revealed == ["str", "str", "bytes", "str"]
    assert re.findall(r"<string>:(\d+): error", said) == ["15", "16", "17"], said
