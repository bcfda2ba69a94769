"""Convolutions, pools and batch norm, against PyTorch, the evaluator and finite differences."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional as F

import opc
from opc import nn
from support import assert_same, normal, oracle
from support.arrays import Fenced
from support.differences import assert_gradients
from support.expressions import whole_numbers
from support.matmuls import marked

pytestmark = [pytest.mark.every_target, pytest.mark.filterwarnings("ignore:Using padding=.same")]

CASES = {
    # The operator, its settings, and the shapes of its arrays.
    "3 by 3": ("conv", {"padding": 1}, (2, 16, 9, 8), (20, 16, 3, 3), (20,)),
    "depthwise": ("conv", {"padding": 1, "groups": 20}, (2, 20, 7, 8), (20, 1, 3, 3)),
    "upsampling": ("conv_transpose", {"stride": 2, "padding": 1}, (2, 16, 5, 4), (16, 5, 3, 4)),
    "max": ("max_pool", {"kernel_size": 3, "stride": 2, "padding": 1}, (2, 20, 9, 8)),
    "mean": (
        "avg_pool",
        {
            "kernel_size": 3,
            "stride": 2,
            "padding": 1,
            "ceil_mode": True,
            "count_include_pad": False,
        },
        (2, 20, 8, 7),
    ),
    "colours": ("conv", {"stride": 2, "padding": 3}, (2, 3, 17, 20), (17, 3, 7, 7)),
    "pointwise": ("conv", {}, (3, 24, 5, 5), (48, 24, 1, 1), (48,)),
    "strided pointwise": ("conv", {"stride": 2}, (2, 16, 7, 6), (8, 16, 1, 1)),
    "one filter": ("conv", {"padding": 3}, (2, 16, 40), (1, 16, 7), (1,)),
    "one channel": ("conv", {"padding": (0, 2)}, (2, 1, 9, 9), (6, 1, 5, 5)),
    "one window": ("conv", {}, (1, 16, 3, 3), (20, 16, 3, 3)),
    "deep": ("conv", {"padding": 1}, (1, 420, 3, 4), (70, 420, 3, 2)),
    "dilated": ("conv", {"dilation": 3, "padding": 4}, (2, 18, 30), (18, 18, 3)),
    "same": ("conv", {"padding": "same", "dilation": (1, 2)}, (1, 16, 6, 7), (4, 16, 4, 2)),
    "volume": ("conv", {"stride": (1, 2, 1), "padding": 1}, (2, 16, 4, 5, 3), (5, 16, 2, 3, 3)),
    "groups": ("conv", {"padding": 1, "groups": 3}, (2, 24, 6, 5), (6, 8, 3, 3), (6,)),
    "multiplier": ("conv", {"stride": 2, "groups": 16}, (2, 16, 9), (32, 1, 3)),
    "large depthwise": ("conv", {"padding": 5, "groups": 16}, (1, 16, 6, 6), (16, 1, 11, 11)),
    "no overlap": ("conv_transpose", {"stride": 2}, (2, 16, 4, 5), (16, 8, 2, 2), (8,)),
    "gaps": ("conv_transpose", {"stride": 3, "output_padding": 2}, (2, 4, 5), (4, 3, 2)),
    "cropped": ("conv_transpose", {"padding": 3}, (1, 16, 9, 8), (16, 3, 2, 3)),
    "spread": ("conv_transpose", {"stride": 2, "dilation": 3, "groups": 2}, (2, 4, 6), (4, 3, 3)),
    "depthwise upsampling": (
        "conv_transpose",
        {"stride": 2, "padding": 1, "output_padding": (1, 0), "groups": 16},
        (2, 16, 4, 3),
        (16, 1, 3, 3),
    ),
    "upsampled volume": ("conv_transpose", {"stride": 2}, (1, 3, 2, 3, 2), (3, 2, 3, 2, 1)),
    "plain max": ("max_pool", {"kernel_size": 2}, (2, 3, 9, 40)),
    "dilated max": (
        "max_pool",
        {"kernel_size": (2, 3, 2), "stride": 1, "padding": 1, "dilation": 2, "ceil_mode": True},
        (1, 16, 4, 5, 3),
    ),
    "wide max": ("max_pool", {"kernel_size": 9, "stride": 1, "padding": 4}, (1, 16, 6, 7)),
    "padded mean": (
        "avg_pool",
        {"kernel_size": 4, "stride": 3, "padding": 2, "ceil_mode": True},
        (2, 3, 21),
    ),
    "global mean": ("adaptive_avg_pool", {"output_size": 1}, (2, 20, 5, 3)),
    "uneven means": ("adaptive_avg_pool", {"output_size": (3, None, 7)}, (2, 16, 7, 2, 4)),
    "even means": ("adaptive_avg_pool", {"output_size": (2, 3)}, (2, 16, 6, 6)),
}


def mixing(channels, rank):
    """Weights for a convolution that leaves its result channels-last, and changes no sum's bits."""
    return np.eye(channels, dtype=np.float32)[::-1].reshape(channels, channels, *[1] * rank)


