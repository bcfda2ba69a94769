"""Signals during a call. A timer's stands in for Ctrl-C, since Python treats them alike."""

import contextlib
import os
import threading
import time

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opc
from opc.runtime import targets
from opc.runtime.system import threads
from support import python, signalled
from support.plans import Mode, run_plan

ENDLESS = 1 << 60


@pytest.fixture(params=[1, 2])
def thread_count(request):
    before = threads.configure()
    threads.limit(request.param)
    yield request.param
    threads.limit(before)


def works(target="cpu"):
    return run_plan(np.zeros(1, int), Mode.COLLECT, 3, target=target).tolist() == [0, 1, 4]


@pytest.mark.parametrize(
    ("mode", "count"),
    [(Mode.SPIN, ENDLESS), (Mode.SPIN_IN_A_WORKER, ENDLESS), (Mode.SLEEP, 20_000)],
)
def test_ctrl_c_ends_a_kernel_and_the_next_call_works(mode, count, thread_count):
    assert works()
    with signalled(), pytest.raises(KeyboardInterrupt):
        run_plan(x := np.zeros(1, int), mode, count)
    assert x[0] == 1 and works()


@pytest.mark.parametrize("target", ["cpu", *targets.SIMULATED])
@pytest.mark.parametrize("tool", [contextlib.nullcontext, opc.profile])
def test_ctrl_c_ends_a_loop_of_launches(target, tool):
    assert works(target)
    with tool(), signalled(), pytest.raises(KeyboardInterrupt):
        run_plan(x := np.zeros(1, int), Mode.REPEAT, ENDLESS, target=target)
    assert x[0] > 1 and works(target)


@pytest.mark.parametrize(
    ("function", "specs", "shapes"),
    [
        (lambda a, b: np.sin(a + b).sum(1), ["f32[n,1]", "f32[1,m]"], [(1 << 18, 1), (1, 1 << 17)]),
        (
            lambda a, b: a @ b,
            ["f32[n,k]:strided", "f32[k,m]:strided"],
            [(4096, 1 << 16), (1 << 16, 4096)],
        ),
        pytest.param(
            lambda a, b: opc.nn.softmax(a @ b) @ b.T,
            ["f32[n,8]", "f32[8,m]"],
            [(1 << 21, 8), (8, 1 << 14)],
            marks=pytest.mark.full,
        ),
    ],
    ids=["elementwise", "matmul", "attention"],
)
def test_ctrl_c_ends_a_long_kernel_of_a_formula(function, specs, shapes):
    """Each would take many seconds. Windows on one vector make large matrices cheaply."""
    program = opc.compile(function, *specs)
    a, b = (sliding_window_view(np.ones(sum(x) - 1, np.float32), x[1]) for x in shapes)
    a, b = (x if "strided" in specs[0] else x.copy() for x in (a, b))
    with signalled(), pytest.raises(KeyboardInterrupt):
        program(a, b)
    assert program(a[:2], b[:, :2].copy()).all()


def test_a_handler_that_returns_lets_the_call_go_on_and_may_call_opc(thread_count):
    x, found = np.zeros(1, int), []
    double, large = opc.jit(lambda x: x * 2), np.ones(1 << 20, np.float32)
    assert works() and double(large).all()
    with signalled(lambda *_: found.append((x[0], works(), double(large).sum()))):
        run_plan(x, Mode.SLEEP, 250 * thread_count)
    assert found == [(0, True, 2 << 20)] and x[0] == 2


def test_a_long_loop_on_tiny_arrays_lets_other_threads_run():
    assert works()
    other = threading.Thread(target=run_plan, args=(x := np.zeros(1, int), Mode.SPIN, 300))
    other.start()
    time.sleep(0.02)
    assert x[0] == 0
    other.join()
    assert x[0] == 2


PRELUDE = f"""
import os, signal, sys, threading, time
sys.path.insert(0, {os.path.dirname(os.path.dirname(os.path.dirname(__file__)))!r})
import numpy as np
from support.plans import Mode, run_plan
x = np.zeros(1, int)
run_plan(x, Mode.COLLECT)

def interrupted(mode=Mode.SPIN_IN_A_WORKER, count=1 << 60, handler=signal.default_int_handler):
    signal.signal(signal.SIGALRM, handler), signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        run_plan(x, mode, count)
    except BaseException as error:
        return type(error).__name__
"""


@pytest.mark.full
def test_interrupts_survive_forks_and_threads_that_outlive_python():
    code = """
def fork_from_a_thread():
    if os.fork() == 0:
        print(interrupted(), flush=True), os._exit(0)
    os.wait()
(thread := threading.Thread(target=fork_from_a_thread)).start(), thread.join()

parent, outcome = os.getpid(), interrupted(Mode.SLEEP, 600, lambda *_: os.fork())
if os.getpid() != parent:
    print(outcome, interrupted(), flush=True), os._exit(0)
os.wait()
print(outcome)
threading.Thread(target=run_plan, args=(x, Mode.SPIN_IN_A_WORKER, 1 << 60), daemon=True).start()
time.sleep(0.15)"""
    done = python(PRELUDE + code, OPC_NUM_THREADS="2", PYTHONWARNINGS="ignore::DeprecationWarning")
    assert done.stdout == "KeyboardInterrupt\nRuntimeError KeyboardInterrupt\nNone\n"


@pytest.mark.full
def test_ctrl_c_ends_a_kernel_on_borrowed_threads():
    pytest.importorskip("torch")
    code = """
import torch
from opc.compiler.api.torch import threads
torch.set_num_threads(2)
threads.borrow()
print(interrupted(), interrupted(Mode.SLEEP, 20_000), len(run_plan(x, Mode.COLLECT, 3)))"""
    done = python(PRELUDE + code, OPC_NUM_THREADS="2")
    assert done.stdout == "KeyboardInterrupt KeyboardInterrupt 3\n"


def test_ctrl_c_ends_a_compiled_loop_and_keeps_its_updates():
    @opc.jit
    def count(x):
        while x[0] > 0:
            x[1] += 1

    count(x := np.zeros(2))
    x[0] = 1
    with signalled(), pytest.raises(KeyboardInterrupt):
        count(x)
    assert x[1] > 0 and count(np.zeros(2)) is None
