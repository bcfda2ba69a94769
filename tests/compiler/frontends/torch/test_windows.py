"""Convolutions and pools against eager mode, forward and backward."""

import copy

import pytest
import torch

from benchmarks.models.networks import ResNet18
from support.tensors import (
    Compiled,
    assert_like,
    assert_like_eager,
    assert_trains_like_eager,
    each,
    randn,
    with_gradients,
)

full = pytest.mark.full


def doubles(*shapes):
    return [randn(*shape, dtype=torch.float64) for shape in shapes]


@pytest.mark.every_target
def test_a_convolution_and_its_transpose_train():
    function = each(
        "F.conv2d(x, y, z, 2, (1, 0))", "F.conv_transpose2d(x, y[:4], z[:4], 2, 1, (1, 0))"
    )
    assert_trains_like_eager(function, *doubles((2, 4, 7, 6), (6, 4, 3, 2), (6,)))


@full
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions_take_every_option_in_any_number_of_axes():
    function = each(
        *("F.conv1d(x[:, :, 0], y[:, :, 0], z, 3, 2, 2)", "F.conv2d(x[0], y, padding='same')"),
        *("F.conv2d(x, y[:, :2], dilation=2, groups=2)", "F.conv2d(x, y[:4, :1], groups=4)"),
        "F.conv3d(x[:, :, None], y[:, :, None], z, (1, 2, 1), 1)",
        "F.conv_transpose1d(x[..., 0], y[:4, :3, 0], z, 3, 1, 2, 2, 2)",
        *("F.conv2d(x.detach(), y)", "F.conv2d(x, y.detach(), z.detach(), [2], [1])"),
    )
    assert_trains_like_eager(function, *doubles((2, 4, 7, 6), (6, 4, 3, 2), (6,)))


def test_max_pools_pad_spread_nan_and_find_the_first_of_equals():
    function = each(
        "F.max_pool2d(x, 3, 2, 1, return_indices=True)",
        "F.max_pool2d(x[0], (2, 1), dilation=2, ceil_mode=True)",
    )
    x = randn(2, 3, 9, 12).round()
    x[0, 0, 4:6, 4], x[1, 1] = torch.nan, -torch.inf
    assert_like_eager(function, x, rtol=0, atol=0)


@full
@pytest.mark.every_target
def test_pools_train():
    function = each(
        *("F.max_pool1d(x[0], 3, 2)", "F.max_pool2d(x, 7, 3, 3, ceil_mode=True)"),
        *("F.max_pool3d(x, 2, 1, 1)", "F.avg_pool1d(x[0], 4, 3, 2)", "F.avg_pool2d(x, 2)"),
        *("F.avg_pool2d(x, 4, 3, 1, True)", "F.avg_pool2d(x, (3, 2), 2, 1, True, False)"),
        *("F.avg_pool3d(x, 2, 1, divisor_override=3)", "F.adaptive_avg_pool1d(x[0], 5)"),
        *("F.adaptive_avg_pool2d(x, (4, 6))", "F.adaptive_avg_pool3d(x, (2, 11, None))"),
    )
    assert_trains_like_eager(function, *doubles((2, 3, 9, 12)))


@full
def test_unpooling_trains_and_checks_its_indices():
    function = each(
        "F.max_unpool1d(*F.max_pool1d(x[0], 2, return_indices=True), 2)",
        "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=(5, 6))",
        "F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2, output_size=(3, 5, 6))",
    )
    assert_trains_like_eager(function, *doubles((2, 3, 5, 6)))
    unpool = Compiled(lambda x, at: torch.nn.functional.max_unpool1d(x + 1, at, 2))
    for index in -1, 4:
        with pytest.raises(IndexError):
            unpool(randn(1, 2), torch.tensor([[0, index]]))


@full
def test_one_compilation_serves_every_batch_and_image():
    def function(x, w):
        y = torch.nn.functional.batch_norm(
            torch.conv2d(x, w, None, 2, 1), None, None, training=True
        )
        y = torch.max_pool2d(y.relu(), 2)
        y = torch.conv_transpose2d(torch.nn.functional.avg_pool2d(y, 3, 1, 1), w, None, 2)
        return {"y": torch.nn.functional.adaptive_avg_pool2d(y, 2)}

    compiled = Compiled(function, fullgraph=True, dynamic=True)
    for shape in (2, 4, 17, 22), (5, 4, 30, 19):
        arguments = doubles(shape, (6, 4, 3, 3))
        assert_like(with_gradients(compiled)(*arguments), with_gradients(function)(*arguments))
    assert [(len(r.programs), r.fallbacks) for r in compiled.reports] == [(1, ())] * 2


@full
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_channels_last_image_keeps_its_layout(dtype):
    x = randn(2, 8, 7, 6, dtype=dtype).contiguous(memory_format=torch.channels_last)
    function = each("F.max_pool2d(F.conv2d(x, y, padding=1) + x, 2)")
    tolerance = (
        {"rtol": 0.02, "atol": 0.1} if dtype is torch.bfloat16 else {"rtol": 0, "atol": 1e-4}
    )
    assert_trains_like_eager(function, x, randn(8, 8, 3, 3, dtype=dtype), **tolerance)


def test_activations_are_saved_channels_last_but_pytorchs_operators_get_their_own_strides():
    def function(x, w):
        y = torch.conv2d(torch.conv2d(x, w).tanh(), w)
        return {"y": y.cummax(1)[0] * torch.special.i0(y / 9)}

    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        Compiled(function)(*(x.requires_grad_() for x in doubles((2, 4, 7, 6), (4, 4, 2, 2))))
    assert {x.stride(1) for x in saved if x.shape == (2, 4, 6, 5)} == {1}
    arguments = doubles((2, 4, 7, 6), (4, 4, 2, 2))
    assert_trains_like_eager(function, *arguments, left={"cummax", "i0", "special_i1"})


@full
@pytest.mark.parametrize("expression", ["torch.fft.rfft(y).abs()", "F.adaptive_max_pool2d(y, 2)"])
def test_what_only_pytorchs_operators_use_is_saved_without_a_copy(expression):
    function = each(f"(lambda y: {expression})(F.conv2d(x, y))")
    compiled, arguments = Compiled(function), doubles((2, 4, 7, 6), (4, 4, 2, 2))
    assert_like(with_gradients(compiled)(*arguments), with_gradients(function)(*arguments))
    assert compiled.left and "relayout" not in compiled.left


@full
def test_resnet_18_has_no_fallback_in_training_or_inference():
    torch.manual_seed(0)
    models = (model := ResNet18().double()), copy.deepcopy(model)
    runs, outcomes = (Compiled(model, fullgraph=True), models[1]), []
    (x,) = doubles((2, 3, 64, 64))
    for run, owner in zip(runs, models, strict=True):
        run(x).square().mean().backward()
        with torch.no_grad():
            owner.eval()
            outcomes.append(
                (run(x), dict(owner.state_dict()), [p.grad for p in owner.parameters()])
            )
    assert_like(*outcomes)
    assert [(len(r.programs), r.fallbacks) for r in runs[0].reports] == [(1, ())] * 3
