"""Attention in tiles: by each instruction's lane layout, online, and past hidden blocks."""

import re

import ml_dtypes
import numpy as np
import pytest

import opc
from support import normal
from support.attention import distance, softmax
from support.matmuls import guarded
from support.matrix_cores import cores  # noqa: F401

pytestmark = [
    pytest.mark.every_target(gpu=True),
    pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero"),
]


def causal(q, k, v):
    return opc.nn.attention(q, k, v, causal=True)


def arrays(heads, queries, keys, depth, width, dtype="f4"):
    shapes = (heads, queries, depth), (heads, keys, depth), (heads, keys, width)
    return [guarded(normal(*x, seed=k).astype(dtype), 0xFF)[0] for k, x in enumerate(shapes)]


def in_float64(function, *xs):
    return opc.jit(function, target="cpu")(*(x.astype("f8") for x in xs))


def assert_near(found, expected, tolerance):
    np.testing.assert_allclose(found.astype("f8"), expected, tolerance, tolerance)


SHAPES = {"whole tiles": (1, 128, 128, 32, 32), "ragged": (2, 75, 101, 20, 7)}


@pytest.mark.parametrize("shape", SHAPES)
def test_attention_and_its_gradient_in_float16(shape, cores):  # noqa: F811
    def both(q, k, v, g):
        y, back = opc.vjp(causal, q, k, v)
        return y, *back(g)

    heads, queries, *_, width = SHAPES[shape]
    xs = *arrays(*SHAPES[shape], "f2"), normal(heads, queries, width, seed=5).astype("f2")
    for found, expected in zip(opc.jit(both)(*xs), in_float64(both, *xs), strict=True):
        assert_near(found, expected, 4e-3)


def test_heads_enough_for_two_tiles_of_rows_in_a_warp(cores):  # noqa: F811
    xs = arrays(310, 60, 48, 16, 16, ml_dtypes.bfloat16)
    assert_near(opc.jit(causal)(*xs), in_float64(causal, *xs), 2e-2)


def test_arrays_that_are_not_aligned(cores):  # noqa: F811
    def shifted(x):
        moved = np.empty(x.size + 1, x.dtype)
        moved[1:] = x.ravel()
        return opc.to_device(moved, cores)[1:]

    def flat(*flats):
        return causal(*(x.reshape(2, 160, 16) for x in flats))

    xs = arrays(2, 160, 160, 16, 16, "f2")
    assert_near(opc.jit(flat)(*map(shifted, xs)).numpy(), in_float64(causal, *xs), 3e-3)


def with_statistics(q, k, v, bias):
    s = q @ k.mT + bias
    peak = s.max(-1, keepdims=True)
    e = np.exp(s - peak)
    return e / e.sum(-1, keepdims=True) @ v, peak, e.sum(-1)


def with_a_finite_shift(q, k, v, bias):
    """As `logsumexp` has it."""
    s = q @ k.mT + bias
    peak = s.max(-1, keepdims=True)
    e = np.exp(s - np.where(np.isfinite(peak), peak, 0))
    return e @ v, e.sum(-1)


@pytest.mark.parametrize("function", [with_statistics, with_a_finite_shift])
def test_the_online_softmax_gives_what_separate_sweeps_would(function):
    q, k, v = arrays(1, 16, 90, 8, 8)
    bias, ramp = np.zeros((16, 90), "f4"), np.arange(90)
    bias[1], bias[2], bias[3], bias[4] = ramp * 0.2, ramp * 3, ramp * -3, -1e9
    bias[5], bias[6, :70], bias[7, 20:], bias[8, :40] = -np.inf, -np.inf, -np.inf, -1e30
    bias[9, 3], bias[10, 80], bias[11, 0], bias[12, 89] = np.nan, np.nan, np.inf, np.inf
    for found, expected in zip(
        opc.jit(function)(q, k, v, bias), function(q, k, v, bias), strict=True
    ):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-5)


def test_every_lane_loads_a_carried_maximum_before_one_overwrites_it(host_target):
    def by_blocks(q, keys, values, peak, total):
        for block in range(keys.shape[0]):
            s = q @ keys[block].mT
            new = np.maximum(peak, s.max(-1, keepdims=True))
            total, peak = total * np.exp(peak - new) + np.exp(s - new) @ values[block], new
        return total, peak

    q, k, v = arrays(3, 200, 20, 8, 8)
    xs = q[0], k, v, normal(200, 1), normal(200, 8)
    specs = "f32[200,8]", "f32[n,20,8]", "f32[n,20,8]", "f32[200,1]", "f32[200,8]"
    program = opc.compile(by_blocks, *specs, target=host_target)
    for found, expected in zip(program(*xs), by_blocks(*xs), strict=True):
        assert_near(found, expected, 2e-5)


MASKS = {
    "causal": lambda d: d >= 0,
    "later keys": lambda d: ~(d > 0),
    "a window": lambda d: (d > -20) & (d <= 33),
    "either side": lambda d: abs(d) < 17,
    "all but a band": lambda d: (d < -40) | (d > 15),
    "far ahead": lambda d: d <= -129,
}


@pytest.mark.parametrize("mask", MASKS)
def test_no_visible_key_is_skipped(mask):
    def masked(q, k, v):
        s = q @ k.mT
        return softmax(np.where(MASKS[mask](distance(s)), s, -np.inf)) @ v

    xs = arrays(1, 270, 300, 8, 8)
    assert_near(opc.jit(masked)(*xs), masked(*(x.astype("f8") for x in xs)), 2e-5)


def test_a_zero_that_adds_nothing_may_yet_be_the_maximum():
    def masked(q, k, v):
        s = q @ k.mT
        weights = np.where(distance(s) >= 0, -np.exp(s / 8 - 1), 0)
        return weights @ v + weights.max(-1, keepdims=True)

    xs = arrays(1, 140, 140, 8, 8)
    assert_near(opc.jit(masked)(*xs), masked(*(x.astype("f8") for x in xs)), 2e-5)


def test_hidden_blocks_are_not_read():
    """A NaN there would spoil every row, since 0 times NaN is NaN."""
    q, k, v = arrays(1, 300, 300, 8, 8)
    expected = in_float64(causal, q, k, v)
    v[:, 256:] = np.nan
    assert_near(opc.jit(causal)(q, k, v)[:, :256], expected[:, :256], 2e-5)


def test_the_forward_pass_multiplies_twice(host_target):
    program = opc.compile(causal, *["bf16[32,4096,128]"] * 3, target=host_target)
    variants = len(re.findall(r"kernel\.parallel", ir := program.ir("kernel")))
    assert len(re.findall(r"kernel\.(?:warp|group)_matmul", ir)) == 2 * variants
