"""Convolution and pooling, with ONNX's rules for placing their windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.operators.common import along, conform, padded, require
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, ZERO, Expr, at_least, equal
from opc.dialects.nn.windows import Window, convolution
from opc.dialects.reductions import identity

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
) -> list[Window]:
    facts, rank, found = trace().facts, x.rank - 2, []
    require(0 < rank == len(kernel), "the kernel needs each axis after the batch and the channels")
    kernel, strides, dilations = (_for_each_axis(v, rank, 1) for v in (kernel, strides, dilations))
    pads = _for_each_axis(pads if auto_pad == "NOTSET" else (), 2 * rank, 0)
    for k, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        span, before, after = (kernel[k] - 1) * dilations[k] + 1, *map(Expr.of, pads[k::rank])
        overhang = stride - 1 if ceil and auto_pad == "NOTSET" else 0
        if auto_pad.startswith("SAME"):
            count = facts.floordiv(size + stride - 1, stride)
            before, after = _halves(facts.maximum((count - 1) * stride + span - size, 0), auto_pad)
        else:
            spare = before + size + after + overhang - span
            count = facts.floordiv(spare, stride) + 1
            # With no room for a window, ONNX's text gives none but its shape inference gives one.
            # They agree where it is longer by just the stride.
            least = -stride if overhang or stride == 1 or spare == -stride else 0
            require(at_least(spare, least), f"the window is longer than axis {k + 2}")
        if overhang:  # A window must start before the padding at the end.
            count = facts.minimum(count, facts.floordiv(before + size + overhang, stride))
        window = Window(k - rank, kernel[k], stride, dilations[k], count, before, after, overhang)
        found.append(window)
    return found


def _padded_for(window: Window, x: Value, fill: float) -> Value:
    after = window.after + window.overhang
    return padded(x, x.rank + window.axis, window.before, after, x.like(fill))


def _check_padding(auto_pad: str, pads: Ints) -> None:
    require(auto_pad == "NOTSET" or not any(pads), "it cannot have both auto_pad and pads")


def _kernel(w: Value, kernel_shape: Ints) -> list[int]:
    kernel = list(map(known.fixed, w.shape[2:]))
    require(list(kernel_shape) in ([], kernel), "kernel_shape is not that of the weights")
    return kernel


def _divided(channels: Expr, group: int) -> Expr:
    require(group > 0, "group must be positive")
    each = trace().facts.floordiv(channels, group)
    require(equal(each * group, channels), "the channels do not divide into the groups")
    return each


@operator("Conv")
def convolve(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    dilations: Ints = (),
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    _check_padding(auto_pad, pads)
    windows = _windows(x, _kernel(w, kernel_shape), strides, dilations, pads, auto_pad)
    filters, depth = _divided(w.shape[0], group), w.shape[1]
    require(equal(x.shape[1], depth * group), "the weights are for another number of channels")
    x = conform(x, with_size(x.shape, 1, depth * group))
    for window in windows:
        x = _padded_for(window, x, 0)
    y = convolution(x, w, windows, Expr.of(group), filters)
    return y + along(bias, 1, y) if bias else y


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
    """A convolution, by the flipped kernel, of the input spread out among zeros."""
    _check_padding(auto_pad, pads)
    kernel, rank = _kernel(w, kernel_shape), x.rank - 2
    require(0 < rank == len(kernel), "the kernel needs each axis after the batch and the channels")
    require(len(output_shape) in (0, rank), f"output_shape needs {rank} numbers")
    strides, dilations = (_for_each_axis(v, rank, 1) for v in (strides, dilations))
    pads = _for_each_axis(pads if auto_pad == "NOTSET" else (), 2 * rank, 0)
    for k, extra in enumerate(_for_each_axis(output_padding, rank, 0)):
        axis, size, stride = k + 2, x.shape[k + 2], strides[k]
        reach, (before, after) = (kernel[k] - 1) * dilations[k], map(Expr.of, pads[k::rank])
        whole = (size - 1) * stride + 1 + reach + extra
        length = whole - before - after
        if output_shape or auto_pad.startswith("SAME"):
            length = Expr.of(output_shape[k]) if output_shape else size * stride
            before = _halves(trace().facts.maximum(whole - length, 0), auto_pad)[0]
        require(at_least(length, 0), f"the padding is longer than axis {axis}")
        outer, inner = x.shape[: axis + 1], x.shape[axis + 1 :]
        x = padded(x.reshape((*outer, ONE, *inner)), axis + 1, ZERO, Expr.of(stride - 1), x.like(0))
        x = x.reshape((*outer[:-1], size * stride, *inner))
        x = padded(x, axis, reach - before, before + length - size * stride, x.like(0))
        w = w.flip(axis)
    depth, filters = _divided(w.shape[0], group), w.shape[1]
    w = w.reshape((Expr.of(group), depth, *w.shape[1:])).transpose([0, 2, 1, *range(3, rank + 3)])
    w = w.reshape((filters * group, depth, *w.shape[3:]))
    return convolve(x, w, bias, group=group, dilations=dilations)


@operator("AveragePool", "mean")
@operator("LpPool", "norm")
@operator("MaxPool", "max", outputs=1)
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
    storage_order: int = 0,
    strides: Ints = (),
) -> Value:
    """Each of these reduces one axis at a time."""
    windows = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    reduction = "max" if kind == "max" else "sum"
    y = _powers(x, p) if kind == "norm" else x
    for window in windows:
        y = window.reduce(reduction, _padded_for(window, y, identity(reduction, x.dtype)))
    if kind != "mean":
        return y.root(p) if kind == "norm" else y
    count = x.builder.full(1, working_dtype(x.dtype))
    for window in windows:
        size = x.shape[window.axis]
        if count_include_pad and not window.overhang:
            count *= window.taps
            continue
        if count_include_pad:  # The pads count, but not what ceil_mode adds beyond them.
            if window.dilation > 1 and not any(pads):
                require(at_least(size, window.reach), _AMBIGUOUS)
            size += window.before + window.after
            window = replace(window, before=ZERO, after=ZERO)
        ones = x.builder.full(1, count.dtype, (size, *(ONE,) * (-1 - window.axis)))
        count *= window.reduce("sum", _padded_for(window, ones, 0))
    return y / count.demote(x.dtype)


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