def in_pytorch(name, settings, *arrays):
    function = getattr(F, f"{name}{arrays[0].ndim - 2}d")
    return function(
        *(torch.tensor(x.copy(), dtype=torch.float64) for x in arrays), **settings
    ).numpy()


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted.astype(found.dtype), 1e-6, 1e-6, strict=True)


@pytest.mark.parametrize("case", marked(CASES, 6))
def test_kernels_and_the_evaluator_give_what_pytorch_does(case):
    name, settings, *shapes = CASES[case]
    arrays = x, *weights = [whole_numbers(*shape, seed=k) for k, shape in enumerate(shapes)]
    function, mix = partial(getattr(nn, name), **settings), mixing(x.shape[1], x.ndim - 2)
    constants = list(map(opc.constant, weights))

    def both(x, *weights):
        return function(x, *weights), function(nn.conv(x, mix), *constants)

    wanted = [in_pytorch(name, settings, each, *weights) for each in (x, x[:, ::-1])]
    program = opc.compile(both, *arrays)
    results = [program(Fenced(x, at_end=end).array, *weights) for end in (False, True)]
    for found in (*results, oracle(program, *arrays)):
        for pair in zip(found, wanted, strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("case", marked(CASES, 2))
def test_one_program_serves_every_batch_and_image(case):
    name, settings, shape, *others = CASES[case]
    weights = [whole_numbers(*each, seed=1) for each in others]
    function, mix = partial(getattr(nn, name), **settings), mixing(shape[1], len(shape) - 2)
    spec = f"f32[n,{shape[1]},{','.join('hwd'[: len(shape) - 2])}]"
    program = opc.compile(lambda x: function(nn.conv(x, mix), *weights), spec)
    for batch, more in ((1, 0), (3, 1), (2, 6), (0, 0)):
        x = whole_numbers(batch, shape[1], *(size + more for size in shape[2:]))
        assert_close(program(x), in_pytorch(name, settings, x[:, ::-1], *weights))


@pytest.mark.parametrize("case", marked([case for case in CASES if case != "deep"], 4))
def test_first_and_second_derivatives(case):
    name, settings, *shapes = CASES[case]
    assert_gradients({case: (lambda *xs: np.sin(getattr(nn, name)(*xs, **settings) / 9), *shapes)})


@pytest.mark.parametrize("case", marked(["3 by 3", "upsampling", "depthwise", "max"], 1))
def test_vmap_and_jvp(case):
    name, settings, *shapes = CASES[case]
    function = partial(getattr(nn, name), **settings)
    arrays = x, *weights = [whole_numbers(2, *shape, seed=k) for k, shape in enumerate(shapes)]
    shared, firsts = [w[0] for w in weights], tuple(each[0] for each in arrays)

    @opc.jit
    def f(x, *weights):
        own = opc.vmap(function)(x, *weights)
        alike = opc.vmap(lambda x: function(x, *shared))(x)
        return own, alike, opc.jvp(lambda x: function(x, *shared), (x[0],), (2 * x[0],))[1]

    own, alike, tangent = f(*arrays)
    for k in range(2):
        assert_close(own[k], in_pytorch(name, settings, *(each[k] for each in arrays)))
        assert_close(alike[k], in_pytorch(name, settings, x[k], *shared))
    assert_close(tangent, 2 * in_pytorch(name, settings, *firsts[:2]))


def test_an_image_needs_no_batch_axis():
    x, w = whole_numbers(3, 6, 6), whole_numbers(4, 3, 3, 3)
    assert_same(nn.conv(x, w, stride=(1, 2)), nn.conv(x[None], w, stride=(1, 2))[0])
    assert_same(nn.max_pool(x, (2, 2)), x.reshape(3, 3, 2, 3, 2).max((2, 4)))


@pytest.mark.full
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_floats(dtype):
    x, w = whole_numbers(2, 16, 6, 5), whole_numbers(20, 16, 3, 3)
    constant = opc.constant(w.astype(dtype))
    f = opc.jit(lambda x, w: [nn.conv(x, each, padding=1) for each in (w, constant)])
    wanted = in_pytorch("conv", {"padding": 1}, x, w).astype(dtype)
    assert_same(f(x.astype(dtype), w.astype(dtype)), [wanted, wanted])


def test_a_maximum_ignores_its_padding_and_keeps_nan():
    x = np.array([[[-np.inf, -np.inf, 1, np.nan, 2, 2]]], np.float32).repeat(16, 1)
    pooled = partial(nn.max_pool, kernel_size=3, stride=2, padding=1)
    assert_same(pooled(x)[0, 0], np.array([-np.inf, np.nan, np.nan], np.float32))
    assert_same(pooled(np.full((1, 16, 3), -128, np.int8)), np.full((1, 16, 2), -128, np.int8))
    # Of several maxima, the first takes the gradient.
    gradient = opc.grad(lambda x: pooled(x).sum())(np.nan_to_num(x, nan=0, neginf=-np.inf))
    assert gradient[0, 0].tolist() == [1, 0, 1, 0, 1, 0]


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_and_its_running_statistics(training):
    x, weight, bias, mean = normal(4, 5, 3, 2), *(normal(5, seed=k) for k in range(3))
    statistics = [mean, np.exp(mean)]
    tensors = [torch.tensor(each) for each in (x, *statistics, weight, bias)]
    wanted = F.batch_norm(*tensors, training, 0.3)
    found = nn.batch_norm(x, *statistics, weight, bias, training, 0.3)
    for pair in zip((found, *statistics), (wanted, *tensors[1:3]), strict=True):
        np.testing.assert_allclose(*pair, 1e-5, 1e-6)


def test_batch_norm_updates_its_statistics_under_a_gradient():
    mean, variance, x = np.zeros(3), np.ones(3), normal(4, 3, 2, dtype=np.float64)
    opc.grad(lambda x: np.sum(nn.batch_norm(x, mean, variance, training=True) ** 3))(x)
    np.testing.assert_allclose(mean, 0.1 * x.mean((0, 2)))
    normed = partial(nn.batch_norm, training=True)
    assert_gradients({"": (lambda x, *xs: normed(x, None, None, *xs), (4, 3, 2), (3,), (3,))})


def block(x, first, depthwise, last, mean):
    y = nn.relu(nn.batch_norm(nn.conv(x, first, padding=1), mean, mean * mean))
    z = nn.relu(nn.conv(y, depthwise, mean, padding=1, groups=32))
    return nn.adaptive_avg_pool(nn.relu(nn.conv(z, last, padding=1) + y), 1)


@pytest.mark.cpu_only
def test_a_network_stores_each_layer_once_and_unfolds_nothing():
    shapes = (32, 16, 3, 3), (32, 1, 3, 3), (32, 32, 3, 3), (32,)
    weights = [opc.constant(normal(*shape)) for shape in shapes]
    program = opc.compile(lambda x: block(x, *weights), "f32[n,16,20,20]")
    stored = [line for line in program.ir("fused").splitlines() if "graph.fusion" in line]
    images = [line.split(" : ")[1].split(" {")[0] for line in stored if "[32, 1, 1]" not in line][
        :4
    ]
    assert images == ["f32[n, 20, 20, 16]", *["f32[n, 20, 20, 32]"] * 2, "f32[1, 400*n, 32]"]
    lowered = program.ir("kernel")
    assert (lowered.count("kernel.panels"), lowered.count("kernel.locate")) == (3, 2)


X, W = np.ones((1, 4, 5, 5), np.float32), np.ones((6, 4, 3, 3), np.float32)
REFUSED = {
    r"\(1, 4, 5, 5\) and the weight \(6, 3, 3, 3\).*channels": lambda: nn.conv(X, W[:, :3]),
    r"\(1, 4, 2, 5\).*spans 3 does not fit": lambda: nn.conv(X[:, :, :2], W),
    r"\(5, 5\) and the weight \(6, 4, 3, 3\)": lambda: nn.conv(X[0, 0], W),
    r"split into 4 groups": lambda: nn.conv(X, W[:, :1], groups=4),
    r"bias must have shape \(6,\), not \(5,\)": lambda: nn.conv(X, W, X[0, 0, 0]),
    r"stride cannot be \(1, 1, 1\)": lambda: nn.conv(X, W, stride=(1, 1, 1)),
    r"dilation cannot be 0": lambda: nn.conv(X, W, dilation=0),
    r"padding cannot be -1": lambda: nn.conv(X, W, padding=-1),
    r"needs a stride of 1": lambda: nn.conv(X, W, stride=2, padding="same"),
    r"kernel cannot be empty": lambda: nn.conv(X, W[..., :0]),
    r"as many as the weight's axis 0": lambda: nn.conv_transpose(X, W),
    r"output_padding must be less": lambda: nn.conv_transpose(X, W[:4], output_padding=1),
    r"leaves nothing": lambda: nn.conv_transpose(X, W[:4], padding=4),
    r"over half of kernel_size": lambda: nn.max_pool(X, 2, padding=2),
    r"spans 6 does not fit": lambda: nn.avg_pool(X, 6),
    r"\(5, 5\) and kernel_size is 2": lambda: nn.max_pool(X[0, 0], 2),
    r"axis is empty": lambda: nn.adaptive_avg_pool(X[..., :0], 1),
    r"running_var has shape \(5,\)": lambda: nn.batch_norm(X, W[0, :, 0, 0], X[0, 0, 0]),
    r"two values a channel": lambda: nn.batch_norm(X[..., 0, 0], None, None, training=True),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("message", REFUSED)
def test_shapes_that_do_not_fit_are_named(message):
    with pytest.raises(opc.ShapeError, match=message):
        REFUSED[message]()


@pytest.mark.cpu_only
def test_windows_are_not_fused_into_a_reduction_of_their_results():
    x, w = whole_numbers(2, 32, 14, 14), whole_numbers(32, 1, 3, 3)

    def squeezed(x, w):
        return np.maximum(nn.conv(x, w, padding=1, groups=32), 0).sum((2, 3))

    program = opc.compile(squeezed, x, w)
    assert "windows have a schedule of their own" in program.explain()
    maps = in_pytorch("conv", {"padding": 1, "groups": 32}, x, w)
    assert_close(program(x, w), np.maximum(maps, 0).sum((2, 3)))
