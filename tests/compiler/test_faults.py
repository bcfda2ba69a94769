"""A fault that is planted in opc is reported as opc's own, and never as the user's."""

from dataclasses import dataclass
from unittest.mock import Mock

import networkx
import numpy as np
import pytest
from click.testing import CliRunner
from xdsl.passes import ModulePass

import opc
from opc.compiler.cli import main
from opc.compiler.emit import kernels
from opc.compiler.frontends.python.memory import Place
from opc.dialects.attributes import Exprs, Ints
from opc.dialects.builder import Value
from opc.dialects.reductions import ReduceOp
from opc.passes.graph.decompose import Decompose
from opc.passes.graph.simplify import Simplify


@pytest.fixture(autouse=True)
def no_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path))


def fault_in(function, **options):
    with pytest.raises(opc.InternalError, match="Your program is not the cause") as caught:
        opc.compile(function, "f32[8,n]", **options)
    assert not isinstance(caught.value, opc.TraceError) and caught.value.__cause__
    return str(caught.value)


def broken(*_):
    raise AssertionError("planted")


def test_a_pass_that_raises_is_named(monkeypatch):
    monkeypatch.setattr(Simplify, "run", broken)
    assert "in the pass simplify: AssertionError: planted" in fault_in(np.exp)


@pytest.mark.parametrize("kind", [RuntimeError, RecursionError, networkx.NetworkXUnfeasible])
def test_any_kind_of_exception_in_a_pass_is_a_fault(kind, monkeypatch):
    monkeypatch.setattr(Simplify, "run", Mock(side_effect=kind))
    assert kind.__name__ in fault_in(np.exp)


def test_running_out_of_memory_is_no_fault(monkeypatch):
    monkeypatch.setattr(Simplify, "run", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        opc.compile(np.exp, "f32[n]")


def test_a_built_in_gradient_that_raises_is_named(monkeypatch):
    monkeypatch.setattr(ReduceOp, "gradients", Mock(side_effect=KeyError))
    assert "in the gradient of graph.reduce" in fault_in(opc.grad(lambda x: x.sum()))


def test_a_pass_that_leaves_work_undone_is_not_the_user_s_mistake(monkeypatch):
    monkeypatch.setattr(Decompose, "run", lambda *_: None)
    assert "fuse cannot take nn.softmax" in fault_in(opc.nn.softmax)


@pytest.mark.parametrize("axes", [Ints((7,)), Exprs(())])
def test_the_suite_verifies_after_every_pass(axes, monkeypatch):
    def spoil(_, func):
        next(op for op in func.walk() if isinstance(op, ReduceOp)).axes = axes

    monkeypatch.setattr(Simplify, "run", spoil)
    assert "in the output of the pass simplify" in fault_in(lambda x: x.sum(1))


def test_the_emitter_s_fault_is_named(monkeypatch):
    monkeypatch.setattr(kernels, "_emit_ops", broken)
    assert "in the emitter" in fault_in(np.exp)


def test_an_assertion_in_the_tracer_is_opc_s_but_the_user_s_own_is_left_alone(monkeypatch):
    def checked(x):
        assert x.ndim == 1, "mine"

    with pytest.raises(AssertionError, match="mine"):
        opc.compile(checked, "f32[8,n]")
    monkeypatch.setattr(Place, "view", lambda *args: None)
    assert "in the tracer" in fault_in(lambda x: x[1:])


def test_a_user_s_pass_is_not_blamed_for_what_the_tracer_made(monkeypatch):
    @dataclass(frozen=True)
    class Idle(ModulePass):
        name = "idle"

        def apply(self, ctx, module):
            pass

    monkeypatch.setattr(Value, "promote", lambda self, dtype: self)
    message = fault_in(lambda x: x + opc.ones(1, dtype=np.float64), passes=[Idle()])
    assert "in the output of the front end" in message


def test_the_command_line_keeps_the_traceback(monkeypatch):
    monkeypatch.setattr(Simplify, "run", broken)
    result = CliRunner().invoke(main, ["emit", "opc:exp", "--arg", "f32[n]"])
    assert isinstance(result.exception, opc.InternalError)
