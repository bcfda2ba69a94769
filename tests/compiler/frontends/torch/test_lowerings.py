"""Each family of operators against eager mode, many to a compilation."""

import pytest
import torch

from support import interesting
from support.tensors import (
    Compiled,
    assert_like,
    assert_like_eager,
    assert_trains_like_eager,
    each,
    randn,
    with_gradients,
)

EXACT = {"rtol": 0, "atol": 0}


def pairs(first, second=None):
    """Every pair of values at which an operation is likely to go wrong."""
    columns = [
        torch.from_numpy(interesting("float32" if name == "bfloat16" else name)).to(
            getattr(torch, name)
        )
        for name in (first, second or first)
    ]
    return [x.flatten() for x in torch.meshgrid(*columns, indexing="ij")]


def methods(names, arguments=""):
    return [f"x.{name}({arguments})" for name in names.split()]


def test_exact_operators_have_eagers_values_at_nan_infinity_and_ties():
    function = each(
        *methods(
            "abs neg sign ceil floor round trunc reciprocal relu isnan isinf isfinite signbit"
        ),
        *methods("add sub mul div maximum minimum fmax fmin copysign eq ne lt le gt ge", "y"),
        *methods("logical_and logical_or logical_xor", "y"),
        "x.logical_not(), x.nan_to_num(), 2 - x, 3 / x, x == 0.1, x.bool()",
        "x.clamp(-1, 2), x.clamp(min=y), x.clamp(3, 1), F.hardtanh(x), x.where(x > y, 2)",
        "x.div(y, rounding_mode='trunc'), x.masked_fill(y < 0, -inf)",
    )
    assert_like_eager(function, *pairs("float32"), **EXACT)


def test_powers_and_activations_follow_pytorch_at_special_values():
    function = each(
        "x**0.5, x**-0.5, x**2, x**3, x**-1, x**-2, x**1.5, 2**x, x.rsqrt(), x.sqrt()",
        "x.sigmoid(), F.elu(x, 0.7), F.leaky_relu(x, 0.2), F.softplus(x), x.tanh(), x.erf()",
    )
    assert_like_eager(function, torch.from_numpy(interesting("float32")), rtol=2e-6, atol=1e-30)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32], ids=str)
def test_elementary_functions_match(dtype):
    function = each(
        *methods("acos acosh asin asinh atan atanh cos cosh erfc exp exp2 expm1 log log10"),
        *methods("log1p log2 sin sinh tan sinc logit rsqrt sigmoid deg2rad"),
        "x.atan2(y), x.xlogy(y), (x * 1.0).hypot(y * 1.0), (x * 1.0).logaddexp(y * 1.0)",
        "(x * 1.0).pow(y), (x / 3).round(decimals=1), (x * 99.0).round(decimals=-1)",
        "x % 0.7, (x * 1.0).fmod(y + 0.5), x // 0.7, 5 % (y + 0.5), x.add(y, alpha=3)",
    )
    assert_like_eager(function, (3 * randn(70)).to(dtype), (3 * randn(70, seed=1)).to(dtype))


@pytest.mark.parametrize(
    "name",
    ["uint8", *(pytest.param(n, marks=pytest.mark.full) for n in ("int8", "int32", "int64"))],
)
def test_integers_wrap_shift_and_divide_as_in_pytorch(name):
    function = each(
        "x + y, x - 100, x * y, -x, x.abs(), x.sign(), x.floor(), x**2, x / y, x + 0.5, x < 2.5",
        "x // 3, x % 3, x.fmod(3), x.div(3, rounding_mode='trunc'), x // -7, x % -7",
        "x & y, x | 5, x ^ y, ~x, x << y, x >> y, x << 2, x >> 1, x + 300, x > 300, x == -1",
        "x.sum(), x.cumsum(0), x.amax(), x.argmin(), x.any(), x.all(), x.prod(), x.clamp(1, 9)",
    )
    assert_like_eager(function, *pairs(name), **EXACT)


def test_truths_add_as_or_and_count_as_integers():
    function = each(
        "x + y, x * y, x & y, x ^ y, ~x, x > y, x == y, x.maximum(y), x + 1, x * 0.5, x / y",
        "x.sum(), x.any(), x.all(), x.amax(), x.cumsum(0), x.float().mean(), x.where(y, False)",
    )
    assert_like_eager(function, *pairs("bool"), **EXACT)


