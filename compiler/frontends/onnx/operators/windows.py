"""Convolution and pooling, with ONNX's rules for placing their windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.evaluation import fixed
from opc.compiler.frontends.onnx.operators.common import along, conform, require
from opc.compiler.frontends.onnx.operators.integers import (
    convolve_bytes,
    fits_32_bits,
    for_each_filter,
    quantised,
)
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ZERO, Expr, at_least, dense_strides, equal, product
from opc.dialects.nn import convolutions, pools
from opc.dialects.nn.windows import Window, count_windows
from opc.runtime.types.dtypes import F32

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Ints = Sequence[int]

_AMBIGUOUS = (
    "with no pads, ONNX's tests and ONNX Runtime disagree on count_include_pad for a dilated "
    "window that ceil_mode lets reach beyond the input; count_include_pad=0 gives ONNX Runtime's"
)


def _for_each_axis(given: Ints, count: int, default: int) -> Ints:
    require(len(given) in (0, count), f"an attribute needs {count} numbers, not {len(given)}")
    require(all(n >= default for n in given), f"an attribute has a number below {default}")
    return given or [default] * count


def _halves(total: Expr, auto_pad: str) -> tuple[Expr, Expr]:
    smaller = trace().facts.floordiv(total, 2)
    return (smaller, total - smaller) if auto_pad == "SAME_UPPER" else (total - smaller, smaller)


def _windows(
    x: Value, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str, ceil: int = 0
) -> tuple[list[Window], list[Expr]]:
    """And the padding at the end of each axis."""
    facts, rank, windows, ends = trace().facts, x.rank - 2, [], []
    require(0 < rank == len(kernel), "the kernel needs each axis after the batch and the channels")
    kernel, strides, dilations = (_for_each_axis(v, rank, 1) for v in (kernel, strides, dilations))
    pads = _for_each_axis(pads if auto_pad == "NOTSET" else (), 2 * rank, 0)
    for k, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        before, after = map(Expr.of, pads[k::rank])
        window = Window(ZERO, kernel[k], stride, dilations[k], before)
        if auto_pad.startswith("SAME"):
            count = facts.floordiv(size + stride - 1, stride)
            total = facts.maximum((count - 1) * stride + window.span - size, 0)
            before, after = _halves(total, auto_pad)
        else:
            overhang = stride - 1 if ceil and auto_pad == "NOTSET" else 0
            count = count_windows(facts, size, window, after, rounds_up=bool(overhang))
            spare = before + size + after + overhang - window.span
            # With no room for a window, ONNX's text gives none but its shape inference gives one.
            # They agree where it is longer by just the stride.
            least = -stride if overhang or stride == 1 or spare == -stride else 0
            require(at_least(spare, least), f"the window is longer than axis {k + 2}")
        windows.append(replace(window, count=count, padding=before))
        ends.append(after)
    return windows, ends


def _check_padding(auto_pad: str, pads: Ints) -> None:
    require(auto_pad == "NOTSET" or not any(pads), "it cannot have both auto_pad and pads")


def _with_static_kernel(w: Value, kernel_shape: Ints) -> Value:
    kernel = list(map(fixed, w.shape[2:]))
    require(list(kernel_shape) in ([], kernel), "kernel_shape is not that of the weights")
    return w.reshape((*w.shape[:2], *map(Expr.of, kernel)))


def _divided(channels: Expr, group: int) -> Expr:
    require(group > 0, "group must be positive")
    each = trace().facts.floordiv(channels, group)
    require(equal(each * group, channels), "the channels do not divide into the groups")
    return each


@operator("Conv")
def _convolve(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Ints = (),
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    x, w, windows = placed(x, w, auto_pad, group, dilations, kernel_shape, pads, strides)
    image, weights = quantised(x, range(x.rank)), quantised(w, range(1, w.rank))
    if image and weights and fits_32_bits(product(w.shape[1:])):
        zero = image.zero and image.zero.reshape(())
        y = convolve_bytes(image.steps, weights.steps, zero, weights.zero, windows, group)
        y = y.cast(F32) * for_each_filter(known.precomputed(image.scale * weights.scale), y)
    else:
        y = convolutions.convolve(x, w, windows, group)
    return y + along(bias, 1, y) if bias else y


def placed(
    x: Value,
    w: Value,
    auto_pad: AutoPad,
    group: int,
    dilations: Ints,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> tuple[Value, Value, list[Window]]:
    """A convolution's operands, with their sizes spelled alike, and its windows."""
    _check_padding(auto_pad, pads)
    w = _with_static_kernel(w, kernel_shape)
    windows, _ = _windows(x, [n.offset for n in w.shape[2:]], strides, dilations, pads, auto_pad)
    _divided(w.shape[0], group)
    channels = w.shape[1] * group
    require(equal(x.shape[1], channels), "the weights are for another number of channels")
    return conform(x, with_size(x.shape, 1, channels)), w, windows


