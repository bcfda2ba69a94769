"""Rows whose last sweep goes with a sweep of the next row."""

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.arrays import Fenced

pytestmark = [pytest.mark.every_target(instruction_sets=True), pytest.mark.cpu_only]


def shares(x):
    peak = x.max(1, keepdims=True)
    root = np.sqrt((peak - x) * (peak - x))
    return np.where(peak > 0, root, x) / (1 + root.sum(1, keepdims=True)), peak


def test_every_row_of_a_block_is_stored_once_and_may_replace_its_source():
    program = opc.compile(shares, "f32[m,n]")
    assert "_block" in program.ir("kernel")
    for rows, columns in ((0, 5), (1, 700), (2, 1), (16, 130), (17, 16), (50, 531)):
        x = np.round(normal(rows, columns) * 9)
        given, peaks = Fenced(x, at_end=True), np.empty((rows, 1), np.float32)
        assert_same(program(given.array), shares(x))
        program(given.array, out=(given.array, peaks))
        assert_same((given.array, peaks), shares(x))
        assert given.is_alone()
