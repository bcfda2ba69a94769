"""Normalisations. A weight and a bias are a `graph.multiply` and a `graph.add` that follow them."""

from __future__ import annotations

import math
from abc import ABC
from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.irdl import irdl_op_definition, prop_def

from opc.dialects.attributes import Int, Ints, Number
from opc.dialects.base import Backward, Gradients, Sizes
from opc.dialects.builder import Value
from opc.dialects.expr import Condition, Expr, equal
from opc.dialects.nn.base import Numbers, UnaryOp


def _numpy_normalize(x: Numbers, axes: Sequence[int], eps: float, *, centre: bool) -> Numbers:
    def mean(y: Numbers) -> Numbers:
        return np.asarray(y.sum(tuple(axes), keepdims=True) / math.prod(y.shape[k] for k in axes))

    x = x.astype(np.float64)
    x = x - mean(x) if centre else x
    return np.asarray(x / np.sqrt(mean(x * x) + eps))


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
        return 1 / ((centred * centred).mean(self.axes.data) + self.eps.value).apply("sqrt")

    def decompose(self, *operands: Value) -> Value:
        centred = self.centred(*operands)
        return centred * self.scale(centred)

    def gradients(self, at: Backward) -> Gradients:
        along_result = at.result * (at.grad * at.result).mean(self.axes.data)
        return [self.scale(self.centred(*at.operands)) * (self.centred(at.grad) - along_result)]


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
        grouped = x.reshape((x.shape[0], Expr.of(groups), x.shape[1] // groups, *x.shape[2:]))
        return LayerNormOp.of(grouped, axes=tuple(range(2, grouped.rank)), eps=self.eps.data)


OPERATIONS = (LayerNormOp, RmsNormOp, GroupNormOp)
