"""A function keeps nothing alive that its user has dropped, and few programs."""

import gc
import logging
import weakref

import numpy as np
import pytest

import opc
from opc.compiler.api import jit
from support.scenarios import Box, X


class Model(Box):
    @opc.jit
    def apply(self, x, extra=None):
        self.last = x * self.w * self.rng.random()
        return self.helper(self.last)

    def helper(self, x):
        return x + 1


@pytest.fixture
def no_collector():
    """A user who drops 8 MB on each step cannot wait for the garbage collector."""
    gc.disable()
    yield
    gc.enable()


def test_no_array_and_no_instance_outlives_its_user(no_collector):
    Model.apply.clear()
    for _ in range(3):
        model, x, extra = Model(w=np.ones(3), rng=np.random.default_rng()), X.copy(), Box(a=X + 1)
        model.apply(x, extra)
        references = [weakref.ref(y) for y in (model, model.w, model.last, x, extra, extra.a)]
        del model, x, extra
        assert [reference() for reference in references] == [None] * 6
    assert len(Model.apply.programs) == 1


def test_rebinding_a_weight_keeps_one_program_and_no_copy(no_collector):
    m = Box(w=np.ones(1 << 16))
    f = opc.jit(lambda x: (x * m.w).sum())
    for _ in range(60):
        old, m.w = weakref.ref(m.w), m.w * 1.01
        assert old() is None and f(2.0) == pytest.approx(2 * m.w.sum())
    assert len(f.programs) == 1 and not f.programs[0]._graph.constants


def test_a_program_goes_with_its_constant():
    m = Box()
    f = opc.jit(lambda x: x * m.w)
    for k in range(3):
        m.w = opc.constant(X + k)
        assert f(X)[0] == 1 + k
        gc.collect()
        assert len(f.programs) == 1


def test_an_instance_that_holds_its_own_gradient_is_collected():
    class Trainer(Box):
        def loss(self, x):
            return (x * self.w).sum()

        @opc.jit
        def step(self, x):
            return self.gradient(x)

    trainer = Trainer(w=X * 2)
    trainer.gradient = opc.grad(trainer.loss)
    assert trainer.step(X)[0] == 2
    reference, trainer = weakref.ref(trainer), None
    gc.collect()
    assert reference() is None and not Trainer.step.programs


@pytest.mark.filterwarnings("ignore:.*has been compiled")
def test_the_oldest_program_makes_room(monkeypatch):
    monkeypatch.setattr(jit, "SPECIALIZATIONS", 3)
    f = opc.jit(lambda x, k: x * k, static="k")
    for k in (*range(6), 0):
        assert f(X, k)[0] == k
    assert len(f.programs) == len(f._routes) == 3


def test_an_exception_that_is_logged_keeps_nothing_alive(monkeypatch):
    monkeypatch.setattr(logger := logging.getLogger(__name__), "disabled", True)

    @opc.jit
    def f(x):
        try:
            raise KeyError("rate")
        except KeyError:
            logger.exception("no rate")
        return x * 2

    f(x := np.ones(3))
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None
