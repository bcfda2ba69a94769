"""Long runs, and processes in trouble. Each has a process of its own."""

import pytest

from support import python

USE = """
import ctypes, functools, gc, os, sys, numpy as np, opc

class Heap(ctypes.Structure):
    _fields_ = [(f"f{k}", ctypes.c_size_t) for k in range(10)]

(heap := ctypes.CDLL(None).mallinfo2).restype = Heap

def use():
    for each in gc.get_objects():  # A cache with a bound is no leak.
        if type(each) is type(functools.cache(id)) and each.cache_info().maxsize:
            each.cache_clear()
    sys._clear_type_cache(), gc.collect()
    return np.array([
        len(os.listdir("/proc/self/fd")),
        sum("opc" in line for line in open("/proc/self/maps")),
        opc.memory_stats()["cpu"].live,
        sys.getallocatedblocks(),
        heap().f4 + heap().f7,
    ])
"""


def assert_no_growth(done):
    """The bounds are under one object and one allocation for each repetition."""
    descriptors, libraries, live, objects, heap = map(int, done.stdout.split())
    assert (descriptors, libraries, live) == (0, 0, 0)
    assert objects < 500 and heap < 16_000, done.stdout


@pytest.mark.full
def test_a_million_calls_leak_nothing():
    code = """
import torch
f = opc.jit(lambda d, k, mode: [d["x"] * k, d["x"][d["at"]]])
x, large, at, bad = np.ones(8, "f4"), np.ones(4096, "f4"), np.array([1, 2]), np.array([1, 1 << 20])
tensor, out = torch.ones(8), [x.copy(), x[:2].copy()]

def calls(rounds):
    for _ in range(rounds):
        for _ in range(50):
            f({"x": x, "at": at}, 2.0, "a"), f({"x": large, "at": at}, k=2.0, mode="a")
            f({"x": x, "at": at}, 2.0, "a", out=out), f({"x": tensor, "at": at}, 2.0, "a")
        f({"x": memoryview(x), "at": at}, 2.0, "a"), f({"x": tensor, "at": at.data}, 2.0, "a")
        try:
            f({"x": large, "at": bad}, 2.0, "a")
        except IndexError:
            pass

calls(100), use()
before = use()
calls(5000)
print(*use() - before)"""
    assert_no_growth(python(USE + code, timeout=600))


@pytest.mark.full
def test_a_thousand_compilations_leak_nothing(tmp_path):
    """All of opc's work is done each time. The C compiler runs once, and then repeats itself."""
    (compiler := tmp_path / "cc").write_text(
        f"""#!/bin/sh
for word; do [ "$last" = -o ] && out=$word; last=$word; done
[ -e {tmp_path}/made ] && exec cp {tmp_path}/made "$out"
cc "$@" && cp "$out" {tmp_path}/made
"""
    )
    compiler.chmod(0o700)
    code = """
def compilations(numbers):
    for number in numbers:
        def function(x):
            return x + 1
        function.__name__ = f"f{number}"
        assert opc.jit(function)(np.ones(8, "f4")).sum() == 16

compilations(range(50)), use()
# New names make Python rebuild its table of interned strings. The first time, it may grow.
for number in range(200_000):
    sys.intern(f"name{number}")
before = use()
compilations(range(50, 1050))
print(*use() - before)"""
    assert_no_growth(python(USE + code, CC=str(compiler), timeout=900))


BUSY = """
import os, signal, sys, threading, numpy as np, opc
x = np.ones((301, 1003), np.float32)
f = opc.jit(lambda x: x * 2)

def keep_calling():
    while True:
        f(x)

def in_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(not check())
    return os.waitpid(child, 0)[1]
"""


def test_forks_and_exit_while_other_threads_call_and_compile():
    code = """
is_right = lambda: (f(x) == 2).all()
assert is_right()
for _ in range(3):
    threading.Thread(target=keep_calling, daemon=True).start()
statuses = [in_child(is_right) for _ in range(10)]

parent, tracing = os.getpid(), threading.Event()
@opc.jit
def stuck(x):
    if os.getpid() == parent:
        tracing.set(), threading.Event().wait()
    return x * 2
threading.Thread(target=stuck, args=[x], daemon=True).start()
tracing.wait()
print(*statuses, in_child(lambda: (stuck(x) == 2).all()))"""
    done = python(BUSY + code, OPC_NUM_THREADS="3", PYTHONWARNINGS="ignore::DeprecationWarning")
    assert (done.stdout.split(), done.stderr) == (["0"] * 11, "")


@pytest.mark.full
def test_a_failed_allocation_is_an_error_and_the_next_call_works():
    code = """
import resource
f = opc.jit(lambda x, n: opc.broadcast_to(x, (n, 1024)).cumsum(0)[::-1] * 2)
x = np.ones(1024, np.float32)
f(x, 2)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
# There is no memory for a worker's stack either.
resource.setrlimit(resource.RLIMIT_AS, (size + (3 << 20), resource.RLIM_INFINITY))
for n in (1 << 12, 1 << 30):
    try:
        f(x, n)
    except opc.LimitError as error:
        print(isinstance(error, MemoryError), opc.memory_stats()["cpu"].live)
print(f(x, 256)[0, 0])"""
    assert python(BUSY + code, OPC_NUM_THREADS="4").stdout == "True 0\nTrue 0\n512.0\n"


@pytest.mark.full
def test_each_of_pythons_allocations_may_fail_in_a_call():
    pytest.importorskip("_testcapi")
    code = """
import _testcapi
f = opc.jit(lambda xs, k: tuple(x * k for x in xs[:2]))
xs, outcomes = [x, x[0], *[1.0] * 70], set()
f(xs, k=2.0)
for count in range(40):
    _testcapi.set_nomemory(count, count + 1)
    try:
        found = f(xs, k=2.0)
    except MemoryError:
        found = None
    finally:
        _testcapi.remove_mem_hooks()
    outcomes.add(found and all((y == 2).all() for y in found))
del found
print(outcomes == {None, True}, opc.memory_stats()["cpu"].live)"""
    assert python(BUSY + code).stdout == "True 0\n"