@operator("ConvTranspose")
def _convolve_transposed(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Ints = (),
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    _check_padding(auto_pad, pads)
    w, rank, windows, sizes = _with_static_kernel(w, kernel_shape), x.rank - 2, [], []
    require(0 < rank == w.rank - 2, "the kernel needs each axis after the batch and the channels")
    require(len(output_shape) in (0, rank), f"output_shape needs {rank} numbers")
    given = [n.offset for n in w.shape[2:]], strides, dilations
    kernel, strides, dilations = (_for_each_axis(v, rank, 1) for v in given)
    pads = _for_each_axis(pads if auto_pad == "NOTSET" else (), 2 * rank, 0)
    for k, extra in enumerate(_for_each_axis(output_padding, rank, 0)):
        window = Window(x.shape[k + 2], kernel[k], strides[k], dilations[k])
        whole, (before, after) = window.end + extra, map(Expr.of, pads[k::rank])
        length = whole - before - after
        if output_shape or auto_pad.startswith("SAME"):
            length = Expr.of(output_shape[k]) if output_shape else window.count * window.stride
            before = _halves(trace().facts.maximum(whole - length, 0), auto_pad)[0]
        require(at_least(length, 0), f"the padding is longer than axis {k + 2}")
        windows.append(replace(window, padding=before))
        sizes.append(length)
    _divided(w.shape[0], group)
    require(equal(x.shape[1], w.shape[0]), "the weights are for another number of channels")
    x = conform(x, with_size(x.shape, 1, w.shape[0]))
    y = convolutions.convolve_transposed(x, w, windows, group, tuple(sizes))
    return y + along(bias, 1, y) if bias else y


@operator("AveragePool", "mean")
@operator("LpPool", "norm")
@operator("MaxPool", "max")
def _pool(
    kind: str,
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Ints,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    p: int = 0,
    pads: Ints = (),
    storage_order: Literal[0, 1] = 0,
    strides: Ints = (),
    outputs: int = 1,
) -> list[Value]:
    windows, ends = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if kind == "max":
        indices = [_flat_indices(x, windows, storage_order)] if outputs > 1 else []
        return [pools.pool("max", x, windows), *indices]
    if kind == "norm":
        return [pools.pool("sum", _powers(x, p), windows).root(p)]
    if count_include_pad and ceil_mode and auto_pad == "NOTSET" and not any(pads):
        for size, window in zip(x.shape[2:], windows, strict=True):
            if window.dilation > 1 and window.stride > 1:
                require(at_least(size, window.end), _AMBIGUOUS)
    return [pools.average(x, windows, trace().facts, ends if count_include_pad else None)]


def _flat_indices(x: Value, windows: Sequence[Window], storage_order: int) -> Value:
    """Of each maximum in all of `x`. With `storage_order`, an image's first axis varies fastest."""
    index = {axis: x.coordinates(axis) for axis in (0, 1)} | pools.places_of_maxima(x, windows)
    order = [0, 1, *range(2, x.rank)[:: -1 if storage_order else 1]]
    strides = dense_strides(tuple(x.shape[axis] for axis in order), 1)
    first, *others = (index[k] * x.builder.size(n) for k, n in zip(order, strides, strict=True))
    return sum(others, first)


@operator("MaxUnpool")
def _unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    rank = x.rank - 2
    require(0 < rank == len(kernel_shape), "the kernel needs each axis after the channels")
    require(indices.rank == x.rank, "it needs an index for each element")
    kernel, strides = (_for_each_axis(v, rank, 1) for v in (kernel_shape, strides))
    pads, windows = _for_each_axis(pads, 2 * rank, 0), map(Window, x.shape[2:], kernel, strides)
    shape = (*x.shape[:2], *(each.end - sum(pads[k::rank]) for k, each in enumerate(windows)))
    shape = tuple(known.sizes(output_shape)) if output_shape else shape
    require(len(shape) == x.rank, f"output_shape needs {x.rank} numbers")
    for size in shape:
        require(at_least(size, 0), "its result would have a negative size")
    flat, places = (v.reshape((product(x.shape),)) for v in (x, conform(indices, x.shape)))
    y = x.builder.full(0, x.dtype, (product(shape),)).scatter("set", flat, {0: places})
    return y.reshape(shape)


def _powers(x: Value, p: int) -> Value:
    require(p > 0, "p must be positive")
    return x.apply("abs").apply("pow", p)


@operator("GlobalAveragePool")
def _global_mean(x: Value) -> Value:
    return x.mean(range(2, x.rank))


@operator("GlobalMaxPool")
def _global_max(x: Value) -> Value:
    return x.reduce("max", range(2, x.rank))


@operator("GlobalLpPool")
def _global_norm(x: Value, *, p: int) -> Value:
    return _powers(x, p).reduce("sum", range(2, x.rank)).root(p)
