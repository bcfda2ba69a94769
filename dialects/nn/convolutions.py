"""Convolution, and its two gradients.

Three arrays take part: an image `[batch, channels, ...]`, weights `[filters, channels of a group,
...]`, and features `[batch, filters, ...]`. Each operator gives one of them from the other two, so
their gradients are each other.

A convolution is a matmul of a view: a row for each window, and a term for each tap and channel. The
channels come last there, and `choose-layouts` keeps them so until the next one. A depthwise
convolution shares too little for a matmul, and is a sum over its taps in any layout.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from opc.dialects.attributes import Array, ArrayType, Int
from opc.dialects.base import Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Condition, Expr, Shape, ceil_div, equal, product
from opc.dialects.nn.base import Numbers
from opc.dialects.nn.windows import SlidingOp, Window, numpy_taps, patches, settings, spread_out
from opc.runtime.types.dtypes import DType


def convolve(
    x: Value, w: Value, windows: Sequence[Window], groups: int, dtype: DType | None = None
) -> Value:
    """Integers may be summed in a `dtype` that is wider than their own."""
    array = Array(dtype or x.dtype, (x.shape[0], w.shape[0], *(each.count for each in windows)))
    return x.builder.make(ConvOp, [x, w], array, **settings(windows), groups=groups)


def convolve_transposed(
    y: Value, w: Value, windows: Sequence[Window], groups: int, sizes: Shape
) -> Value:
    """The image, of these `sizes` after its channels, on which the windows lie."""
    array = Array(y.dtype, (y.shape[0], w.shape[1] * groups, *sizes))
    return y.builder.make(ConvTransposeOp, [y, w], array, **settings(windows), groups=groups)


def weight_gradient(
    x: Value, y: Value, windows: Sequence[Window], groups: int, channels: Expr
) -> Value:
    """For groups of that many `channels`."""
    array = Array(x.dtype, (y.shape[1], channels, *(Expr.of(each.taps) for each in windows)))
    return x.builder.make(ConvWeightOp, [x, y], array, **settings(windows), groups=groups)


class _Shapes(NamedTuple):
    image: Shape
    weights: Shape
    features: Shape


class _ConvolutionOp(SlidingOp, ABC):
    first = operand_def(ArrayType)
    second = operand_def(ArrayType)
    groups = prop_def(Int)

    @property
    def shapes(self) -> _Shapes:
        raise NotImplementedError

    @property
    def windows(self) -> list[Window]:
        return self.slide(self.shapes.features[2:], self.shapes.weights[2:])

    def check(self) -> None:
        if isinstance(self, ConvOp) and self.array.dtype.is_integer:
            self.expect(all(x.dtype.is_integer for x in self.inputs), "integers need integers")
            self.expect(len(set(map(len, self.shapes))) == 1, "the ranks must agree")
        else:
            super().check()
        self.check_windows(self.shapes.weights[2:])
        self.expect(self.groups.data > 0, "there must be at least one group")

    def requirements(self) -> Iterator[Condition]:
        (image, weights, features), groups = self.shapes, self.groups.data
        yield from super().requirements()
        yield equal(image[0], features[0])
        yield equal(image[1], weights[1] * groups)
        yield equal(weights[0], features[1])
        yield equal(weights[0] % groups, 0)

    def _image(self, y: Value, w: Value) -> Value:
        image = self.shapes.image
        return convolve_transposed(y, w, self.windows, self.groups.data, image[2:]).reshape(image)

    def _weights(self, x: Value, y: Value) -> Value:
        weights = self.shapes.weights
        return weight_gradient(x, y, self.windows, self.groups.data, weights[1]).reshape(weights)

    def _features(self, x: Value, w: Value) -> Value:
        return convolve(x, w, self.windows, self.groups.data).reshape(self.shapes.features)

    def _numpy_groups(self, sizes: Sizes, *operands: Numbers) -> list[Numbers]:
        """The operands and a result of zeros, with an axis for the groups."""
        dtype = self.array.dtype.numpy if self.array.dtype.is_integer else np.dtype(np.float64)
        arrays = [*(x.astype(dtype) for x in operands), np.zeros(self.concrete_shape(sizes), dtype)]
        groups, found = self.groups.data, []
        for k, x in enumerate(arrays):
            axis = int(k != (2 if isinstance(self, ConvWeightOp) else 1))
            split = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
            found.append(x.reshape(split))
        return found

    def _batched_rows(self, at: Batch) -> Batched:
        """With weights in common, the members join the batch. Otherwise each is a group."""
        (x, w), shape = at.operands, self.array.shape
        if not at.is_mapped[1]:
            array = Array(self.array.dtype, with_size(shape, 0, at.size * shape[0]))
            return [x.builder.remake(self, [_joined(x, 0), w], array).reshape((at.size, *shape))]
        if not at.size.is_constant or at.size == 0:
            return None
        x, w = at.spread
        array = Array(self.array.dtype, with_size(shape, 1, at.size * shape[1]))
        more = {**settings(self.windows), "groups": self.groups.data * at.size.offset}
        y = x.builder.make(type(self), [_joined(x, 1), _joined(w, 0)], array, **more)
        y = y.reshape((shape[0], at.size, *shape[1:]))
        return [y.transpose([1, 0, *range(2, y.rank)])]


def _joined(x: Value, axis: int) -> Value:
    """With the first axis merged into that one of the others, as the slower of the two."""
    shape = with_size(x.shape[1:], axis, x.shape[0] * x.shape[axis + 1])
    return x.transpose([*range(1, axis + 1), 0, *range(axis + 1, x.rank)]).reshape(shape)


@irdl_op_definition
class ConvOp(_ConvolutionOp):
    """`nn.conv %image, %weights` gives the features. Integers take the result's dtype first."""

    name = "nn.conv"

    @property
    def shapes(self) -> _Shapes:
        return _Shapes(self.inputs[0].shape, self.inputs[1].shape, self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        x, w, y = self._numpy_groups(sizes, *operands)
        for tap, windows, places in numpy_taps(x, self.windows, sizes):
            y[windows] += np.einsum("ngc...,gfc->ngf...", x[places], w[tap])
        return y.reshape(self.concrete_shape(sizes))

    def decompose(self, *operands: Value) -> Value:
        x, w = operands
        return _features(x, w, self.windows, self.groups.data, self.array.dtype)

    def gradients(self, at: Backward) -> Gradients:
        x, w = at.operands
        return [self._image(at.grad, w), self._weights(x, at.grad)]

    def batched(self, at: Batch) -> Batched:
        return self._batched_rows(at)


@irdl_op_definition
class ConvTransposeOp(_ConvolutionOp):
    """`nn.conv_transpose %features, %weights` gives the image."""

    name = "nn.conv_transpose"

    @property
    def shapes(self) -> _Shapes:
        return _Shapes(self.array.shape, self.inputs[1].shape, self.inputs[0].shape)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        y, w, x = self._numpy_groups(sizes, *operands)
        for tap, windows, places in numpy_taps(x, self.windows, sizes):
            x[places] += np.einsum("ngf...,gfc->ngc...", y[windows], w[tap])
        return x.reshape(self.concrete_shape(sizes))

    def decompose(self, *operands: Value) -> Value:
        y, w = operands
        return _image(y, w, self.windows, self.groups.data, self.array.shape[2:])

    def gradients(self, at: Backward) -> Gradients:
        y, w = at.operands
        return [self._features(at.grad, w), self._weights(at.grad, y)]

    def batched(self, at: Batch) -> Batched:
        return self._batched_rows(at)


@irdl_op_definition
class ConvWeightOp(_ConvolutionOp):
    """`nn.conv_weight %image, %features` gives the weights."""

    name = "nn.conv_weight"

    @property
    def shapes(self) -> _Shapes:
        return _Shapes(self.inputs[0].shape, self.array.shape, self.inputs[1].shape)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        x, y, w = self._numpy_groups(sizes, *operands)
        for tap, windows, places in numpy_taps(x, self.windows, sizes):
            seen, made = (
                v.reshape(*v.shape[:3], np.prod(v.shape[3:])) for v in (x[places], y[windows])
            )
            w[tap] = np.einsum("ngcp,ngfp->gfc", seen, made)
        return w.reshape(self.concrete_shape(sizes))

    def decompose(self, *operands: Value) -> Value:
        x, y = operands
        return _weights(x, y, self.windows, self.groups.data, self.array.shape[1])

    def gradients(self, at: Backward) -> Gradients:
        x, y = at.operands
        return [self._image(y, at.grad), self._features(x, at.grad)]


def _channels_last(x: Value) -> Value:
    return x.transpose([0, *range(2, x.rank), 1])


def _channels_first(x: Value) -> Value:
    return x.transpose([0, x.rank - 1, *range(1, x.rank - 1)], layout=True)


def _grouped_patches(x: Value, windows: Sequence[Window], groups: Expr, channels: Expr) -> Value:
    """`[batch, *windows, group, channel, *taps]`."""
    x = _channels_last(x)
    return patches(x.reshape((*x.shape[:-1], groups, channels)), 1, windows, 0)


def _features(x: Value, w: Value, windows: Sequence[Window], count: int, dtype: DType) -> Value:
    rank, groups, channels, taps = len(windows), Expr.of(count), w.shape[1], w.shape[2:]
    filters, places = w.shape[0] // count, (x.shape[0], *(window.count for window in windows))
    w = w.reshape((groups, filters, channels, *taps))
    if channels == 1 and (count > 1 or filters == 1):
        x = patches(x.reshape((x.shape[0], groups, ONE, *x.shape[2:])), 3, windows, 0)
        terms = x.promote(dtype) * w.reshape((groups, filters, *[ONE] * rank, *taps)).promote(dtype)
        y = terms.reduce("sum", range(3 + rank, 3 + 2 * rank))
        return y.reshape((places[0], groups * filters, *places[1:]))
    x, depth = _grouped_patches(x, windows, groups, channels), product(taps) * channels
    x = x.transpose([rank + 1, *range(rank + 1), *range(rank + 3, x.rank), rank + 2])
    w = w.transpose([0, *range(3, w.rank), 2, 1]).reshape((groups, depth, filters))
    y = x.reshape((groups, product(places), depth)).promote(dtype) @ w.promote(dtype)
    y = y.transpose([1, 0, 2]) if count > 1 else y
    return _channels_first(y.reshape((*places, groups * filters)))


def _weights(x: Value, y: Value, windows: Sequence[Window], count: int, channels: Expr) -> Value:
    """Matmuls whose terms are the windows, and whose rows are what lies together in each."""
    rank, groups, filters, y = len(windows), Expr.of(count), y.shape[1] // count, _channels_last(y)
    places, taps = y.shape[:-1], product(Expr.of(window.taps) for window in windows)
    if channels == 1 and count > 1:
        x = _grouped_patches(x, windows, groups, channels)
        x = x.transpose([*range(rank + 3, x.rank), *range(rank + 3)])
        w = (x * y.reshape((*places, groups, filters))).reduce("sum", range(rank, 2 * rank + 1))
        return w.reshape((taps, groups * filters)).mT
    if count == 1 and windows[-1].dilation == 1 and channels.is_constant and channels != 0:
        x, rows = _runs_of_patches(x, windows), channels * windows[-1].taps
        outer = Expr.of(math.prod(window.taps for window in windows[:-1]))
    else:
        x, rows, outer = _grouped_patches(x, windows, groups, channels), channels, taps
        x = x.transpose([*range(rank + 2), *range(rank + 3, x.rank), rank + 2])
    # Small weights have too few tiles for the threads, so each image gets its own to be added.
    spare = product(places[1:]) - taps * channels
    parts = places[0] if spare.is_constant and spare.offset >= 0 else ONE
    depth = product(places if parts == 1 else places[1:])
    x = x.reshape((parts, depth, groups, outer, rows)).transpose([0, 2, 3, 4, 1])
    y = y.reshape((parts, depth, groups, ONE, filters)).transpose([0, 2, 3, 1, 4])
    w = (x @ y).reduce("sum", [0] * (parts != 1))
    return w.reshape((groups, taps, channels, filters)).transpose([0, 3, 2, 1])


def _runs_of_patches(x: Value, windows: Sequence[Window]) -> Value:
    """`[batch, *windows, *taps]`, where the last axis's taps are those of all the channels."""
    (*others, last), channels, x = windows, x.shape[1].offset, _channels_last(x)
    steps = last.taps * channels, last.stride * channels, 1, last.padding * channels
    x = x.reshape((*x.shape[:-2], product(x.shape[-2:])))
    return patches(x, 1, [*others, Window(last.count, *steps)], 0)


@dataclass(frozen=True)
class _Phases:
    """Neighbouring remainders of an image's index by the stride, which the same features reach.

    Each has its own taps: every `step`-th, and for the first of them from `first` on.
    """

    count: int
    first: int
    step: int
    window: Window
    """On the features. It takes the taps in reverse."""


def _phases(window: Window, size: Expr) -> Iterator[_Phases]:
    stride, padding = window.stride, window.padding.offset

    def reach(remainder: int) -> tuple[int, int]:
        shift, first = divmod(remainder + padding, stride)
        return shift, len(range(first, window.taps, stride))

    for (shift, taps), alike in itertools.groupby(range(stride), reach):
        remainders, before = list(alike), (taps - 1) * window.dilation - shift
        own = Window(ceil_div(size, stride), taps, 1, window.dilation, Expr.of(before))
        yield _Phases(len(remainders), (remainders[0] + padding) % stride, stride, own)


def _image(y: Value, w: Value, windows: Sequence[Window], groups: int, sizes: Shape) -> Value:
    """Each phase is a convolution of stride 1, so no zeros between the features are multiplied."""
    axes, starts, channels = [], [], w.shape[1] * groups
    for axis, (window, size) in enumerate(zip(windows, sizes, strict=True), 2):
        if window.stride > 1 and window.dilation > 1:
            y, window = spread_out(y, axis, window.stride), replace(window, stride=1)
        # The phases depend on the padding, so one that is not static is computed and cut off.
        starts.append(cut := ZERO if window.padding.is_constant else window.padding)
        axes.append(list(_phases(replace(window, padding=window.padding - cut), size + cut)))
    parts = [_in_phases(y, w, chosen, groups) for chosen in itertools.product(*axes)]
    for k, phases in reversed(list(enumerate(axes))):
        if (n := len(phases)) > 1:
            rows = (parts[at : at + n] for at in range(0, len(parts), n))
            parts = [y.builder.concat(row, 2 * k + 2) for row in rows]
    (x,) = parts
    x = x.reshape((x.shape[0], *map(Expr.__mul__, x.shape[1:-2:2], x.shape[2:-2:2]), channels))
    return _channels_first(
        x.slice((ZERO, *starts, ZERO), (1,) * x.rank, (x.shape[0], *sizes, channels))
    )


def _in_phases(y: Value, w: Value, axes: Sequence[_Phases], count: int) -> Value:
    """`[batch, quotient, phase, quotient, phase, ..., group, channel]`. Phases are more filters."""
    rank, groups, filters, channels = len(axes), Expr.of(count), w.shape[0] // count, w.shape[1]
    windows, phases = [each.window for each in axes], [Expr.of(each.count) for each in axes]
    shape = (y.shape[0], groups, *phases, channels, *(window.count for window in windows))
    if all(window.taps for window in windows):
        for axis, each in enumerate(axes, 2):
            w = w.narrow(axis, Expr.of(each.first), w.shape[axis] - each.first)
            w = w.windows(axis, Expr.of(each.count), Expr.of(each.window.taps), 1, each.step)
            w = w.flip(w.rank - 1)
        w = w.reshape((groups, filters, *w.shape[1:]))
        w = w.transpose([0, *range(3, 3 + rank), 2, 1, *range(3 + rank, w.rank)])
        w = w.reshape((product(w.shape[: rank + 2]), *w.shape[rank + 2 :]))
        x = _features(y, w, windows, count, y.dtype).reshape(shape)
    else:
        x = y.builder.full(0, y.dtype, shape)
    pairs = (axis for k in range(rank) for axis in (3 + rank + k, 2 + k))
    return x.transpose([0, *pairs, 1, 2 + rank])


OPERATIONS = (ConvOp, ConvTransposeOp, ConvWeightOp)
