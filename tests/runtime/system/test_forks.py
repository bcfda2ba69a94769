"""A child that is forked while another thread imports something. A hang ends in SIGALRM."""

import pytest

from support import python

FORKING = """
import os, signal, sys, threading, numpy as np, opc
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
        ("networkx.algorithms", "double()", "double()"),
        ("networkx.algorithms", "double()", "opc.compile(abs, 'f32[n]')"),
        ("networkx.algorithms", "double()", "opc.build(abs, 'f32[n]', name='f', out='unused')"),
    ],
)
def test_a_half_imported_compiler_is_an_error_and_never_a_hang(module, work, call, tmp_path):
    assert "use multiprocessing's 'spawn'" in in_child(module, work, tmp_path, call)


def test_another_library_s_import_does_not_stop_the_child(tmp_path):
    assert in_child("xml.dom.domreg", "__import__('xml.dom')", tmp_path) == "6.0\n"
