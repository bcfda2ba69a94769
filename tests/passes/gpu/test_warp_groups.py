"""Hopper's `wgmma`, and the copies that feed it."""

import ml_dtypes
import numpy as np
import pytest

import opc
from opc.runtime import targets
from opc.runtime.targets import Feature
from support import normal
from support.expressions import whole_numbers
from support.matmuls import assert_exact

pytestmark = pytest.mark.every_target(gpu=True)


@pytest.fixture(autouse=True)
def _has_groups(host_target):
    if not targets.parse(host_target).has(Feature.WGMMA):
        pytest.skip("this target has no such instruction")


def gate(x, a, b):
    return np.maximum(x @ a.T, 0) * (x @ b)


# With the number of factors that are copied without passing through registers.
CASES = {
    "more steps than slots": (lambda a, b: a @ b, 2, "f16[64,320]", "f16[320,64]"),
    "both transposed, and ragged": (lambda a, b: a.T @ b.T, 2, "f16[136,72]", "f16[40,136]"),
    "the largest tile": (lambda a, b: a @ b, 2, "f16[132,128,40]", "f16[132,40,128]"),
    "a computed factor": (lambda a, b: (a + 1) @ b, 1, "f16[70,200]", "f16[200,48]"),
    "lines that are not aligned": (lambda a, b: a @ b, 1, "f16[40,136]", "f16[136,35]"),
    "two matmuls": (gate, 4, "f16[40,72]", "f16[48,72]", "f16[72,48]"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_matmul_is_exact(case, host_target):
    function, copies, *specs = CASES[case]
    source = assert_exact(function, specs, [{}], host_target).source
    assert "OPC_WGMMA" in source and source.count("opc_start_copy(&") == copies


def test_a_convolutions_padding_is_copied_as_zeros():
    def convolved(x, w):
        return opc.nn.conv(x, w, padding=1)

    x, w = whole_numbers(1, 8, 7, 9), whole_numbers(40, 8, 3, 3)
    found = (jitted := opc.jit(convolved))(x.astype("f2"), w.astype("f2"))
    np.testing.assert_array_equal(found, opc.jit(convolved, target="cpu")(x, w))
    assert jitted.programs[0].source.count("opc_start_copy(&") == 2


@pytest.mark.parametrize(
    ("keys", "features", "dtype", "tolerance"),
    [(200, 64, np.float16, 4e-3), (150, 128, ml_dtypes.bfloat16, 4e-2)],
)
def test_attention_and_its_gradient_take_several_steps(keys, features, dtype, tolerance):
    def both(q, k, v, g):
        y, back = opc.vjp(opc.nn.attention, q, k, v)
        return y, *back(g)

    xs = [normal(1, n, features, seed=k).astype(dtype) for k, n in enumerate((70, keys, keys, 70))]
    found = (jitted := opc.jit(both))(*xs)
    assert jitted.programs[0].source.count("OPC_PANELS(") > 4
    exact = opc.jit(both, target="cpu")(*(x.astype("f8") for x in xs))
    for ours, wanted in zip(found, exact, strict=True):
        np.testing.assert_allclose(ours.astype("f8"), wanted, tolerance, tolerance)
