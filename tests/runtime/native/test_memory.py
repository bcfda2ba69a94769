import sys

import numpy as np
import pytest

import opc
from opc.runtime import _native
from support import RUNNABLE, assert_same, normal
from support.arrays import Fenced


def fenced(array, *, at_end):
    return Fenced(np.ascontiguousarray(array), at_end=at_end).array


def accesses(x):
    flat = x.reshape(-1)
    joined = np.concatenate([x, x + 1], 1).reshape(-1)[1:]
    return x + 1, flat[::-1], flat[::2], flat[::-3], flat[::9], x.T, np.stack([x, x], -1), joined


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_nothing_outside_an_array_is_touched(dtype, target):
    jitted = opc.jit(accesses, target=target)
    for shape in ((37, 19), (3, 5), (33, 17), (16, 64)):
        for at_end in (False, True):
            x = fenced(abs(normal(*shape) * 9).astype(dtype), at_end=at_end)
            expected = accesses(x)
            outs = tuple(fenced(np.zeros(y.shape, y.dtype), at_end=at_end) for y in expected)
            assert_same(jitted(x, out=outs), expected)


def test_a_buffer_is_reused_only_after_every_view_of_it_is_gone():
    increment, x = opc.jit(lambda x: x + 1), np.zeros(123_456, np.float32)
    first = increment(x)
    address, view = first.ctypes.data, first[5:]
    del first
    second = increment(x + 1)
    assert (view == 1).all() and second.ctypes.data != address
    del view
    assert increment(x).ctypes.data == address and address % 64 == 0


def test_the_pool_is_bounded():
    limit = _native.describe_pool()[1]
    ones = opc.jit(lambda n: opc.ones(n, dtype=opc.uint8))
    results = [ones(limit // 5) for _ in range(7)]
    del results
    assert limit // 2 < _native.describe_pool()[0] <= limit


def test_a_call_leaks_no_references():
    jitted, x, out = opc.jit(lambda d, k: [d["x"] * k]), normal(5), normal(5)
    jitted({"x": x}, 2.0, out=[out])
    before = sys.getrefcount(x), sys.getrefcount(out), sys.getrefcount(x.dtype)
    for _ in range(100):
        jitted({"x": x}, 2.0, out=[out])
        jitted({"x": x}, k=2.0)
    assert (sys.getrefcount(x), sys.getrefcount(out)) == before[:2]
    assert abs(sys.getrefcount(x.dtype) - before[2]) < 50
