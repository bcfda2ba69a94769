import pytest

from support import python


def test_importing_and_compiling_leave_the_interpreter_as_it_was(tmp_path):
    code = """
import dataclasses, gc, sys, numpy as np

def state():
    finders = [x for x in sys.meta_path if not x.__module__.startswith("xdsl.")]  # It adds its own.
    return finders, dict(vars(dataclasses)), gc.get_threshold(), gc.get_freeze_count()

def watch(event, args):
    if event == "import" and state()[:2] != before[:2]:
        print("changed while importing", args[0])

before = state()
sys.addaudithook(watch)
import opc
opc.jit(lambda x: x + 1)(np.ones(3))
print(state() == before)"""
    assert python(code, OPC_CACHE_DIR=str(tmp_path)).stdout == "True\n"


def test_loading_the_compiler_keeps_what_the_user_froze():
    code = """
import gc, opc
kept = []
gc.freeze()
opc.jit
print(any(x is kept for x in gc.get_objects()))"""
    assert python(code).stdout == "False\n"


def test_loading_the_compiler_does_not_prolong_the_users_garbage():
    code = """
import weakref, opc
def cycle(): pass
cycle.self, reference = cycle, weakref.ref(cycle)
del cycle
opc.jit
print(reference())"""
    assert python(code).stdout == "None\n"


@pytest.mark.parametrize("turn_off", ["gc.disable()", "gc.set_threshold(0)"])
def test_loading_the_compiler_collects_nothing_while_the_collector_is_off(turn_off):
    code = f"import gc, opc; {turn_off}; gc.callbacks.append(print); opc.jit; gc.callbacks.clear()"
    assert python(code).stdout == ""


def test_opc_runs_without_threadpoolctl():
    code = "import sys; sys.modules['threadpoolctl'] = None; import opc; print(opc.add(1., 2.))"
    assert python(code).stdout == "3.0\n"