def test_promotion_is_pytorchs_and_not_numpys():
    function = each(
        "x + y, x / x, x.sqrt(), x > y, y + z, y > z, x + z, x.int() + x[0], y.half() + x",
        "y.half() + y.bfloat16(), torch.cat([x, y]), x.where(y > 0, y), y.sum(dtype=torch.float64)",
        "(y * 200).byte(), (y * 9).long(), x.byte(), x.half(), y.double() * 0.1",
    )
    x = torch.arange(-4, 12) * 2049
    assert_like_eager(function, x, randn(16), torch.tensor(0.1, dtype=torch.float64))


@pytest.mark.parametrize("name", ["bfloat16", pytest.param("float16", marks=pytest.mark.full)])
def test_16_bit_floats_round_after_each_operator(name):
    function = each(
        "(x + y) - y, (x * y) / y, x * 0.999, x / 3, x + 0.1, x == 0.1, (x + y) == x, x.float()",
        "x.maximum(y), x.clamp(0.1, 2.7), (x * 0.3).double(), x.div(y, rounding_mode='trunc')",
    )
    assert_like_eager(function, *pairs(name), **EXACT)


@pytest.mark.every_target
def test_views_and_copies_move_the_same_elements():
    function = each(
        "x.permute(2, 0, 1) + 1, x.mT.reshape(4, -1) * 2, x[1, -2:, ::2] - 1, x[:, 9:] + 1",
        "x[..., -99:3].neg(), x[:, None].expand(-1, 2, -1, -1) + 1, x.flip(0, -1), y.t() + 1",
        "x.repeat(2, 1, 1, 2), torch.cat([x[0], y, y.new_empty(0)]), torch.stack([y, y], 1)",
        "[part + 1 for part in (*x.split(4, 2), *x.split([1, 2], 0), *y.chunk(2))]",
        "F.pad(x, (1, -2, 0, 2), value=3.0), x.roll(1, 1), y.tril(), x.mT.clone()",
        "x.mT.contiguous(), x.transpose(0, -1) / 2, x[0, 0, 0].t() + x[:1].squeeze(0)",
        "x.slice_scatter(x[..., :3], 2, 1, 6, 2), x.slice_scatter(x[:1], 0, -2, -1)",
        "x.select_scatter(y, 0, -1), y + torch.arange(6), y + torch.arange(0.5, 2, 0.25)",
        "torch.ones_like(x) + torch.zeros(6) + x.new_full((4, 1), 2) + torch.tensor([[[3.0]]])",
    )
    assert_like_eager(function, randn(3, 4, 6), randn(4, 6), **EXACT)


@pytest.mark.every_target
def test_reductions_and_matmuls_match():
    function = each(
        "x.sum(), x.sum((0, -1), keepdim=True), x.mean(1), x.prod(0), x.max(), x.amin((1, 2))",
        "tuple(x.max(1)), x.argmax(), x.argmin(2), x.cumsum(1), x.cumprod(-1), (x > 1).any(1)",
        "x.var(2), x.std(correction=0), torch.var_mean(x, (0, 1)), x.logsumexp(1)",
        "x.norm(dim=1), x.norm(1), x.norm(inf, 0), F.normalize(x, 3), x.softmax(1)",
        "x.log_softmax(0), z.sum(0), z.softmax(-1), z.argmax(), z.cumsum(0), x[:, :0].sum(1)",
        "x @ y.T, x @ x.mT, y[0] @ y[1], F.linear(x, y, y[:, 0]), torch.einsum('abc,dc->da', x, y)",
        "torch.addmm(z / 0, y, y.T, beta=0, alpha=2), torch.baddbmm(z, x, x.mT, beta=0.5)",
    )
    assert_like_eager(function, randn(3, 4, 6), randn(5, 6), torch.tensor(1.5))


@pytest.mark.every_target
def test_indices_that_are_data_pick_and_place_the_same_elements():
    function = each(
        "x[y - 3], x[:, y], x[y, :, y[0]], x[:, y, y], x[y[0], y[1], y[0]]",
        "F.embedding(y.int(), x[0]), x.gather(2, y[None]), x[0].take_along_dim(y[:1].T, 1)",
        "x.scatter(1, z[None, :, None], 7.0), x[0].scatter(0, z[:, None], x[1])",
        "x[0].scatter_add(1, y, x[1]), x.index_put((y,), x[0], accumulate=True)",
        "x.index_put((z - 4, z), x[0, 0]), x.index_add(2, y[0], x[..., :4]), x.index_fill(1, z, 0)",
        "x.index_put((x[..., 0] > 0,), x.new_ones(())), F.one_hot(y, 3), x.index_select(1, y[0])",
    )
    indices = torch.tensor([[0, 2, 2, 1], [1, 0, 2, 0]])
    assert_like_eager(function, randn(3, 4, 6), indices, torch.tensor([2, 1]))


