"""Arrays in the other byte order, as a FITS file gives them."""

import tracemalloc

import numpy as np
import pytest
import torch

import opc
from support import assert_same, normal
from support.scenarios import Box, like_plain

pytestmark = pytest.mark.every_target


def big(*shape, dtype=">f8"):
    return (10 * normal(*shape)).astype(dtype)


@pytest.mark.parametrize("dtype", [">f8", ">f4", ">f2", ">i2", ">i8"])
@like_plain
def test_an_argument_gives_numpys_results_beside_native_ones(jit, dtype):
    f = jit(lambda x, y: (x + y, x.max(0), x.T.argmin(1), x.dtype.str, x.dtype == y.dtype))
    x = big(4, 6, dtype=dtype)
    native = x.astype(x.dtype.newbyteorder())
    yield from (f(a, b) for a, b in ((native, native), (x, native), (x, x), (native, x)))
    yield f(x[::-1, ::2], x[:, 1::2])


@like_plain
def test_each_result_has_the_order_that_numpy_gives_it(jit):
    @jit
    def f(x, at):
        kept = x.copy(), x[at], np.zeros_like(x), np.tile(x, 2), x.T.reshape(-1), x[0, 0]
        asked = (x * 2).astype(x.dtype), np.asarray(x, float), opc.astype(x + 1, ">f4")
        made = np.zeros(3, ">f4")
        made += x[0]
        return (
            kept,
            asked,
            made,
            np.concatenate([x, x]),
            np.cumsum(x, dtype=x.dtype),
            x.astype(float, copy=False) is x,
        )

    yield f(big(2, 3), np.array([1, 0], ">i4"))


@like_plain
def test_updates_and_views_reach_the_callers_memory(jit):
    state = Box(w=big(3), table=np.zeros(3, [("id", ">i2"), ("flux", ">f4")]))

    @jit
    def f(x, out):
        x[1:] += state.w[1:]
        state.w *= 2
        np.multiply(x, 3, out=out)
        return x, x[::-1]

    x = big(3)
    for _ in range(2):
        same, view = f(x, state.table["flux"])
        view[0] = 7
        yield same is x, x, view, state.w, state.table["flux"], state.table["id"]


def test_a_program_takes_either_order_for_its_inputs_and_for_out():
    def step(x, total):
        total += x
        return x * 2

    x, total, out = big(5), np.ones(5, ">f8"), np.empty(5, ">f8")
    for f in (opc.compile(step, "f64[n]", "f64[n]"), opc.compile(step, x, total), opc.jit(step)):
        total[:], out[:] = 1, 0
        assert f(x, total, out=out) is out
        assert_same([out * 1, total * 1, f(x * 1, total * 1)], [x * 2, x + 1, x * 2])
    with pytest.raises(opc.DTypeError, match="only this machine's byte order"):
        opc.compile(lambda x: x.astype(">f4"), "f32[n]")


def test_every_other_way_in_takes_one():
    x = big(2, 3)
    native, fixed = x * 1, opc.constant(x)
    assert_same(opc.abs(x), abs(native))
    assert_same(opc.grad(lambda v: (v * v).sum())(x) * 1, 2 * native)
    assert_same(opc.vjp(lambda v: v * x, x)[1](x)[0], native * native)
    assert_same(opc.compile(lambda v: v * x + fixed, "f64[2,3]")(native), native * native + native)
    assert_same(opc.to_device(x.T, "gpu-sim:32").numpy(), native.T)
    assert_same(opc.jit(lambda v: v + 1)(memoryview(x)), native + 1)
    assert_same(opc.astype(native, ">f4"), x.astype(">f4"))
    tensors = opc.jit(lambda t: (t + x, t.astype(">f8")))(torch.from_numpy(native))
    assert_same([t.numpy() for t in tensors], [2 * native, native])


def test_a_column_costs_only_its_own_elements():
    column, f = np.zeros((1000, 1000), ">f8")[:, 3], opc.jit(lambda x: x + 1)
    f(column)
    tracemalloc.start()
    try:
        assert f(column).sum() == 1000 and tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()
