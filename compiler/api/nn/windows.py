"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opc.compiler.api.functions import computed
from opc.compiler.api.nn.arguments import choice, floats
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, at_least, equal
from opc.dialects.nn import convolutions, pools
from opc.dialects.nn.windows import Window, count_windows
from opc.runtime.errors import DTypeError, ShapeError

PerAxis = int | Sequence[int]

_LARGEST = 1 << 24
"""Of a setting. Their products must fit in an offset."""


def _per_axis(operation: str, what: str, given: Any, rank: int, least: int) -> list[int]:
    listed = operands.listed(given) if operands.is_sequence(given) else [given]
    numbers = [operands.integer(n, f"{operation}: {what}") for n in listed]
    if len(numbers) not in (1, rank) or not all(least <= n <= _LARGEST for n in numbers):
        raise ShapeError(
            f"{operation}: {what} cannot be {given!r}; give one number from {least} to {_LARGEST}, "
            f"or one for each axis"
        )
    return numbers * (rank // len(numbers))


def _windows(
    operation: str, taps: Sequence[int], stride: Any, padding: Any, dilation: Any
) -> list[Window]:
    """Their counts are yet to be found."""
    given = ("stride", stride, 1), ("dilation", dilation, 1), ("padding", padding, 0)
    *steps, widths = (_per_axis(operation, what, n, len(taps), least) for what, n, least in given)
    return list(map(Window, [ZERO] * len(taps), taps, *steps, map(Expr.of, widths)))


def _placed(
    operation: str,
    x: Value,
    windows: Sequence[Window],
    after: Sequence[Expr],
    shapes: str,
    rounds_up: bool = False,
) -> list[Window]:
    t, placed = trace(), []
    for axis, (window, end) in enumerate(zip(windows, after, strict=True), -len(windows)):
        size = x.shape[axis]
        count = count_windows(t.facts, size, window, end, rounds_up=rounds_up)
        problem = (
            f"{shapes}, but a window that spans {window.span} does not fit in axis {axis} "
            f"with {window.padding + end} of padding"
        )
        t.require(at_least(count, 1), operation, problem)
        placed.append(replace(window, count=count))
    return placed


class _Convolution:
    """The checks that `conv` and `conv_transpose` share."""

    def __init__(self, operation: str, x: Any, weight: Any, bias: Any, groups: Any) -> None:
        self.operation, t = operation, trace()
        x, self.w, *self.biases = floats(operation, x, weight, *[bias] * (bias is not None))
        self.shapes = f"x has shape {t.show(x.shape)} and the weight {t.show(self.w.shape)}"
        self.groups, self.is_batched = operands.integer(groups, "groups"), x.rank == self.w.rank
        if not 3 <= self.w.rank <= 5 or self.w.rank - x.rank not in (0, 1):
            raise ShapeError(
                f"{operation}: {self.shapes}, but the weight needs 3 to 5 axes, and x as many, "
                "or one fewer without a batch"
            )
        if not 0 < self.groups <= _LARGEST:
            raise ShapeError(f"{operation}: groups cannot be {self.groups}; it must be positive")
        self.x: Value = x if self.is_batched else x.reshape((ONE, *x.shape))
        self.taps = [_fixed(operation, n) for n in self.w.shape[2:]]
        if not all(self.taps):
            raise ShapeError(f"{operation}: {self.shapes}, but the kernel cannot be empty")
        self.w = self.w.reshape((*self.w.shape[:2], *map(Expr.of, self.taps)))
        problem = f"{self.shapes}, but the weight's axis 0 must split into {self.groups} groups"
        t.require(equal(t.facts.mod(self.w.shape[0], self.groups), 0), operation, problem)

    def with_channels(self, channels: Expr, rule: str) -> Value:
        problem = f"{self.shapes}, but the channels of x must be {rule}"
        trace().require(equal(self.x.shape[1], channels), self.operation, problem)
        return self.x.reshape(with_size(self.x.shape, 1, channels))

    def finished(self, y: Value) -> Value:
        for bias in self.biases:
            shown, wanted = map(trace().show, (bias.shape, y.shape[1:2]))
            problem = f"{self.shapes}, so the bias must have shape {wanted}, not {shown}"
            operands.require_shape(self.operation, bias, y.shape[1:2], problem)
            y += bias.reshape((y.shape[1], *[ONE] * len(self.taps)))
        return y if self.is_batched else y.reshape(y.shape[1:])


def _fixed(operation: str, size: Expr) -> int:
    t = trace()
    if t.varies(size) or t.example(size) is None:
        raise ShapeError(f"{operation}: the size of the kernel must be a number, not {size}")
    return t.specialise(size)


@computed("stride", "padding", "dilation", "groups")
def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Any:
    """Cross-correlates `x`, `(N, C, ...)`, with a weight of shape `(F, C / groups, ...)`.

    It has one to three axes after those two. `padding` may also be "valid" or "same".
    """
    given = _Convolution(name := "conv", x, weight, bias, groups)
    mode = isinstance(padding, str) and choice(name, "padding", padding, ("valid", "same"))
    windows = _windows(name, given.taps, stride, 0 if mode else padding, dilation)
    after = [window.padding for window in windows]
    if mode == "same":
        if any(window.stride > 1 for window in windows):
            raise ShapeError(f'{name}: padding "same" needs a stride of 1, not {stride!r}')
        windows = [replace(window, padding=Expr.of(window.span - 1) // 2) for window in windows]
        after = [Expr.of(window.span // 2) for window in windows]
    rule = f"the weight's axis 1 times the {given.groups} group{'s' * (given.groups > 1)}"
    image = given.with_channels(given.w.shape[1] * given.groups, rule)
    windows = _placed(name, image, windows, after, given.shapes)
    return given.finished(convolutions.convolve(image, given.w, windows, given.groups))


@computed("stride", "padding", "output_padding", "groups", "dilation")
def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Any:
    """The gradient of `conv` in its input, for a weight of shape `(C, F / groups, ...)`.

    `output_padding` lengthens each axis at its end.
    """
    given = _Convolution(name := "conv_transpose", x, weight, bias, groups)
    windows, sizes = _windows(name, given.taps, stride, padding, dilation), []
    y = given.with_channels(given.w.shape[0], "as many as the weight's axis 0")
    windows = [replace(w, count=n) for w, n in zip(windows, y.shape[2:], strict=True)]
    extras = _per_axis(name, "output_padding", output_padding, len(windows), 0)
    for window, extra in zip(windows, extras, strict=True):
        if extra >= max(window.stride, window.dilation):
            raise ShapeError(f"{name}: output_padding must be less than the stride or the dilation")
        sizes.append(window.end - window.padding + extra)
        problem = f"{given.shapes}, which leaves nothing inside a padding of {window.padding}"
        trace().require(at_least(sizes[-1], 1), name, problem)
    image = convolutions.convolve_transposed(y, given.w, windows, given.groups, tuple(sizes))
    return given.finished(image)


def _pooled_axes(operation: str, x: Value, what: str, given: Any) -> int:
    """A sequence says how many there are. One number is for all after the batch and channels."""
    rank = len(operands.listed(given)) if operands.is_sequence(given) else x.rank - 2
    if not 1 <= rank <= 3 or x.rank - rank not in (1, 2):
        raise ShapeError(
            f"{operation}: x has shape {trace().show(x.shape)} and {what} is {given!r}, but x must "
            f"be (N, C, ...) with 1 to 3 more axes, or (C, ...) with a number in {what} for each"
        )
    return rank


def _pool_windows(
    operation: str, x: Value, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> list[Window]:
    rank = _pooled_axes(operation, x, "kernel_size", size)
    taps = _per_axis(operation, "kernel_size", size, rank, 1)
    windows = _windows(operation, taps, taps if stride is None else stride, padding, dilation)
    if any(window.padding.offset > window.taps // 2 for window in windows):
        raise ShapeError(f"{operation}: padding {padding!r} is over half of kernel_size {size!r}")
    after, shapes = [window.padding for window in windows], f"x has shape {trace().show(x.shape)}"
    for length in x.shape[-rank:]:
        trace().require(at_least(length, 1), operation, f"{shapes}, but a pooled axis is empty")
    return _placed(operation, x, windows, after, shapes, bool(ceil_mode))


@computed("kernel_size", "stride", "padding", "dilation", "ceil_mode")
def max_pool(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Any:
    """The maximum of each window of `x`, `(N, C, ...)`. `stride` defaults to `kernel_size`."""
    value = operands.array(x)
    if value.dtype.kind not in "fiu":
        raise DTypeError(f"max_pool is defined for floats and integers, not {value.dtype}")
    windows = _pool_windows("max_pool", value, kernel_size, stride, padding, dilation, ceil_mode)
    return pools.pool("max", value, windows)


@computed("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad")
def avg_pool(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The mean of each window of `x`, `(N, C, ...)`. `stride` defaults to `kernel_size`."""
    (value,) = floats("avg_pool", x)
    windows = _pool_windows("avg_pool", value, kernel_size, stride, padding, 1, ceil_mode)
    after = [window.padding for window in windows] if count_include_pad else None
    return pools.average(value, windows, trace().facts, after)


@computed("output_size")
def adaptive_avg_pool(x: Any, output_size: int | Sequence[int | None]) -> Any:
    """The means of as many windows as `output_size` asks for. None keeps an axis as it is."""
    (value,), t = floats(name := "adaptive_avg_pool", x), trace()
    rank = _pooled_axes(name, value, "output_size", output_size)
    wanted = operands.listed(output_size) if operands.is_sequence(output_size) else [output_size]
    lengths = []
    for size, given in zip(value.shape[-rank:], wanted * (rank // len(wanted)), strict=True):
        problem = f"x has shape {t.show(value.shape)}, but a pooled axis is empty"
        t.require(at_least(size, 1), name, problem)
        length = size if given is None else _per_axis(name, "output_size", given, 1, 1)[0]
        lengths.append(Expr.of(length))
    return pools.adaptive_average(value, lengths, t.facts)
