"""What a jitted function reads besides its arguments: globals, closures and attributes."""

import dataclasses
import functools

import numpy as np
import pytest

import opc
from support import assert_like_numpy, assert_same

pytestmark = pytest.mark.every_target

scale = 2.0
table = np.arange(4.0)


def test_rebinding_a_global_or_a_closure_variable_retraces(monkeypatch):
    shift = 1.0
    jitted = opc.jit(lambda x: [x * scale + shift for _ in range(1)][0])  # noqa: RUF015
    assert jitted(np.ones(1))[0] == 3
    monkeypatch.setitem(globals(), "scale", 5.0)
    assert jitted(np.ones(1))[0] == 6
    shift = float("2")
    assert jitted(np.ones(1))[0] == 7
    shift = float("2")
    assert (jitted(np.ones(1))[0], len(jitted.programs)) == (7, 3)


def test_the_variables_of_an_inlined_function_are_watched_too(monkeypatch):
    inner = opc.jit(lambda x: x * scale)
    outer = opc.jit(lambda x: inner(x) + 1)
    assert (outer(np.ones(1))[0], len(outer.programs[0].kernels), inner.programs) == (3, 1, [])
    monkeypatch.setitem(globals(), "scale", 5.0)
    assert outer(np.ones(1))[0] == 6


def test_a_captured_array_is_frozen_once_for_all_programs(monkeypatch):
    monkeypatch.setitem(globals(), "table", np.arange(4.0))
    jitted = opc.jit(lambda x: x + table)
    assert_same(jitted(np.zeros(4)), np.arange(4.0))
    table[:] = -1
    assert_same(jitted(np.zeros((2, 4)))[0], np.arange(4.0))
    first, second = (list(p._graph.constants.values()) for p in jitted.programs)
    assert first[0] is second[0]
    jitted.clear()
    assert (jitted.programs, jitted(np.zeros(4))[0]) == ([], -1)
    monkeypatch.setitem(globals(), "table", np.full(4, 9.0))
    assert jitted(np.zeros(4))[0] == 9


def test_an_array_that_the_function_changes_is_read_at_each_use():
    def function(x):
        weights = np.zeros(3)
        before = x + weights
        weights[0] = 1
        return before, x + weights

    assert_like_numpy(function, np.ones(3))


def test_a_decorator_does_not_hide_the_variables_under_it(monkeypatch):
    def function(x):
        def inner(scale):  # Its own variable, which only shares the name.
            scale += 1
            return lambda: scale

        return x * gain * inner(0)()

    jitted, gain = opc.jit(np.errstate(all="ignore")(function)), 2.0
    assert jitted(np.ones(1))[0] == 2
    gain = 5.0
    assert jitted(np.ones(1))[0] == 5


def test_memory_that_the_function_fills_is_not_frozen():
    buffer = np.zeros(5)

    def function(x, k):
        buffer[:] = k
        return x * buffer

    jitted = opc.jit(function)
    assert [jitted(np.ones(5), k)[0] for k in (1.0, 2.0, 1.0)] == [1, 2, 1]


def test_a_view_that_is_bound_anew_is_read_anew(monkeypatch):
    bank = np.ones((2, 4))
    monkeypatch.setitem(globals(), "table", bank[0])
    jitted = opc.jit(lambda x: x * table)
    assert jitted(np.ones(4))[0] == 1
    bank[0] = 4
    monkeypatch.setitem(globals(), "table", bank[0])
    assert jitted(np.ones(4))[0] == 4


def test_equal_objects_do_not_share_the_program_of_a_method():
    @dataclasses.dataclass
    class Layer:
        width: int

        @opc.jit
        def apply(self, x):
            return x * self.weight

    first, second, x = Layer(3), Layer(3), np.ones(3)
    first.weight, second.weight = 2.0, 5.0
    assert [layer.apply(x)[0] for layer in (first, second, first)] == [2.0, 5.0, 2.0]


def test_the_variables_of_a_callee_that_is_not_inlined_are_watched_too(monkeypatch):
    inner, x = opc.jit(lambda x: x * scale), np.ones(4)
    outer = opc.jit(lambda x: x + inner(table))
    inner(table)
    assert_same(outer(x), x + table * 2.0)
    monkeypatch.setitem(globals(), "scale", 3.0)
    assert_same(outer(x), x + table * 3.0)


@pytest.mark.parametrize(
    "compiled",
    [
        "opc.jit(layer.apply)",
        "opc.jit(layer)",
        "opc.jit(functools.partial(layer.apply))",
        "opc.grad(layer.total)",
        "opc.jit(opc.grad(layer.total))",
        "opc.jit(lambda x, inner=opc.jit(layer): inner(x), static='inner')",
    ],
)
def test_a_bound_method_and_a_callable_object_watch_their_attributes(compiled):
    class Layer:
        def apply(self, x):
            return x * self.weight

        def total(self, x):
            return self.apply(x).sum()

        def __call__(self, x):
            return self.apply(x)

    layer, x = Layer(), np.ones(3)
    function = eval(compiled, {"opc": opc, "functools": functools, "layer": layer})
    for layer.weight in (2.0, 3.0, np.arange(3.0), np.arange(3.0) + 1):
        assert_same(function(x), x * layer.weight)


def test_attributes_that_are_read_through_super_are_watched():
    class Base:
        def apply(self, x):
            return x * self.weight

    class Derived(Base):
        @opc.jit
        def apply(self, x):
            return -super().apply(x)

    layer = Derived()
    for layer.weight in (2.0, 3.0):
        assert_same(layer.apply(table), -(table * layer.weight))


def test_a_view_that_an_attribute_or_a_callees_variable_is_bound_to_anew_is_read_anew():
    class Layer:
        @opc.jit
        def apply(self, x):
            return x * self.weight

    layer, memory, view = Layer(), np.zeros(4), None
    inner = opc.jit(lambda x: x * view)
    outer = opc.jit(lambda x: inner(x))
    for value in (2.0, 3.0):
        memory[:] = value
        layer.weight = view = memory[:]
        assert_same(layer.apply(table), table * value)
        assert_same(outer(table), table * value)
