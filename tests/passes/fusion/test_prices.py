"""Fusion weighs repeated work against traffic at each target's own prices."""

import ml_dtypes
import numpy as np
import pytest

import opc
from support import assert_same, normal


def gates(x):
    i, f, z, o = np.split(x, 4, axis=-1)
    i, f, o = (1 / (1 + np.exp(-gate)) for gate in (i, f, o))
    return i, f, np.tanh(z), o


def lstm_cell(x, c):
    i, f, z, o = gates(x)
    c = f * c + i * z
    return o * np.tanh(c), c


def lstm_backward(x, c, dh, dc):
    i, f, z, o = gates(x)
    t = np.tanh(f * c + i * z)
    dc = dc + dh * o * (1 - t * t)
    dx = dc * z * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - z * z), dh * t * o * (1 - o)
    return np.concatenate(dx, axis=-1), dc * f


def lstm_pullback(x, c, dh, dc):
    return opc.vjp(lstm_cell, x, c)[1]((dh, dc))


def summary(backward, target):
    x, c = (np.empty((4096, n), ml_dtypes.bfloat16) for n in (4096, 1024))
    return opc.compile(backward, x, c, c, c, target=target).explain().splitlines()[1]


@pytest.mark.parametrize("backward", [lstm_backward, lstm_pullback])
def test_on_a_gpu_an_lstm_cells_backward_moves_only_its_arguments_and_results(backward):
    assert summary(backward, "gpu-sim:64") == "1 kernel, 101 MB moved, 0 bytes of workspace"


def test_a_cpu_stores_the_gates_rather_than_compute_them_twice():
    assert summary(lstm_backward, "cpu").startswith("2 kernels, 294 MB moved")


@pytest.mark.every_target(gpu=True, sampled=2)
@pytest.mark.parametrize("specs", [("f32[37,52]", "f32[37,13]"), ("f32[n,4*h]", "f32[n,h]")])
def test_a_result_that_is_stored_in_sections_has_numpys_values(specs, host_target):
    program = opc.compile(lstm_backward, specs[0], *[specs[1]] * 3, target=host_target)
    arrays = normal(37, 52), *normal(3, 37, 13)
    assert len(program.kernels) == 1
    for found, wanted in zip(program(*arrays), lstm_backward(*arrays), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-6)


def uneven(x, y):
    return np.concatenate([y[:, :3], x * 2, y[:, 3:]], axis=1), x * 2 + 1


def along_rows(x, y):
    return np.concatenate([x + y, x * y]) + np.arange(12, dtype="f4")[:, None], x - y


def of_two_lengths(x, y):
    return np.hstack([x, -x]), np.hstack([x, y, x * y]), x + y


def beside_a_reduction(x, y):
    centred = x - y.sum(axis=1, keepdims=True)
    return np.hstack([centred, x * y]), centred * 2


def beside_a_matmul(x, y):
    return np.hstack([x @ y, x * y]), x + y


def in_place(x, y):
    both = np.hstack([x + y, x - y])
    x *= y
    return both


@pytest.mark.every_target(gpu=True, sampled=2)
@pytest.mark.parametrize(
    "function", [uneven, along_rows, of_two_lengths, beside_a_reduction, beside_a_matmul, in_place]
)
def test_sections_share_a_kernel_only_where_every_value_is_kept(function):
    mine = (normal(2, 6, 6) * 9).round()
    theirs = mine.copy()
    assert_same([opc.jit(function)(*mine), mine], [function(*theirs), theirs])
