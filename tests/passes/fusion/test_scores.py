"""Attention stores no scores, forward or backward, however it is written."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import opc
from opc import nn
from opc.compiler import pipeline
from opc.compiler.api.compile import to_graph
from opc.dialects import kernel
from opc.passes.analysis.matmul_nests import has_scores
from opc.runtime import targets
from support import RUNNABLE, assert_same, normal
from support.attention import distance, softmax
from support.matmuls import arguments, as_tuple, assert_fills, marked

QKV = "f32[h,n,8]", "f32[h,m,8]", "f32[h,m,6]"

CPU = "cpu:x86-64-v3"


def scores(q, k):
    return q @ k.mT * 0.25


def causal(q, k, v):
    return softmax(np.where(distance(s := scores(q, k)) >= 0, s, -np.inf)) @ v


def added_mask(q, k, v):
    s = scores(q, k)
    return softmax(s + np.triu(np.full(s.shape[-2:], -np.inf, q.dtype), 1)) @ v


def lower_triangle(q, k, v):
    s = scores(q, k)
    return softmax(np.where(np.tril(np.ones(s.shape[-2:], bool)), s, -np.inf)) @ v


def assigned_mask(q, k, v):
    s = scores(q, k)
    s[..., ~np.tri(*s.shape[-2:], dtype=bool)] = -np.inf
    return softmax(s) @ v


def window(q, k, v):
    s = scores(q, k)
    return softmax(np.where((distance(s) > -3) & (distance(s) < 40), s, -np.inf)) @ v


def divided_afterwards(q, k, v):
    s = np.where(distance(s := scores(q, k)) >= 0, s, -np.inf)
    e = np.exp(s - s.max(-1)[..., None])
    return e @ v / e.sum(-1)[..., None]


def split_heads(q, k, v):
    h, n, _ = q.shape
    split = (x.reshape(h, x.shape[1], 2, -1).transpose(0, 2, 1, 3) for x in (q, k, v))
    return causal(*split).transpose(0, 2, 1, 3).reshape(h, n, -1)


def with_logsumexp(q, k, v):
    s = scores(q, k)
    peak = s.max(-1, keepdims=True)
    e = np.exp(s - peak)
    return e / e.sum(-1, keepdims=True) @ v, np.log(e.sum(-1, keepdims=True)) + peak


def flattened_batch(q, k, v):
    """As PyTorch and ONNX spell it."""
    s = scores(q, k).reshape(1, *q.shape[:2], -1)
    return softmax(np.where(distance(s) >= 0, s, -np.inf)).reshape(s.shape[1:]) @ v


def sloped(q, k, v, slopes):
    s = scores(q, k)
    return softmax(s - slopes / 64 * abs(distance(s)).astype(s.dtype)) @ v


def blind_rows(q, k, v):
    """The first queries see no key, and give 0."""
    sees = distance(s := scores(q, k)) >= 3
    return np.where(sees, softmax(np.where(sees, s, -np.inf)), 0) @ v


def grouped_by_einsum(q, k, v):
    """The heads that share their keys lie within a query, and outside it in the scores."""
    weights = softmax(np.einsum("hqgd,hkd->hgqk", q, k) * 0.25)
    return np.einsum("hgqk,hke->hqge", weights, v)


WIDE = "f32[h,n,16]", "f32[h,m,16]", "f32[h,m,12]"

VARIANTS = {
    "causal": (causal, *QKV),
    "split heads": (split_heads, *WIDE),
    "bias": (lambda q, k, v, b: softmax(scores(q, k) + b) @ v, *QKV, "f32[n,m]"),
    # The others are left to the full suite.
    "plain": (lambda q, k, v: softmax(scores(q, k)) @ v, *QKV),
    "added mask": (added_mask, *QKV),
    "lower triangle": (lower_triangle, *QKV),
    "assigned mask": (assigned_mask, *QKV),
    "window": (window, *QKV),
    "divided afterwards": (divided_afterwards, *QKV),
    "flattened batch": (flattened_batch, *QKV),
    "blind rows": (blind_rows, *QKV),
    "padding": (
        lambda q, k, v, b: softmax(np.where(b > -1, scores(q, k), -np.inf)) @ v,
        *(*QKV, "f32[h,1,m]"),
    ),
    "soft cap": (lambda q, k, v: softmax(np.tanh(scores(q, k) / 3) * 3) @ v, *QKV),
    "slopes": (sloped, *QKV, "f32[h,1,1]"),
    "bias by distance": (
        lambda q, k, v, b: softmax((s := scores(q, k)) + b[:, distance(s) % 7]) @ v,
        *(*QKV, "f32[h,7]"),
    ),
    "dropped weights": (
        lambda q, k, v, b: np.where(b > -1, softmax(scores(q, k)) * 1.25, 0) @ v,
        *(*QKV, "f32[h,n,m]"),
    ),
    "shared keys": (causal, QKV[0], "f32[m,8]", "f32[m,6]"),
    "grouped heads": (causal, "f32[h,2,n,8]", "f32[h,1,m,8]", "f32[h,1,m,6]"),
    "grouped by einsum": (grouped_by_einsum, "f32[h,n,2,8]", *QKV[1:]),
    "shared scores": (causal, "f32[n,8]", "f32[m,8]", QKV[2]),
    "transposed result": (lambda q, k, v: causal(q, k, v).mT, *QKV),
    "transposed scores": (lambda q, k, v: (v.mT @ softmax(scores(k, q), -2)).mT, *QKV),
    "normalised result": (lambda q, k, v: softmax(causal(q, k, v)), *QKV),
    "residual": (lambda q, k, v: np.tanh(causal(q, k, v)) + q[..., :6], *QKV),
    "two values": (lambda q, k, v: ((p := softmax(scores(q, k))) @ v, p @ k), *QKV),
    "two scores": (lambda q, k, v: (softmax(scores(q, k)) - causal_weights(-q, k)) @ v, *QKV),
    "two layers": (lambda q, k, v: causal(causal(q, k, k), k, v), *QKV),
    "with its logsumexp": (with_logsumexp, *QKV),
    "column totals": (lambda q, k, v: ((p := softmax(scores(q, k))) @ v, p.sum((0, 1))), *QKV),
}


def causal_weights(q, k):
    return softmax(np.where(distance(s := scores(q, k)) >= 0, s, -np.inf))


def loss_of(function):
    return lambda *xs: sum(np.sin(y).sum() for y in as_tuple(function(*xs)))


def gradient_of(function):
    return opc.grad(loss_of(function), argnums=(0, 1, 2))


def at_sizes(specs, **sizes):
    return [
        spec[:3] + spec[3:].translate({ord(x): str(n) for x, n in sizes.items()}) for spec in specs
    ]


def lowered(function, specs, target, before=None):
    """Its operations, as they come to the pass of that name or else at the end."""
    module = to_graph(function, specs, {}).module
    for step in pipeline.passes(targets.parse(target)):
        if step.name == before:
            break
        step.apply(None, module)
    return list(module.walk())


def workspace(function, specs, target):
    found = (op for op in lowered(function, specs, target) if isinstance(op, kernel.WorkspaceOp))
    return sum(op.bytes.data.offset for op in found)


def attention_kernels(function, specs):
    ops = lowered(function, specs, "hip:gfx942", before="schedule-gpu")
    return sum(isinstance(op, kernel.ParallelOp) and has_scores(op) for op in ops)


def sizes_for(target):
    """A CPU stores the scores of shorter rows."""
    return {"h": 2, "n": 1061, "m": 1030} if target == "cpu" else {"h": 2, "n": 37, "m": 21}


@pytest.mark.every_target
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", marked(VARIANTS, 3))
def test_attention_gives_numpys_result(name, host_target):
    function, *specs = VARIANTS[name]
    arrays = arguments(specs := at_sizes(specs, **sizes_for(host_target)), {}, normal)
    expected = [y.astype("f4") for y in as_tuple(function(*(x.astype("f8") for x in arrays)))]
    assert_fills(opc.compile(function, *specs, target=host_target), arrays, expected, name, 2e-5)


@pytest.mark.every_target
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", marked(VARIANTS, 1))
def test_attentions_gradient_is_that_of_numpys_result(name, host_target):
    function, *specs = VARIANTS[name]
    arrays = arguments(specs := at_sizes(specs, **sizes_for(host_target)), {}, normal)
    found = opc.compile(gradient_of(function), *specs, target=host_target)(*arrays)
    exact = [x.astype("f8") for x in arrays]
    for k, gradient in enumerate(found):
        for seed in range(2):
            step = normal(*gradient.shape, dtype="f8", seed=9 + seed) * 1e-6
            ends = [[*exact[:k], exact[k] + x, *exact[k + 1 :]] for x in (step, -step)]
            slope = (loss_of(function)(*ends[0]) - loss_of(function)(*ends[1])) / 2
            assert abs((gradient * step).sum() - slope) < 1e-10 * np.linalg.norm(gradient)


@pytest.mark.every_target
@pytest.mark.full
def test_one_program_takes_any_lengths(host_target):
    def function(q, k, v):
        return nn.attention(q, k, v, causal=True, scale=0.25)

    forward = opc.compile(function, *QKV, target=host_target)
    backward = opc.compile(gradient_of(function), *QKV, target=host_target)
    exact = opc.compile(gradient_of(function), *(x.replace("32", "64") for x in QKV), target="cpu")
    all_sizes = [(1, 1, 1), (2, 19, 35), (0, 3, 4), (2, 0, 4), (2, 3, 0), (1, 70, 17)]
    for h, n, m in all_sizes + [(2, 530, 777), (1, 1100, 300)] * (host_target == "cpu"):
        arrays = arguments(QKV, {"h": h, "n": n, "m": m}, normal)
        wide = [x.astype("f8") for x in arrays]
        expected = causal(*wide) if m else np.zeros((h, n, 6))
        assert_fills(forward, arrays, [expected.astype("f4")], f"{h, n, m}", 2e-5)
        assert_fills(backward, arrays, [x.astype("f4") for x in exact(*wide)], f"{h, n, m}", 1e-4)


@pytest.mark.every_target
def test_a_query_that_sees_no_key_gives_nan_and_spoils_no_other(host_target):
    def function(q, k, v):
        return softmax(np.where(distance(s := scores(q, k)) >= 200 - hidden, s, -np.inf)) @ v

    sizes = sizes_for(host_target)
    hidden = 0 if host_target == "cpu" else 180
    arrays = arguments(specs := at_sizes(QKV, **sizes), {}, normal)
    found = opc.compile(function, *specs, target=host_target)(*arrays)
    assert np.isnan(found[:, : 200 - hidden]).all()
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found, function(*arrays), 2e-5, 2e-5)


@pytest.mark.every_target
def test_a_query_that_sees_no_key_gives_0_if_its_maximum_is_clamped(host_target):
    def function(q, k, v):
        s = np.where(distance(s := scores(q, k)) >= 3, s, -np.inf)
        e = np.exp(s - np.maximum(s.max(-1, keepdims=True), -1e4))
        return e @ v / np.maximum(e.sum(-1, keepdims=True), 1e-6)

    arrays = arguments(specs := at_sizes(QKV, h=1, n=37, m=21), {}, normal)
    found = opc.compile(function, *specs, target=host_target)(*arrays)
    assert not found[:, :3].any()
    np.testing.assert_allclose(found, function(*arrays), 2e-5, 2e-5)


@pytest.mark.every_target
@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")
def test_weights_that_a_mask_replaces_are_0_whatever_their_rows_are_divided_by(host_target):
    def function(q, k, v, divisors):
        sees = distance(s := scores(q, k)) >= 3
        peak = (s := np.where(sees, s, -np.inf)).max(-1, keepdims=True)
        e = np.exp(s - np.where(np.isfinite(peak), peak, 0))
        return [np.where(sees, e / x, 0) @ v for x in (e.sum(-1, keepdims=True), divisors)]

    arrays = [normal(1, 20, 16, seed=seed) for seed in range(3)]
    arrays.append(np.resize(np.float32([2, np.nan]), (20, 1)))
    found = opc.compile(function, *arrays, target=host_target)(*arrays)
    np.testing.assert_allclose(found, function(*arrays), 2e-5, 2e-5)


@pytest.mark.every_target
def test_powers_that_float16_cannot_hold_are_divided_before_they_round(host_target):
    def function(q, k, v):
        e = np.exp(scores(q, k) - -12)
        return e / e.sum(-1, keepdims=True) @ v

    arrays = [normal(1, 20, 16, dtype="f2", seed=seed) for seed in range(3)]
    found = opc.compile(function, *arrays, target=host_target)(*arrays)
    np.testing.assert_allclose(found, function(*(x.astype("f8") for x in arrays)), 2e-3, 2e-3)


@pytest.mark.every_target
def test_float16_weights_with_a_large_factor_do_not_overflow(host_target):
    def function(q, k, v, factors):
        return softmax(q @ k.mT) * factors @ v

    k = np.zeros((200, 16), "f2")
    k[-1, 0] = 3  # The maximum rises a little, in the last block of keys.
    arrays = np.ones((16, 16), "f2"), k, np.ones_like(k), np.full(200, 20000, "f2")
    found = opc.compile(function, *arrays, target=host_target)(*arrays)
    np.testing.assert_allclose(found, 20000, 2e-3)


def in_a_loop(q, k, v, steps):
    for _ in range(steps):
        q = q + causal(q, k, k)
    return causal(q, k, v)


def in_a_buffer(q, k, v, steps):
    found = np.zeros((q.shape[0], q.shape[1] + 2, 6), q.dtype)
    for h in range(steps):
        found[h, 1:-1] = causal(q[h], k[h], v[h])
    return found


@pytest.mark.every_target
@pytest.mark.full
@pytest.mark.parametrize(
    "function",
    [
        in_a_loop,
        in_a_buffer,
        lambda q, k, v, _: opc.vmap(causal)(q, k, v),
        lambda q, k, v, _: opc.checkpoint(causal)(q, k, v),
        lambda q, k, v, _: opc.jvp(causal, (q, k, v), (q, k, v))[1],
        lambda q, k, v, _: nn.dropout(causal_weights(q, k), opc.random.key(1), 0.25) @ v,
    ],
    ids=["loop", "buffer", "vmap", "checkpoint", "jvp", "dropout"],
)
def test_attention_composes_as_in_float64_whose_scores_are_stored(function, host_target):
    arrays = arguments(at_sizes(QKV, **sizes_for(host_target)), {}, normal)
    wide = [x.astype("f8") for x in arrays]
    for each in (function, gradient_of(function)):
        found = as_tuple(opc.jit(each, target=host_target)(*arrays, np.array(2)))
        exact = as_tuple(opc.jit(each, target="cpu")(*wide, np.array(2)))
        for x, y in zip(found, exact, strict=True):
            np.testing.assert_allclose(x, y, 2e-4, 2e-4)


@pytest.mark.parametrize("name", marked(VARIANTS, 3))
def test_a_gpu_stores_no_scores(name):
    function, *specs = VARIANTS[name]
    specs = at_sizes(specs, h=2, n=2048, m=2048)
    assert workspace(function, specs, "hip:gfx942") < 2048 * 2048
    # One gradient asks which score is the largest, and the other sums scores over the batch.
    if name not in ("with its logsumexp", "shared scores"):
        assert workspace(gradient_of(function), specs, "hip:gfx942") < 2048 * 2048


UNCHAINED = "shared scores", "transposed scores", "column totals"
"""Their work does not go row by row."""


@pytest.mark.parametrize("name", marked([x for x in VARIANTS if x not in UNCHAINED], 2))
def test_a_cpu_stores_no_scores(name):
    function, *specs = VARIANTS[name]
    specs = at_sizes(specs, h=2, n=8192, m=8192)
    for each in (function, gradient_of(function)):
        assert workspace(each, specs, CPU) < 8192 * 8192


def test_a_cpu_needs_little_workspace_for_long_attention():
    specs = ["f32[8,2048,64]"] * 3
    for function in (causal, nn.attention):
        assert workspace(function, specs, CPU) < 16e6


@pytest.mark.parametrize("function", marked([causal, added_mask, lower_triangle, window], 1))
def test_a_cpu_never_reads_the_values_that_a_mask_hides_from_a_whole_block(function):
    arrays = arguments(specs := at_sizes(QKV, h=2, n=1024, m=1024), {}, normal)
    expected = function(*arrays)
    arrays[2][:, 900:] = np.nan
    found = opc.compile(function, *specs, target="cpu")(*arrays)
    np.testing.assert_allclose(found[:, :600], expected[:, :600], 2e-5, 2e-5)
    assert np.isnan(found[:, 900:]).all()


@pytest.mark.full
@pytest.mark.parametrize("heads", [1, 3, 8])
def test_a_gradient_has_the_same_bits_on_any_threads_and_over_its_operands(heads):
    arrays = arguments(specs := [f"f32[{heads},1100,16]"] * 3, {}, normal)
    gradient = gradient_of(lambda q, k, v: causal(q, k * 2, v))
    program = opc.compile(gradient, *specs, target=RUNNABLE[-1])  # It has 8 cores to fill.
    expected = program(*arrays)
    exact = gradient(*(x.astype("f8") for x in arrays))
    with threadpool_limits(1):
        program(*arrays, out=tuple(arrays))
    for found, same, close in zip(arrays, expected, exact, strict=True):
        assert_same(found, same)
        np.testing.assert_allclose(found, close, 1e-4, 1e-4)


@pytest.mark.parametrize("function", marked([causal, added_mask, lower_triangle], 1))
def test_long_causal_attention_needs_only_its_row_statistics(function):
    specs = ["bf16[32,4096,128]"] * 3
    assert workspace(function, specs, "hip:gfx942") < 64 << 20
    assert workspace(gradient_of(function), specs, "hip:gfx942") < 256 << 20


@pytest.mark.parametrize("name", marked(["split heads", "causal", "shared keys", "window"], 1))
def test_a_gpu_takes_one_kernel_forward_and_three_backward(name):
    function, *specs = VARIANTS[name]
    specs = at_sizes(specs, h=4, n=512, m=512)
    assert attention_kernels(function, specs) == 1
    assert attention_kernels(gradient_of(function), specs) == 1 + 3


@pytest.mark.parametrize("function", marked([causal, split_heads, nn.attention], 1))
def test_a_gpus_backward_pass_sweeps_the_scores_once_for_each_gradient(function):
    specs = at_sizes(WIDE, h=4, n=512, m=512)
    ops = lowered(gradient_of(function), specs, "hip:gfx942", before="schedule-gpu")
    sweeps = [op for op in ops if isinstance(op, kernel.ReduceOp) and op.over.data[0][1] == 512]
    assert [op.accumulators[0].kind.data for op in sweeps if not op.matmul] == ["max", "sum"]
    assert len(sweeps) == 2 + 1 + 3


@pytest.mark.parametrize(
    ("function", "specs"),
    [
        (lambda q, k, v: ((p := softmax(scores(q, k))) @ v, p), at_sizes(QKV, h=2, n=64, m=64)),
        (causal, at_sizes(QKV, h=8, n=4, m=4096)),
        (lambda x, a, b: np.tanh(x @ a) @ b, ["f32[4096,64]", "f32[64,256]", "f32[256,64]"]),
    ],
    ids=["weights returned", "few queries", "two layers"],
)
def test_other_matmuls_keep_their_tiles(function, specs):
    assert attention_kernels(function, specs) == 0


@pytest.mark.parametrize(
    "mask",
    [
        np.tri(20, 17, dtype=bool),
        ~np.tri(17, 20, 2, dtype=bool)[None],
        np.triu(np.full((16, 16), -np.inf, "f4"), 1),
        np.triu(np.tri(33, k=3, dtype="i1"), -5),
        np.where(np.tri(16), -0.0, 0.0),
    ],
)
def test_a_constant_band_becomes_a_comparison_of_indices(mask):
    function = opc.jit(lambda x: np.where(x, opc.constant(mask), 1))
    assert (
        function(np.ones(mask.shape, bool)).tobytes()
        == mask.astype(np.result_type(mask, 1)).tobytes()
    )
    assert "graph.constant" not in function.programs[0].ir("graph")
