"""Matmuls of 16-bit floats, by each instruction's lane layout."""

import re

import ml_dtypes
import numpy as np
import pytest

import opc
from support import normal
from support.expressions import whole_numbers
from support.matmuls import assert_exact, named
from support.matrix_cores import cores  # noqa: F401

pytestmark = pytest.mark.every_target(gpu=True)

SIZES = [(128, 32, 128), (5, 7, 3), (130, 72, 136), (33, 100, 65), (4, 0, 4), (1, 1, 1)]

LAYOUTS = {
    "rows by rows": (lambda a, b: (a @ b).astype(a.dtype), "bf16[m,k]", "bf16[k,n]"),
    "columns by columns": (lambda a, b: a.T @ b.T, "f16[k,m]", "f16[n,k]"),
}


def instruction(program):
    found = re.search(r"opc_(mfma|wmma|mma)_\w+|OPC_WGMMA", program.source)
    return found and found[0]


def test_each_kind_of_core_runs_its_own_instruction(cores, request):  # noqa: F811
    (jitted := opc.jit(lambda a: a @ a))(np.ones((32, 32), "f2"))
    names = {"gfx11": "opc_wmma_f16x16", "gfx12": "opc_wmma_f16x8", "none": None}
    names["mma"] = "opc_mma_f16x8"
    names["own"] = {"gpu-sim:32": "opc_mma_f16x8", "gpu-sim:64": "opc_mfma_f16x4"}.get(cores)
    if cores.startswith("gpu-sim"):
        assert instruction(jitted.programs[0]) == names[request.node.callspec.params["cores"]]
    else:
        assert instruction(jitted.programs[0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_size_is_exact(layout, cores):  # noqa: F811
    function, *specs = LAYOUTS[layout]
    assert_exact(function, specs, named("mkn", SIZES, cores), cores)


def gate(x, a, b, bias):
    return np.maximum(x @ a.T + bias, 0) * (x @ b.T)


def looked_up(table, w):
    return table[np.arange(40) * 7 % 50] @ w


CASES = {
    "the largest tile": (lambda a, b: a @ b.mT, "f16[140,128,16]", "f16[140,128,16]"),
    "a few rows": (lambda a, b: a @ b, "f16[3,64]", "f16[64,520]"),
    "a computed factor": (lambda a, b: (a + 1) @ b.T, "f16[130,72]", "f16[200,72]"),
    "a constant factor": (lambda a: a @ np.full((24, 20), 2, "f2"), "f16[40,24]"),
    "two with an epilogue": (gate, "f16[70,12]", "f16[48,12]", "f16[48,12]", "f16[48]"),
    "gathered rows": (looked_up, "f16[50,24]", "f16[24,40]"),
    "views": (lambda a, b: a[1:, ::2] @ b[::-1, 3:], "f16[41,60]", "f16[30,50]"),
    "runs of the depth": (lambda a, b: a.T @ b, "f16[1100,20]", "f16[1100,24]"),
}


@pytest.mark.parametrize("case", CASES)
def test_factors_and_epilogues_fuse(case, cores):  # noqa: F811
    function, *specs = CASES[case]
    assert_exact(function, specs, [{}], cores)


@pytest.mark.parametrize(("channels", "padding"), [(3, 1), (32, 1), (8, 0)])
def test_a_convolution_is_exact(channels, padding, cores):  # noqa: F811
    def convolved(x, w):
        return opc.nn.conv(x, w, padding=padding)

    x, w = whole_numbers(2, channels, 9, 10), whole_numbers(24, channels, 3, 3)
    expected = opc.jit(convolved, target="cpu")(x, w)
    np.testing.assert_array_equal(opc.jit(convolved)(x.astype("f2"), w.astype("f2")), expected)


@pytest.mark.parametrize(("dtype", "has_cores"), [("bf16", True), ("f16", True), ("f32", False)])
def test_only_16_bit_floats_take_matrix_cores_and_they_need_no_copy(dtype, has_cores, host_target):
    program = opc.compile(lambda a, b: a @ b, *[f"{dtype}[2048,2048]"] * 2, target=host_target)
    assert bool(instruction(program)) == has_cores
    assert len(re.findall(r"^OPC_KERNEL", program.source, re.MULTILINE)) == 1


@pytest.mark.every_target(sampled=False)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("rows", [1, 40])
def test_a_computed_operand_is_rounded_on_every_target(dtype, rows):
    x, picks = normal(rows, 32).astype(dtype), np.eye(32, dtype=dtype)
    found = opc.jit(lambda x, w: opc.matmul(x / 3, w).astype("f4"))(x, picks)
    np.testing.assert_array_equal(found, (x.astype("f4") / 3).astype(dtype).astype("f4"))
