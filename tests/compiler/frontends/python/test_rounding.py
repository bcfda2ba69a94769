"""Where a 16-bit float, which is computed in float32, must be seen as it is stored."""

import numpy as np
import pytest

import opc
from support import assert_like_numpy, assert_same
from support.scenarios import Box, like_plain

pytestmark = pytest.mark.every_target

STORES = {
    "*=": lambda a, b: a.__imul__(b),
    "out=": lambda a, b: np.multiply(a, b, out=a),
    "a slice": lambda a, b: a[::-1].__setitem__(slice(None), (a * b)[::-1]),
    "an element": lambda a, b: a.__setitem__(0, a[0] * b[0]),
    "a mask": lambda a, b: a.__setitem__(a > 2, a[0] * b[0]),
    "indices": lambda a, b: a.__setitem__([1, 0], (a * b)[::-1]),
    "copyto": lambda a, b: np.copyto(a, a * b),
    "fill": lambda a, b: a.fill(a[0] * b[0]),
    "add.at": lambda a, b: np.add.at(a, [0, 1], b * 218),
}


@pytest.mark.parametrize("dtype", [np.float16, opc.bfloat16])
@pytest.mark.parametrize("name", STORES)
def test_what_is_read_back_is_what_the_array_holds(name, dtype):
    def read_back(a, b):
        own = a.copy()
        STORES[name](a, b)
        STORES[name](own, b)
        return a.astype(np.float32), own.astype(np.float32), np.isinf(a).any()

    a, b = np.array([300, 1.1], dtype), np.array([300, 1.3], dtype)
    found = opc.jit(read_back)(a, b)
    assert a[0] > 300
    assert_same(found, (a.astype(np.float32), a.astype(np.float32), np.isinf(a).any()))


def test_a_result_too_large_for_16_bits_is_infinite_to_whoever_asks():
    assert_like_numpy(
        lambda a: (a * a, np.isinf(a * a), np.isfinite(a * a), np.nan_to_num(a * a)),
        np.float16([300, 1]),
    )


def test_a_value_that_is_not_stored_keeps_its_range():
    assert_same(opc.jit(lambda a: a * a / a)(np.float16([300])), np.float16([300]))


def test_a_conversion_to_its_own_dtype_rounds_and_so_does_a_new_array():
    def converted(a):
        made = np.array(a * a, a.dtype), np.asarray(a * a, a.dtype), np.full(2, a[0] * a[0])
        return [x.astype(np.float32) for x in (*made, (a * a).astype(a.dtype, copy=False))]

    assert_like_numpy(converted, np.float16([1.1, 300]))


@like_plain
def test_an_array_that_is_put_in_state_is_read_back_as_it_is_stored(jit):
    state = Box(w=np.float16([1.1, 1.3]), items={})

    @jit
    def step():
        state.w = state.w * state.w
        state.items["cube"] = state.w * state.w[0]
        return state.w.astype(np.float32), state.items["cube"].astype(np.float32)

    yield from (step() for _ in range(2))


def test_an_update_of_a_part_rounds_the_whole_array():
    def updated(a):
        square = a * a
        square[1] = 0
        return square.astype(np.float32)

    assert_like_numpy(updated, np.float16([1.1, 2, 300]))


def test_rounding_asks_nothing_about_the_sizes():
    def f(x):
        return x[:, ::2].reshape(-1) * 2, x.astype(np.float16, copy=False) * 2

    assert_same(opc.compile(f, "f16[n,m]")(x := np.ones((2, 3), np.float16)), f(x))
