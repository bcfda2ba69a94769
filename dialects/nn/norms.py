"""Normalisations. A weight and a bias are a `graph.multiply` and a `graph.add` that follow them.

The front ends build theirs from the functions here, in whichever dtype their own rules say.
"""

from __future__ import annotations

import math
from abc import ABC
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def

from opc.dialects.attributes import Array, ArrayType, Int, Ints, Number
from opc.dialects.base import Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import Condition, Expr, equal, reduced_shape
from opc.dialects.nn.base import CompositeOp, Numbers, UnaryOp, same


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the biased variance. Each of the axes stays, with size 1."""
    if not axes:
        return x, _mean_square(x - x, axes)
    array = Array(x.dtype, reduced_shape(x.shape, axes))
    mean, variance = x.builder.make_all(MomentsOp, [x], [array, array], axes=tuple(axes))
    return mean, variance


def unbiased(variance: Value, count: Expr) -> Value:
    """From the biased variance of that many values."""
    number = variance.builder.size(count).cast(working_dtype(variance.dtype))
    return variance * (number / (number - 1)).demote(variance.dtype)


def inverse_deviation(variance: Value, eps: Value | float) -> Value:
    return 1 / (variance + eps).apply("sqrt")


class Standardized(NamedTuple):
    y: Value
    mean: Value
    inverse_deviation: Value


def standardize(x: Value, axes: Sequence[int], eps: Value | float) -> Standardized:
    """A layer norm, for a caller that needs its statistics too, or has `eps` only at run time."""
    mean, variance = moments(x, axes)
    inverse = inverse_deviation(variance, eps)
    return Standardized((x - mean) * inverse, mean, inverse)


def batch_norm(
    x: Value, mean: Value, variance: Value, weight: Value | None, eps: Value | float
) -> Value:
    """With statistics that are given. The weight joins the factor, which has fewer elements."""
    factor = inverse_deviation(variance, eps)
    return (x - mean) * (factor * weight if weight else factor)


def in_groups(x: Value, groups: int, members: Expr) -> Value:
    """With axis 1, the channels, split in two."""
    return x.reshape((x.shape[0], Expr.of(groups), members, *x.shape[2:]))


def squared_deviations(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean, and each element's squared distance from it: two passes, so nothing cancels."""
    centred = x - (mean := x.mean(axes))
    return mean, centred * centred


def _mean_square(x: Value, axes: Sequence[int]) -> Value:
    return (x * x).mean(axes)


def _numpy_mean(x: Numbers, axes: Sequence[int]) -> Numbers:
    total = x.sum(tuple(axes), np.float64, keepdims=True)
    return np.asarray(total / math.prod(x.shape[k] for k in axes))


def _numpy_normalize(x: Numbers, axes: Sequence[int], eps: float, *, centre: bool) -> Numbers:
    x = x.astype(np.float64)
    x = x - _numpy_mean(x, axes) if centre else x
    return np.asarray(x / np.sqrt(_numpy_mean(x * x, axes) + eps))


@irdl_op_definition
class MomentsOp(CompositeOp):
    name = "nn.moments"
    x = operand_def(ArrayType)
    mean = result_def(ArrayType)
    variance = result_def(ArrayType)
    axes = prop_def(Ints)

    @property
    def since(self) -> int:
        return 2

    def check(self) -> None:
        super().check()
        self.check_axes(self.axes.data)

    def requirements(self) -> Iterator[Condition]:
        for result in self.arrays:
            yield from same(reduced_shape(self.inputs[0].shape, self.axes.data), result.shape)

    def evaluate_all(self, sizes: Sizes, *operands: Numbers) -> Sequence[Numbers]:
        mean = _numpy_mean(operands[0], self.axes.data)
        return mean, _numpy_mean((operands[0] - mean) ** 2, self.axes.data)

    def decompose_all(self, *operands: Value) -> Sequence[Value]:
        mean, squares = squared_deviations(operands[0], self.axes.data)
        return mean, squares.mean(self.axes.data)

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


class _NormOp(UnaryOp, ABC):
    axes = prop_def(Ints)
    eps = prop_def(Number)

    def check(self) -> None:
        super().check()
        self.check_axes(self.axes.data)
        self.check_floats(self.eps)

    def centred(self, x: Value) -> Value:
        return x

    def scale(self, centred: Value) -> Value:
        return inverse_deviation(_mean_square(centred, self.axes.data), self.eps.value)

    def decompose(self, *operands: Value) -> Value:
        centred = self.centred(*operands)
        return centred * self.scale(centred)

    def gradients(self, at: Backward) -> Gradients:
        scale = self.scale(self.centred(*at.operands))
        along = at.grad.times(at.result).mean(self.axes.data)
        found = scale * (self.centred(at.grad) - at.result * along)
        # A row that is not finite makes `along` NaN, unless its cotangent is 0. So one test of the
        # row does for those of its elements.
        is_regular = scale.apply("greater", 0) & scale.apply("isfinite")
        return [(is_regular | along.apply("not_equal", 0)).where(found, 0)]


@irdl_op_definition
class RmsNormOp(_NormOp):
    name = "nn.rms_norm"

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        return _numpy_normalize(operands[0], self.axes.data, self.eps.value, centre=False)


@irdl_op_definition
class LayerNormOp(_NormOp):
    name = "nn.layer_norm"

    def centred(self, x: Value) -> Value:
        return x - x.mean(self.axes.data)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        return _numpy_normalize(operands[0], self.axes.data, self.eps.value, centre=True)


@irdl_op_definition
class GroupNormOp(UnaryOp):
    """Axis 0 is the batch, and axis 1 the channels."""

    name = "nn.group_norm"
    groups = prop_def(Int)
    eps = prop_def(Number)

    def check(self) -> None:
        super().check()
        self.expect(self.array.rank >= 2, "it needs a batch axis and a channel axis")
        self.expect(self.groups.data > 0, "there must be at least one group")
        self.check_floats(self.eps)

    def requirements(self) -> Iterator[Condition]:
        yield from super().requirements()
        yield equal(self.array.shape[1] % self.groups.data, 0)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        (x,), groups = operands, self.groups.data
        grouped = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
        return _numpy_normalize(grouped, [2], self.eps.value, centre=True).reshape(x.shape)

    def decompose(self, *operands: Value) -> Value:
        (x,), groups = operands, self.groups.data
        grouped = in_groups(x, groups, x.shape[1] // groups)
        return LayerNormOp.of(grouped, axes=tuple(range(2, grouped.rank)), eps=self.eps.data)

    def batched(self, at: Batch) -> Batched:
        (x,) = at.operands
        merged = x.reshape((x.shape[0] * x.shape[1], *x.shape[2:]))
        return [self.of(merged, groups=self.groups.data, eps=self.eps.data).reshape(x.shape)]


OPERATIONS = (MomentsOp, LayerNormOp, RmsNormOp, GroupNormOp)
