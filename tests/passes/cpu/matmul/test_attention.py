"""A matmul, operations on its rows and a second matmul, however they are written."""

import re

import numpy as np
import pytest

import opc
from opc import nn
from opc.compiler import pipeline
from opc.compiler.api.compile import to_graph
from opc.dialects import kernel
from opc.runtime import targets
from support import assert_same, normal, oracle
from support.attention import softmax
from support.matmuls import arguments, as_tuple, assert_fills, marked, named

pytestmark = pytest.mark.every_target(sampled=True)

SIZES = [
    *[(1, 1, 1, 1, 1), (2, 7, 19, 5, 3), (3, 1, 130, 16, 17), (1, 50, 67, 33, 70)],
    *[(0, 3, 4, 2, 2), (2, 0, 4, 2, 2), (2, 3, 4, 0, 2), (2, 3, 4, 2, 0), (2, 13, 1, 8, 8)],
    *[(2, 131, 523, 64, 64), (1, 530, 49, 400, 9), (1, 7, 9000, 3, 5), (1, 7, 150_000, 2, 2)],
]
"""Heads, queries, keys, and the widths of a key and of a value."""

QKV = "f32[h,n,d]", "f32[h,m,d]", "f32[h,m,e]"


def scores(q, k):
    return q @ k.mT * 0.125


def distance(s):
    return np.arange(s.shape[-2], like=s)[:, None] - np.arange(s.shape[-1], like=s)


def masked(q, k, v, mask):
    s = scores(q, k)
    return softmax(np.where((mask > 0) | (np.arange(s.shape[-1], like=s) == 0), s, -np.inf)) @ v


def projected(x, w):
    q, k, v = (x @ w).reshape(x.shape[0], 3, 2, 8).transpose(1, 2, 0, 3) / 4
    return (softmax(scores(q, k)) @ v).transpose(1, 0, 2).reshape(x.shape[0], 16) + x


VARIANTS = {
    "plain": (lambda q, k, v: softmax(scores(q, k)) @ v, *QKV),
    "padding mask": (masked, *QKV, "f32[h,1,m]"),
    "causal": (
        lambda q, k, v: softmax(np.where(distance(s := scores(q, k)) >= 0, s, -np.inf)) @ v,
        *QKV,
    ),
    "weights returned": (lambda q, k, v: ((p := softmax(scores(q, k))) @ v, p), *QKV),
    "divided afterwards": (
        lambda q, k, v: (e := np.exp(np.tanh(scores(q, k)))) @ v / e.sum(-1, keepdims=True),
        *QKV,
    ),
    "normalised over the queries": (
        lambda q, k, v: (e := np.exp(np.tanh(scores(q, k)))) / e.sum(-2, keepdims=True) @ v / 100,
        *QKV,
    ),
    "one query": (lambda q, k, v: softmax(scores(q, k)) @ v, "f32[h,1,d]", *QKV[1:]),
    "projected": (projected, "f32[n+1,16]", "f32[16,48]"),
    # The others are left to the full suite.
    "bias": (lambda q, k, v, b: softmax(scores(q, k) + b) @ v, *QKV, "f32[n,m]"),
    "transposed bias": (lambda q, k, v, b: softmax(scores(q, k) + b.T) @ v, *QKV, "f32[m,n]"),
    "bias by distance": (
        lambda q, k, v, b: softmax((s := scores(q, k)) + b[:, distance(s) % 7]) @ v,
        *(*QKV, "f32[h,7]"),
    ),
    "no normalisation": (lambda q, k, v: np.maximum(scores(q, k), 0) ** 2 @ v / 1e4, *QKV),
    "scores returned": (lambda q, k, v: (softmax(s := scores(q, k)) @ v, s, s.max(-1)), *QKV),
    "two values": (lambda q, k, v: ((p := softmax(scores(q, k))) @ v, p @ k), *QKV),
    "two scores": (lambda q, k, v: (softmax(scores(q, k)) - softmax(scores(-q, k + 1))) @ v, *QKV),
    "shared keys": (lambda q, k, v: softmax(scores(q, k)) @ v, QKV[0], "f32[m,d]", "f32[m,e]"),
    "shared scores": (lambda q, k, v: softmax(scores(q, k)) @ v, "f32[n,d]", "f32[m,d]", QKV[2]),
    "reversed weights": (lambda q, k, v: softmax(scores(q, k))[:, ::-1, ::-1] @ v, *QKV),
    "a sink": (
        lambda q, k, v: softmax(np.pad(scores(q, k), [(0, 0), (0, 0), (1, 0)]))[..., 1:] @ v,
        *QKV,
    ),
    "running totals": (lambda q, k, v: (scores(q, k) > 9).cumsum(-1, q.dtype) @ v, *QKV),
    "normalised result": (lambda q, k, v: softmax(np.pad(softmax(scores(q, k)) @ v, 1)), *QKV),
    "float64": (
        lambda q, k, v: softmax(scores(q, k)) @ v,
        *(spec.replace("32", "64") for spec in QKV),
    ),
}


