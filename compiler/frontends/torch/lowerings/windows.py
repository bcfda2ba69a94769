"""Convolutions and pools. A result's shape says how many windows there are, and so `ceil_mode`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opc.compiler.frontends.torch.lowerings.table import LoweringContext, Size, lowers, static
from opc.compiler.frontends.torch.tensors import Unsupported
from opc.dialects.backward import pull_back
from opc.dialects.builder import Value
from opc.dialects.expr import Expr, Shape, product
from opc.dialects.nn import convolutions, pools
from opc.dialects.nn.positions import from_start
from opc.dialects.nn.windows import Window, patches
from opc.runtime.types.dtypes import BOOL, I32, I64

Sizes = Sequence[Size]


def _windows(
    counts: Shape, taps: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes = (1,)
) -> list[Window]:
    """A setting with one number has it for every axis. With no stride, windows do not overlap."""
    settings = [[*x] * (len(counts) // len(x)) for x in (taps, stride or taps, dilation, padding)]
    return [
        Window(count, static(length), static(step), static(gap), Expr.of(before))
        for count, length, step, gap, before in zip(counts, *settings, strict=True)
    ]


@lowers("convolution")
def _convolution(
    at: LoweringContext,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: Size,
) -> Value:
    x, w = at.operand(x), at.operand(weight)
    features = x.shape if transposed else at.shape
    windows = _windows(features[2:], w.shape[2:], stride, padding, dilation)
    if transposed:
        y = convolutions.convolve_transposed(x, w, windows, static(groups), at.shape[2:])
    else:
        y = convolutions.convolve(x, w, windows, static(groups))
    y = y.reshape(at.shape)
    return y + at.operand(bias).with_rank(y.rank, 1) if bias else y


@lowers("convolution_backward")
def _convolution_backward(
    at: LoweringContext,
    grad: Value,
    x: Value,
    weight: Value,
    bias_shape: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: Size,
    wanted: Sequence[bool],
) -> list[Value | None]:
    grad, x, w = (at.operand(each, each.dtype) for each in (grad, x, weight))
    image, features = (grad, x) if transposed else (x, grad)
    windows = _windows(features.shape[2:], w.shape[2:], stride, padding, dilation)
    if transposed:
        to_x = convolutions.convolve(grad, w, windows, static(groups))
    else:
        to_x = convolutions.convolve_transposed(grad, w, windows, static(groups), x.shape[2:])
    to_w = convolutions.weight_gradient(image, features, windows, static(groups), w.shape[1])
    return [to_x, to_w, grad.reduce("sum", [0, *range(2, grad.rank)])]


def _max_pool(rank: int) -> Callable[..., list[Value]]:
    def lowering(
        at: LoweringContext, x: Value, taps: Sizes, stride: Sizes, *others: Sizes
    ) -> list[Value]:
        x, windows = at.operand(x), _windows(at.shape[-rank:], taps, stride, *others[:2])
        y = pools.pool("max", x, windows)
        return [y, _flat_indices(x, y, windows)]

    return lowering


def _flat_indices(x: Value, maxima: Value, windows: Sequence[Window]) -> Value:
    """Within its plane, of each window's first maximum; or as in PyTorch, of its last NaN."""
    first = x.rank - len(windows)
    size = product(x.shape[first:])
    dtype = I32 if size.is_constant and size.offset < I32.limits[1] else I64
    none, seen = dtype.limits[1], patches(x, first, windows, 0)
    flat, is_inside = x.builder.full(0, dtype), x.builder.full(True, BOOL)
    for k, (axis, window) in enumerate(enumerate(windows, first)):
        length = x.builder.size(x.shape[axis]).promote(dtype)
        index = seen.coordinates(axis) * window.stride - x.builder.size(window.padding)
        index = (index + seen.coordinates(x.rank + k) * window.dilation).promote(dtype)
        is_inside &= index.apply("greater_equal", 0) & index.apply("less", length)
        flat = flat * length + index
    keys = seen.apply("equal", maxima.with_rank(seen.rank, 0)).where(flat, none)
    if x.dtype.kind == "f":
        keys = seen.apply("isnan").where(-1 - flat, keys)
    least = is_inside.where(keys, none).reduce("min", range(x.rank, seen.rank))
    return least.apply("maximum", -1 - least)


def _unpooled(at: LoweringContext, kind: str, x: Value, indices: Value, rank: int) -> Value:
    """Zeros, with each element at its index within a plane of that rank."""

    def flat(shape: Shape) -> Shape:
        return (*shape[:-rank], product(shape[-rank:]))

    x, indices = (y.reshape(flat(y.shape)) for y in (at.operand(x), indices))
    zeros = at.builder.full(0, x.dtype, flat(at.shape))
    return zeros.scatter(kind, x, {x.rank - 1: from_start(indices, zeros.shape[-1])})


@lowers("max_unpool2d max_unpool3d")
def _max_unpool(
    at: LoweringContext, x: Value, indices: Value, plane: Sizes, *others: Sizes
) -> Value:
    return _unpooled(at, "set", x, indices, len(plane))


def _max_pool_backward(rank: int) -> Callable[..., Value]:
    def lowering(at: LoweringContext, grad: Value, x: None, *others: Value) -> Value:
        return _unpooled(at, "sum", grad, others[-1], rank)

    return lowering


def _average(
    at: LoweringContext,
    x: Value,
    counts: Shape,
    taps: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    windows = _windows(counts, taps, stride, padding)
    if divisor is not None:
        return pools.pool("sum", x, windows) / divisor
    after = [window.padding for window in windows] if counts_padding else None
    return pools.average(x, windows, at.facts, after)


def _adaptive_average(at: LoweringContext, x: Value, counts: Shape, *shape: Sizes) -> Value:
    return pools.adaptive_average(x, counts, at.facts)


def _lower_average(name: str, rank: int, average: Callable[..., Value]) -> None:
    @lowers(name)
    def forward(at: LoweringContext, x: Value, *options: object) -> Value:
        if at.dtype.kind != "f":
            raise Unsupported("it averages integers")
        return average(at, at.operand(x), at.shape[-rank:], *options)

    @lowers(f"{name}_backward")
    def backward(at: LoweringContext, grad: Value, x: None, *options: object) -> Value:
        """An average is linear, so any operand gives the same gradient."""
        grad, zeros = at.operand(grad), at.operand(0).broadcast(at.shape).alias()
        y = average(at, zeros, grad.shape[-rank:], *options)
        return pull_back([(y, grad)], [zeros], at.facts)[0]


for _rank in (2, 3):
    lowers(f"max_pool{_rank}d_with_indices")(_max_pool(_rank))
    lowers(f"max_pool{_rank}d_with_indices_backward")(_max_pool_backward(_rank))
    _lower_average(f"avg_pool{_rank}d", _rank, _average)
    _lower_average(f"_adaptive_avg_pool{_rank}d", _rank, _adaptive_average)


def takes_shape_only(operator: str) -> bool:
    """Whether that is all that it needs of its second argument, as a pool's gradient does."""
    return "_pool" in operator and "_backward" in operator
