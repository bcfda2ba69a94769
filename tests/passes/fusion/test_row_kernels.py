"""Reductions inside kernels: what fuses, and that every form of loop gives NumPy's result."""

import numpy as np
import pytest

import opc
from benchmarks.workloads import SIZES, WORKLOADS
from opc.dialects import text
from support import assert_same, normal

pytestmark = pytest.mark.every_target

KERNELS = {
    "softmax": 1,
    "layer_norm": 1,
    "add_rms_norm": 1,
    "nearest_centroid": 1,
    "layer_norm_backward": 2,
    "cross_entropy_grad": 2,
    "column_standardize": 5,
}


def assert_close(actual, expected):
    pairs = (
        zip(actual, expected, strict=True) if isinstance(actual, tuple) else [(actual, expected)]
    )
    for found, wanted in pairs:
        assert found.shape == np.shape(wanted)
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-4)


@pytest.mark.parametrize("name", KERNELS)
def test_plain_formulas_fuse_and_need_little_workspace(name, host_target):
    workload = WORKLOADS[name]
    jitted = opc.jit(lambda *arrays: workload.formula(opc, *arrays))
    for size in (SIZES["M"], (61, 523), (300, 17), (3, 20_000)):
        arrays = workload.inputs(*size)
        exact = [x.astype("f8") if x.dtype.kind == "f" else x for x in arrays]
        assert_close(jitted(*arrays), workload.formula(np, *exact))
    first, arrays = jitted.programs[0], workload.inputs(*SIZES["M"])
    # So few rows would leave a GPU idle, if one team took each run of them.
    sums_apart = name == "layer_norm_backward" and not host_target.startswith("cpu")
    assert len(first.kernels) == KERNELS[name] + sums_apart
    assert first.workspace_size(*arrays) < 1 << 20
    for stage in ("fused", "kernel"):
        assert text.show(text.parse(first.ir(stage))) == first.ir(stage)


@pytest.mark.cpu_only
def test_a_costly_value_is_kept_for_the_row_and_a_cheap_one_is_not():
    def kernel(name):
        return opc.compile(
            lambda *xs: WORKLOADS[name].formula(opc, *xs), *WORKLOADS[name].inputs(64, 2048)
        ).ir("kernel")

    assert kernel("softmax").count("graph.exp") == 1
    assert "kernel.scratch" not in kernel("layer_norm")


@pytest.mark.cpu_only
def test_short_rows_share_a_vector_and_columns_are_read_in_order():
    short = opc.compile(
        lambda x: x / x.sum(1, keepdims=True), "f32[1000,3]", target="cpu:x86-64-v3"
    )
    assert "kernel.for over [i0 < 8] lanes 8" in short.ir("kernel")
    columns = opc.compile(lambda x: x.sum(0), "f32[1024,512]", target="cpu:x86-64-v3").ir("kernel")
    assert "kernel.parallel over [i0_run < 32]" in columns and "[i1 < 512] lanes 8" in columns


@pytest.mark.cpu_only
def test_one_long_reduction_is_shared_among_threads():
    assert "kernel.parallel over [i0 < 128]" in opc.compile(lambda x: x.sum(), "f32[1048576]").ir(
        "kernel"
    )