@pytest.mark.parametrize(
    "text",
    [
        "F.embedding(y, x)",
        pytest.param("x.gather(0, y[:, None])", marks=pytest.mark.full),
        pytest.param("x.index_select(0, y)", marks=pytest.mark.full),
        pytest.param("x.scatter(0, y[:, None], 1.0)", marks=pytest.mark.full),
        pytest.param("F.cross_entropy(x[:2], y)", marks=pytest.mark.full),
    ],
)
def test_a_negative_or_large_index_raises_what_eager_raises(text):
    function, x = each(text), randn(4, 4)
    compiled = Compiled(function)
    for bad in (-1, 4):
        with pytest.raises((IndexError, RuntimeError)) as eager:
            function(x, torch.tensor([0, bad]))
        with pytest.raises(eager.type, match="run the model without"):
            compiled(x, torch.tensor([0, bad]))


REDUCTIONS = "sum", "prod", "mean", "amax", "amin"


def scatter_reductions(reductions, source="z"):
    return [
        f"x.scatter_reduce(1, y, {source}, {reduce!r}, include_self={own})"
        for reduce in reductions
        for own in (True, False)
    ]


def scattered(dtype, rows=3, count=9):
    x, z = (2 * randn(rows + 1, 6)).to(dtype), (2 * randn(rows + 2, count + 1)).round().to(dtype)
    return x, torch.arange(rows * count).reshape(rows, count) ** 2 % 5, z


@pytest.mark.parametrize(
    "dtype",
    [torch.float32]
    + [pytest.param(x, marks=pytest.mark.full) for x in (torch.int8, torch.bool, torch.bfloat16)],
    ids=str,
)
def test_a_scatter_reduces_with_or_without_what_is_there(dtype):
    x, y, z = scattered(dtype)
    if dtype.is_floating_point:
        x[0, 1], x[1, 2], z[1, 0], z[2, :2] = torch.nan, torch.nan, torch.nan, -torch.inf
    function = each(
        *scatter_reductions(r for r in REDUCTIONS if r != "mean" or dtype is not torch.bool),
        "x.scatter(1, y, 2, reduce='multiply'), x.scatter(1, y, 1, reduce='add')",
    )
    assert_like_eager(function, x, y, z)


@pytest.mark.full
@pytest.mark.every_target
@pytest.mark.filterwarnings("ignore:index_reduce")
def test_scatter_reductions_train_at_any_size():
    function = each(
        *scatter_reductions(REDUCTIONS, "z[2:, 1:]"),
        *(
            f"x.index_reduce(1, y[0], z[1:, 1:], {reduce!r}, include_self={reduce < 'b'})"
            for reduce in REDUCTIONS[1:]
        ),
    )
    compiled = assert_trains_like_eager(function, *scattered(torch.float64), dynamic=True)
    arguments = scattered(torch.float64, 7, 20)
    assert_like(with_gradients(compiled)(*arguments), with_gradients(function)(*arguments))
    assert len(compiled.reports) == 2


@pytest.mark.parametrize(
    "dtype",
    [torch.float32, *(pytest.param(x, marks=pytest.mark.full) for x in (torch.uint8, torch.half))],
    ids=str,
)
def test_sorts_keep_ties_in_order_and_put_nan_last(dtype):
    x = (3 * randn(5, 40)).round().abs().to(dtype)
    if dtype.is_floating_point:
        x[1, 5::9], x[2], x[3, ::2] = torch.nan, torch.nan, -x[3, ::2]
    function = each(
        "tuple(x.sort(stable=True)), x.argsort(dim=1, descending=True, stable=True)",
        "x.sort(descending=True)[0], x.topk(3)[0], x.topk(2, 1, False)[0], x.kthvalue(38)[0]",
        "tuple(x.median(1)), x.nanmedian(1)[0], tuple(x[0, 0].sort())",
    )
    assert_like_eager(function, x, **EXACT)


