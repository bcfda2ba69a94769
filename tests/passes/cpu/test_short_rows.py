"""Short rows, which are transposed so that a vector holds several, or else taken in pairs."""

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.arrays import Fenced
from support.expressions import whole_numbers

pytestmark = [pytest.mark.every_target(instruction_sets=True), pytest.mark.cpu_only]

LENGTHS = 2, 3, 4, 5, 6, 7, 8, 11, 17


def centred(arrays):
    return [x - x.max(1, keepdims=True) for x in arrays]


@pytest.mark.parametrize(
    "dtype", ["f4", *(pytest.param(x, marks=pytest.mark.full) for x in ("i1", "i2", "f8"))]
)
def test_each_length_of_row_is_right_and_stays_inside_its_arrays(dtype):
    name = np.dtype(dtype).name
    program = opc.compile(centred, [f"{name}[n,{length}]" for length in LENGTHS])
    assert "packed back" in program.ir("kernel")
    for rows in (0, 1, 7, 16, 37, 150):
        arrays = [whole_numbers(rows, length, dtype=dtype) for length in LENGTHS]
        for at_end in (False, True):
            given, outs = ([Fenced(x, at_end=at_end) for x in arrays] for _ in range(2))
            program([x.array for x in given], out=[x.array for x in outs])
            assert_same([x.array for x in outs], centred(arrays))
            assert all(x.is_alone() for x in outs)


def test_rows_that_are_updated_in_place_are_read_before_they_are_written():
    def rotate(x):
        x[...] = np.stack([x[:, 1] + 1, x[:, 2] * 2, x[:, 0] - x[:, 1]], 1)

    x = whole_numbers(1001, 3)
    expected, jitted = x.copy(), opc.jit(rotate)
    rotate(expected)
    jitted(x)
    assert_same(x, expected)
    assert "packed back" in jitted.programs[0].ir("kernel")


def test_an_update_of_some_columns_leaves_the_others_alone():
    def shift(x):
        x[:, 1:] += x[:, :1]

    x = whole_numbers(1001, 7)
    expected = x.copy()
    shift(expected)
    opc.jit(shift)(x)
    assert_same(x, expected)


def test_rows_that_go_in_pairs_are_each_done_once_however_many_there_are():
    def centre(x):
        x -= x.sum(1, keepdims=True) + x.max(1, keepdims=True)

    jitted = opc.jit(centre)
    for rows in (101, 200, 3, 2, 77):
        x = whole_numbers(rows, 100)
        centre(expected := x.copy())
        jitted(x)
        assert_same(x, expected)
    assert all(program.ir("kernel").count(": f32[], f32[] {") >= 3 for program in jitted.programs)


def test_indices_that_are_wider_than_the_loop_are_transposed_a_register_at_a_time(monkeypatch):
    def twice(x):
        return np.stack([x.argmin(1)] * 2, 1)

    monkeypatch.setenv("CC", "cc -Wall -Wextra -Werror")
    x = whole_numbers(67, 12)
    assert_same(opc.jit(twice)(x), twice(x))


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8"])
def test_transposing_a_few_columns_back_reads_no_scratch_that_was_not_written(dtype, monkeypatch):
    def twice(x):
        return np.stack([x, x], -1)

    monkeypatch.setenv("CC", "cc -Wall -Wextra -Werror")
    x = np.broadcast_to(whole_numbers(17, 12, 3, dtype=dtype)[:, :1], (17, 12, 3))
    assert_same(opc.jit(twice)(x), twice(x))


def test_the_columns_of_a_tile_are_not_those_of_a_recurrence_around_it():
    def function(x):
        for i in range(1, x.shape[1]):
            x[:, i, :, 0] = x[:, i - 1, :, 1]
            x[:, i] = x[:, i] * 2 + y[:, i]

    x, y = normal(17, 20, 40, 2), normal(17, 20, 40, 2, seed=1)
    function(wanted := x.copy())
    opc.jit(function)(x)
    assert_same(x, wanted)
