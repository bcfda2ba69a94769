"""What is packed, and what must not be."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opc
from support import assert_same
from support.expressions import whole_numbers


def test_a_users_body_never_sees_the_zeros_of_the_last_panel():
    divide = opc.define_op("divide_by", body="out = a / b;")
    opc.register_op("divide_by", "int32", body="out = a / b;")
    w, x = opc.constant(np.full((64, 70), 7, np.int32)), whole_numbers(3, 64, dtype=np.int32)
    assert_same(opc.jit(lambda x: x @ divide(100, w))(x), x @ (100 // w))


def test_constants_of_a_custom_dtype_stay_where_they_are():
    rgb = opc.register_dtype("rgb", np.dtype([(name, "u1") for name in "rgb"]))
    opc.register_op("cast", rgb, result=opc.float32, body="out = a.g;")
    green, x = np.abs(whole_numbers(64, 70)), whole_numbers(3, 64)
    (w := np.zeros(green.shape, rgb.numpy))["g"] = green
    w = opc.constant(w)
    assert_same(opc.jit(lambda x: x @ opc.astype(w, opc.float32))(x), x @ green)


@pytest.mark.parametrize("taps", [8, 128])
def test_the_taps_of_an_input_are_not_taken_for_weights(taps):
    x, gains = whole_numbers(2000), whole_numbers(3, 1, 1)
    program = opc.compile(lambda x: (sliding_window_view(x, taps)[::2] * gains).sum(-1), x)
    assert_same(program(x), (sliding_window_view(x, taps)[::2] * gains).sum(-1))
    assert program.workspace_size(x) == 0


def many_short_runs(x, w):
    taps = sliding_window_view(x, 2047, axis=0)[:, :, ::2].mT.reshape(-1, 4096)
    return taps.astype(np.int32) @ w.astype(np.int32)


def test_scratch_fits_a_small_stack():
    deep = opc.constant(np.ones((65536, 2), np.float32))
    programs = [
        opc.compile(many_short_runs, "u8[10302,4]", "i8[4096,16]"),
        opc.compile(lambda x: np.maximum(x, 0) @ deep, "f32[256,65536]"),
    ]
    for program in programs:
        assert sum(map(int, re.findall(r"char \w+\[(\d+)\]", program.source))) < 600_000
