"""A Program holds a copy of the state, and has no effects."""

import numpy as np
import pytest

import opc
from support import assert_same
from support.scenarios import Box, X

pytestmark = pytest.mark.every_target(sampled=True)


@pytest.mark.parametrize(
    ("body", "what"),
    [
        ("x + rng.normal(size=3)", r"calls rng\.normal"),
        ("x + np.random.default_rng().normal()", "calls default_rng"),
        ("print(x)", "calls print"),
        ("s.log.append(1)", r"writes the items of s\.log"),
        ("setattr(s, 'k', x)", r"writes s\.k"),
        ("np.add(x, 1, out=s.w)", r"updates s\.w"),
    ],
)
def test_a_program_is_refused_effects(body, what):
    scope = {"np": np, "rng": np.random.default_rng(0), "s": Box(log=[], w=np.zeros(3))}
    with pytest.raises(opc.TraceError, match=rf"{what}.*snapshot; use opc\.jit"):
        opc.compile(eval(f"lambda x: {body}", scope), X)
    assert scope["rng"].random() == np.random.default_rng(0).random()


def test_a_program_is_a_snapshot_with_new_arrays_as_results():
    s, x = Box(w=np.ones(3), k=2.0), X.copy()
    noise = np.random.default_rng(0).normal(size=3)

    def f(x):
        return x * s.w * s.k + np.random.default_rng(0).normal(size=3), x, x.sum(), s.w

    program = opc.compile(f, x)
    s.w[:], s.k = 5, 3.0
    results = program(x)
    assert_same(results, (X * 2 + noise, X, 6.0, np.ones(3)))
    assert all(type(y) is np.ndarray and not np.shares_memory(y, x) for y in results)
    assert "reads s.w, s.k once, as constants" in program.explain()


def test_a_jitted_functions_program_can_be_called_and_saved(tmp_path):
    class Layer(Box):
        @opc.jit
        def apply(self, x):
            return x * self.w

    (layer := Layer(w=X * 2)).apply(X)
    (program,) = Layer.apply.programs
    program.save(tmp_path / "layer.opc")
    assert_same([program(X), opc.load(tmp_path / "layer.opc")(X)], [X * layer.w] * 2)