def assert_close(function, reference, specs, all_sizes, target):
    program = opc.compile(function, *specs, target=target)
    for sizes in all_sizes:
        arrays = arguments(specs, sizes, normal)
        exact = as_tuple(reference(*(x.astype("f8") for x in arrays)))
        expected = [y.astype(arrays[0].dtype) for y in exact]
        assert_fills(program, arrays, expected, str(sizes), 1e-12 if "f64" in specs[0] else 5e-5)


@pytest.mark.parametrize("name", marked(VARIANTS, 8))
def test_attention_that_is_written_out(name, host_target):
    function, *specs = VARIANTS[name]
    assert_close(function, function, specs, named("hnmde", SIZES, host_target), host_target)


@pytest.mark.parametrize(
    "sizes",
    marked(["2 50 67 16 16", "3 1 130 8 24", "2 7 1 4 4", "1 97 600 64 64", "2 3 5 1 1"], 2),
)
def test_attention_at_sizes_that_are_compiled_in(sizes, host_target):
    h, n, m, d, e = sizes.split()
    specs = f"f32[{h},{n},{d}]", f"f32[{h},{m},{d}]", f"f32[{h},{m},{e}]"

    def reference(q, k, v):
        return softmax(np.where(np.tri(int(n), int(m)), q @ k.mT / int(d) ** 0.5, -np.inf)) @ v

    assert_close(lambda *xs: nn.attention(*xs, causal=True), reference, specs, [{}], host_target)


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", marked(["causal", "padding mask", "bias"], 1))
def test_the_scores_are_never_stored_whole(name):
    function, *specs = VARIANTS[name]
    sizes = {"h": 8, "n": 16384, "m": 2048, "d": 64, "e": 64}
    specs = [re.sub(r"\b[a-z]\b", lambda size: str(sizes[size[0]]), spec) for spec in specs]
    module = to_graph(function, specs, {}).module
    pipeline.lower(module, targets.parse("cpu:x86-64-v3"))
    (workspace,) = (op for op in module.walk() if isinstance(op, kernel.WorkspaceOp))
    assert workspace.bytes.data.offset < 4 * 8 * 16384 * 2048 / 6


def test_the_default_scale_follows_a_width_known_at_run_time(host_target):
    def reference(q, k, v):
        weights = softmax(q @ k.mT / max(q.shape[-1], 1) ** 0.5) if k.shape[1] else q @ k.mT
        return weights @ v

    all_sizes = named("hnmde", [*SIZES[:9], (2, 3, 0, 4, 5)], host_target)
    assert_close(nn.attention, reference, QKV, all_sizes, host_target)


def test_a_query_that_sees_no_key_gives_nan_and_spoils_no_other():
    q, k, v, mask = normal(9, 8), normal(66, 8), normal(66, 5), np.ones((9, 66), bool)
    mask[1], mask[2, :64] = False, False
    q[2], k[0] = 0, 1e30
    for given in (mask, np.where(mask, 0, -np.inf).astype("f4")):
        function = opc.jit(nn.attention)
        found = function(q, k, v, given)
        assert np.isnan(found).any(1).tolist() == [row == 1 for row in range(9)]
        assert np.isnan(found[1]).all()
        np.testing.assert_allclose(found[2], v[64:].mean(0), 1e-6)
        np.testing.assert_allclose(found, *oracle(function.programs[0], q, k, v, given), 1e-5)


def test_causal_attention_counts_from_the_first_query_and_the_first_key(host_target):
    program = opc.compile(
        lambda q, k, v: nn.attention(q, k, v, causal=True),
        "f32[n,4]",
        "f32[m,4]",
        "f32[m,m]",
        target=host_target,
    )
    for n, m in ((2, 5), (5, 2), (4, 4)):
        weights = program(normal(n, 4), normal(m, 4), np.eye(m, dtype="f4"))
        assert_same(weights > 0, np.tri(n, m, dtype=bool))


def test_16_bit_attention_rounds_only_its_weights_and_its_result(host_target):
    arrays = [normal(2, 20, 12, dtype=opc.bfloat16, seed=seed) for seed in range(3)]
    found, (q, k, v) = nn.attention(*arrays), (x.astype("f8") for x in arrays)
    assert found.dtype == opc.bfloat16
    weights = softmax(q @ k.mT / 12**0.5)
    # A GPU divides by the row's sum afterwards, so it rounds weights whose largest is 1.
    unit = 1 if host_target == "cpu" else weights.max(-1, keepdims=True)
    rounded = (weights / unit).astype(opc.bfloat16).astype("f8") * unit
    np.testing.assert_allclose(found.astype("f8"), rounded @ v, 2**-8, 1e-6)


@pytest.mark.parametrize("position", marked(range(3), 1))
def test_the_result_may_overwrite_an_operand(position, host_target):
    program = opc.compile(nn.attention, *["f32[n,d]"] * 3, target=host_target)
    arrays = [normal(600 if host_target == "cpu" else 70, 20, seed=seed) for seed in range(3)]
    expected = program(*arrays)
    assert_same(program(*arrays, out=arrays[2 - position]), expected)