@pytest.mark.full
@pytest.mark.every_target
def test_sorts_train_at_any_size():
    function = each(
        *("x.sort(0)[0]", "x.sort(descending=True)[0]", "x.gather(1, x.argsort())"),
        *("x.topk(x.shape[1] // 2)[0]", "x.mT.topk(2, 0, False)[0]", "x.kthvalue(2, 1, True)[0]"),
        *("x.median(1)[0]", "x.median()", "x.nanmedian(0)[0]", "x.nanmedian()"),
    )
    compiled = assert_trains_like_eager(function, randn(5, 41), dynamic=True)
    x = randn(8, 300)
    assert_like(with_gradients(compiled)(x), with_gradients(function)(x))
    assert len(compiled.reports) == 2


def test_layers_and_losses_have_eagers_values_and_gradients():
    function = each(
        "F.layer_norm(x, (4, 6), y, y.flip(0))",
        "F.group_norm(x, 2, y[:, 0], y[:, 1])",
        "F.batch_norm(x, None, None, y[:, 0], y[:, 1], training=True)",
        "F.gelu(x) + F.gelu(x, approximate='tanh') + F.silu(x)",
        "F.cross_entropy(y, z, y[0].abs().detach(), ignore_index=2)",
        "F.nll_loss(y, z, reduction='none')",
        "F.nll_loss(y[0], z[0], reduction='sum')",
    )
    assert_trains_like_eager(function, randn(3, 4, 6), randn(4, 6), torch.tensor([5, 2, 0, 5]))


@pytest.mark.full
def test_the_gradients_of_other_operators_match():
    function = each(
        *("x.amax(1)", "x.max(2)[0]", "x.var(1)", "x.cumsum(2)", "x.norm(dim=0)", "x[:, z % 4]"),
        *(
            "x[1:, ::2, -1]",
            "x.softmax(0)",
            "F.rms_norm(x, (6,), y[0])",
            "x.abs() ** y",
            "x.relu()",
        ),
        *("F.embedding(z % 4, y, padding_idx=1)", "F.cross_entropy(y, z, label_smoothing=0.1)"),
        *("F.mse_loss(x[0], y)", "F.binary_cross_entropy_with_logits(x[0], y.sigmoid())"),
        *("F.elu(x)", "F.mish(x)", "x.clamp(-1, 1)"),
        *("F.instance_norm(x)", "F.batch_norm(x, y[:, 0].detach(), y[:, 1].abs().detach())"),
    )
    arguments = randn(3, 4, 6), randn(4, 6), torch.tensor([5, 2, 0, 5])
    assert_trains_like_eager(function, *arguments, rtol=1e-4, atol=1e-4)


def test_attention_takes_masks_scales_and_groups_of_heads():
    attend = "F.scaled_dot_product_attention"
    function = each(
        f"{attend}(x, y, y.flip(2), z, enable_gqa=True)",
        f"{attend}(x, x[:, :, :3], x[:, :, 2:], is_causal=True, scale=0.2)",
    )
    mask = randn(5, 7) > 0
    mask[1] = False
    assert_trains_like_eager(function, randn(2, 4, 5, 8), randn(2, 2, 7, 8), mask)


def test_a_16_bit_quotient_by_a_lone_number_is_truncated_before_it_is_rounded():
    function = each(*(f"x.div({y}, rounding_mode='trunc')" for y in ("0.013", "y", "y[:1]")))
    x, y = torch.tensor([[-1.3, 0.91, 2.6], [0.013] * 3], dtype=torch.bfloat16)
    assert_like_eager(function, x, y, **EXACT)


def test_a_sum_of_256_truths_is_true():
    assert_like_eager(each("x.sum(dtype=torch.bool)"), torch.ones(256, dtype=torch.bool))


@pytest.mark.parametrize("scale", [1e-25, 1e19, 1e36])
def test_a_deviation_is_found_though_the_squares_leave_float32(scale):
    function = each("x.std(), x.var(), torch.std_mean(x, 0, correction=0), torch.var_mean(x, 0)")
    assert_like_eager(function, torch.tensor([1.0, 3.0] * 8) * scale, rtol=1e-6, atol=0)


def test_what_only_pytorchs_own_kernel_can_tell_stays_there():
    nan = torch.full((3, 3), torch.nan)
    assert_like_eager(each("x.addmm(y, y, alpha=0)"), randn(3, 3), nan, left=["addmm"])
    assert_like_eager(each("x**True"), torch.tensor([True, False]), left=["pow"])


@pytest.mark.full
def test_an_instance_norm_trains_at_any_size():
    assert_trains_like_eager(each("F.instance_norm(x)"), randn(3, 4, 6), dynamic=True)
