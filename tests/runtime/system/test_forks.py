"""A child that is forked while another thread imports something. A hang ends in SIGALRM."""

import pickle

import pytest

import opc
from support import python

FORKING = """
import os, pickle, signal, sys, threading, numpy as np, opc
importing, forked = threading.Event(), threading.Event()

def pause(event, args):
    if event == "import" and args[0] == {module!r} and not importing.is_set():
        importing.set(), forked.wait()

def double():
    return opc.jit(lambda x: x * 2)(np.ones(3)).sum()

sys.addaudithook(pause)
(thread := threading.Thread(target=lambda: {work})).start()
assert importing.wait(60)
if (child := os.fork()) == 0:
    signal.alarm(60)
    try:
        print({in_child}, flush=True)
    except opc.Error as error:
        print(error, flush=True)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
forked.set(), thread.join()
assert double() == 6
"""


def in_child(module, work, tmp_path, call="double()"):
    code = FORKING.format(module=module, work=work, in_child=call)
    return python(code, OPC_CACHE_DIR=str(tmp_path)).stdout


@pytest.mark.parametrize(
    ("module", "work", "call"),
    [
        ("xdsl.irdl", "double()", "double()"),
        ("xdsl.irdl", "__import__('opc.nn')", "double()"),
        ("xdsl.irdl", "double()", "__import__('opc.nn')"),
        ("networkx.algorithms", "double()", "double()"),
        ("networkx.algorithms", "double()", "opc.compile(abs, 'f32[n]')"),
        ("networkx.algorithms", "double()", "opc.build(abs, 'f32[n]', name='f', out='unused')"),
    ],
)
def test_a_half_imported_compiler_is_an_error_and_never_a_hang(module, work, call, tmp_path):
    assert "use multiprocessing's 'spawn'" in in_child(module, work, tmp_path, call)


def test_another_library_s_import_does_not_stop_the_child(tmp_path):
    assert in_child("xml.dom.domreg", "__import__('xml.dom')", tmp_path) == "6.0\n"


def test_unpickling_a_function_is_such_an_error_too(tmp_path):
    call = f"pickle.loads({pickle.dumps(opc.jit(abs))!r})"
    assert "use multiprocessing's 'spawn'" in in_child("xdsl.irdl", "double()", tmp_path, call)


def test_a_saved_program_runs_beside_a_half_imported_compiler(tmp_path):
    opc.compile(abs, "f64[n]").save(path := tmp_path / "abs.opc")
    call = f"opc.load({str(path)!r})(-np.ones(3)).sum()"
    assert in_child("xdsl.irdl", "double()", tmp_path, call) == "3.0\n"


def test_a_half_imported_dtype_is_an_error(tmp_path):
    assert "cannot load ml_dtypes" in in_child(
        "ml_dtypes._finfo", "opc.bfloat16", tmp_path, "opc.bfloat16"
    )


def test_a_property_that_a_lost_thread_was_computing_does_not_stop_the_child(tmp_path):
    slow = "opc.runtime.system.forks.cached_property(lambda _: __import__('xml.dom') and 7)"
    work = f"globals().setdefault('Slow', type('Slow', (), {{'size': {slow}}}))().size"
    call = "setattr(Slow.size, 'func', lambda _: 8) or Slow().size"
    assert in_child("xml.dom.domreg", work, tmp_path, call) == "8\n"