FORMULAS = """
x - x.max(1, keepdims=True), x.min(1), x.sum(0), x.sum(), x.argmax(1), x.argmin(0)
x * x.sum(1, keepdims=True) - x.sum(0), (x * x.max(1)[:, None]).sum(0), (x - x.min()).max(0)
np.concatenate([x, -x[:, 1:]], 1) * x.sum(1, keepdims=True), np.concatenate([x.sum(1), x.max(0)])
np.concatenate([x, x + 1], 1).sum(1), np.pad(x, 1).max(0), np.roll(x - x.sum(1)[:, None], 1, 0)
(x[:, None] - x[None, :4]).max(2).argmin(1), (x[:, :, None] * x[0]).sum(1).sum(1), x.T.sum(1)
(y := x // 3 + x // 5) - y.sum(1, keepdims=True) * (y // 2).max(1, keepdims=True), y.sum(0)
x.cumsum(0), x.cumsum(1), (x - x.max(1, keepdims=True)).cumsum(1).sum(1), x.ravel().cumsum()
np.take_along_axis(x * 2 - x.sum(1)[:, None], x.argmax(1)[:, None], 1), np.take(x, x[0] % 2, 0)
np.take(x[0] + 1, x % 2 - 1).sum(1), np.take(x.sum(1), x % 2)
np.bincount(x.ravel() % 5, minlength=5)
np.stack([x - x.max(1, keepdims=True), x], -1).reshape(x.shape[0], -1), x.reshape(-1, 1).sum(1)
(z := np.stack([x, x + 1, -x])) - z.sum(2, keepdims=True), z.sum(1), z.max((0, 2))
(y := x // 3).sum(1) + y.argmin(1) * (y * (x - x.max(1, keepdims=True))).sum(1) - (y * x).min(1)
(z := np.stack([x, x + 1, -x])) * z.min((1, 2))[:, None, None]
"""


@pytest.mark.every_target(instruction_sets=True)
@pytest.mark.parametrize("line", FORMULAS.strip().splitlines())
def test_every_form_of_loop_is_exact_on_integers(line):
    function = eval(f"lambda x: ({line},)", {"np": np})
    symbolic = opc.jit(function)
    for shape in ((70, 131), (33, 3), (4, 70), (2, 2)):
        x = (normal(*shape) * 20).astype("i8")
        assert_same(symbolic(x), function(x), str(shape))
        if shape[0] in (33, 4):
            assert_same(
                opc.jit(function)(np.asfortranarray(x)),
                function(x),
                f"static {shape}",
            )


def test_a_row_is_still_finished_when_it_has_no_elements():
    function = opc.compile(
        lambda x: (x - (s := x.sum(1, keepdims=True)), s + 1, x.sum(0)), "f32[n,m]"
    )
    for shape in ((5, 0), (0, 5), (0, 0)):
        x = np.zeros(shape, "f4")
        assert_same(function(x), (x, np.ones((shape[0], 1), "f4"), x.sum(0)))


@pytest.mark.cpu_only
def test_a_reduction_of_everything_does_not_make_its_reader_serial():
    report = opc.compile(lambda x: x.var(), "f32[1000,200]").explain()
    reading_x = [kernel for kernel in report.split("\nkernel ")[1:] if " x (" in kernel]
    assert len(reading_x) == 2 and all("on all threads" in kernel for kernel in reading_x)


def test_a_reduction_of_unknown_length_is_not_left_to_one_thread():
    program = opc.compile(lambda x: x / x.sum(), "f32[n]")
    assert len(program.kernels) == 3
    assert_same(program(np.ones(1 << 16, "f4")), np.full(1 << 16, 2**-16, "f4"))


def test_partial_sums_are_read_as_they_grow_when_rows_share_a_vector():
    def function(x, w):
        return np.maximum(x[:, :, None, :], w.T).sum(-1).sum(1)

    x, w = (normal(9, 40, 128) * 9).round(), (normal(128, 32) * 9).round()
    assert_same(opc.compile(function, "f32[b,t,128]", w)(x, w), function(x, w))


def test_masks_made_of_indices_hold_at_any_distance():
    def function(x, labels):
        i, j = opc.arange(x.shape[0])[:, None], opc.arange(x.shape[1])
        near = [j > i, j - i <= 2, j - 3 == i, j < labels, labels == j, labels <= j]
        n = x.shape[0] * x.shape[0] * x.shape[0]
        far = [j + n * n > i, i > j + n * n, j + (2**63 - 9) > i]
        return tuple(np.where(mask, x, 0) for mask in (*near, *far))

    x = normal(64, 37)
    labels = np.resize([-(2**63), -(2**32), -1, 0, 5, 36, 37, 2**32 + 5, 2**63 - 1], (64, 1))
    assert_same(opc.compile(function, "f32[n,37]", "i64[n,1]")(x, labels), function(x, labels))
