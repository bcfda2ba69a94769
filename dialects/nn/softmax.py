"""Softmax, and the operators that take its logarithm."""

from __future__ import annotations

import math
from abc import ABC
from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from opc.dialects.attributes import ArrayType, Int, Ints
from opc.dialects.base import Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, Condition, reduced_shape
from opc.dialects.nn.base import NamedOp, Numbers, StopGradientOp, UnaryOp, same
from opc.dialects.nn.positions import from_start, numpy_from_start
from opc.runtime.types import dtypes


def _peak(x: Value, axes: Sequence[int]) -> Value:
    """Subtracting it keeps `exp` from overflowing and changes no result, so it has no gradient."""
    return StopGradientOp.of(x.reduce("max", axes))


def safe_softmax(x: Value, axis: int) -> tuple[Value, Value]:
    """The softmax and the logsumexp, which are both 0 in a row that is all masked."""
    peak = x.reduce("max", [axis])
    peak = peak.unless(peak.apply("equal", -math.inf), 0)
    e = (x - peak).apply("exp")
    total = e.reduce("sum", [axis])
    total = total.unless(total.apply("equal", 0), 1)
    return e * (1 / total), peak + total.apply("log")


def numpy_log_softmax(x: Numbers, axis: int) -> Numbers:
    z = x.astype(np.float64) - x.max(axis, keepdims=True, initial=-np.inf)
    return z - np.log(np.exp(z).sum(axis, keepdims=True))  # type: ignore[no-any-return]


class _RowOp(UnaryOp, ABC):
    axis = prop_def(Int)

    def check(self) -> None:
        super().check()
        self.check_axes([self.axis.data])


@irdl_op_definition
class SoftmaxOp(_RowOp):
    name = "nn.softmax"

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        return np.exp(numpy_log_softmax(operands[0], self.axis.data))

    def decompose(self, *operands: Value) -> Value:
        (x,), axes = operands, [self.axis.data]
        e = (x - _peak(x, axes)).apply("exp")
        return e * (1 / e.reduce("sum", axes))

    def gradients(self, at: Backward) -> Gradients:
        mean = at.grad.times(at.result).reduce("sum", [self.axis.data])
        return [(at.grad - mean).times(at.result)]


@irdl_op_definition
class LogSoftmaxOp(_RowOp):
    name = "nn.log_softmax"

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        return numpy_log_softmax(operands[0], self.axis.data)

    def decompose(self, *operands: Value) -> Value:
        (x,), axes = operands, [self.axis.data]
        z = x - _peak(x, axes)
        return z - z.apply("exp").reduce("sum", axes).apply("log")

    def gradients(self, at: Backward) -> Gradients:
        p = SoftmaxOp.of(at.operands[0], axis=self.axis.data)
        return [at.grad - at.grad.reduce("sum", [self.axis.data]).times(p)]


@irdl_op_definition
class LogSumExpOp(NamedOp):
    """Each of `axes` stays, with size 1."""

    name = "nn.logsumexp"
    x = operand_def(ArrayType)
    axes = prop_def(Ints)

    def check(self) -> None:
        super().check()
        self.check_axes(self.axes.data)

    def requirements(self) -> Iterator[Condition]:
        return same(reduced_shape(self.inputs[0].shape, self.axes.data), self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        x = operands[0].astype(np.float64)
        return np.asarray(np.logaddexp.reduce(x, self.axes.data, keepdims=True))

    def decompose(self, *operands: Value) -> Value:
        (x,), axes = operands, self.axes.data
        peak = _peak(x, axes)
        peak = peak.apply("isfinite").where(peak, 0)
        return (x - peak).apply("exp").reduce("sum", axes).apply("log") + peak

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


@irdl_op_definition
class CrossEntropyOp(NamedOp):
    """The loss of each label, or 0 for one that equals `ignore`. Labels have size 1 on `axis`."""

    name = "nn.cross_entropy"
    logits = operand_def(ArrayType)
    labels = operand_def(ArrayType)
    axis = prop_def(Int)
    ignore = prop_def(Int)

    def check(self) -> None:
        logits, labels = self.inputs
        self.expect(self.array.dtype.kind == "f", "it is defined for floats")
        self.expect(logits.dtype is self.array.dtype, "the result has the dtype of the logits")
        self.expect(labels.dtype is dtypes.I64, "the labels must be i64")
        self.expect(logits.rank == labels.rank == self.array.rank, "the ranks must agree")
        self.expect(-(1 << 63) <= self.ignore.data < 1 << 63, "`ignore` must fit in i64")
        self.check_axes([self.axis.data])

    def requirements(self) -> Iterator[Condition]:
        logits, labels = self.inputs
        yield from same(with_size(logits.shape, self.axis.data, ONE), self.array.shape)
        yield from same(labels.shape, self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        (logits, labels), axis = operands, self.axis.data
        ignored = labels == self.ignore.data
        at = numpy_from_start(np.where(ignored, 0, labels), logits.shape[axis])
        return np.where(ignored, 0, -np.take_along_axis(numpy_log_softmax(logits, axis), at, axis))

    def _shifted(self, logits: Value, labels: Value) -> tuple[Value, Value, Value]:
        """The logits less their peak, the labelled ones among those, and which labels to ignore."""
        axis = self.axis.data
        ignored, peak = labels.apply("equal", self.ignore.data), _peak(logits, [axis])
        at = from_start(labels.unless(ignored, 0), logits.shape[axis])
        return logits - peak, logits.gather({axis: at}) - peak, ignored

    def decompose(self, *operands: Value) -> Value:
        z, labelled, ignored = self._shifted(*operands)
        total = z.apply("exp").reduce("sum", [self.axis.data])
        return (total.apply("log") - labelled).unless(ignored, 0)

    def gradients(self, at: Backward) -> Gradients:
        (logits, labels), axis = at.operands, self.axis.data
        z, labelled, ignored = self._shifted(logits, labels)
        e = z.apply("exp")
        total = e.reduce("sum", [axis])
        # The label's own term comes from the gather, so a bad label is still reported when the
        # loss itself is not wanted.
        own = at.grad.times(labelled.apply("exp") / total - 1)
        is_label = logits.coordinates(axis).apply("equal", labels)
        return [is_label.where(own, at.grad.over(total).times(e)).unless(ignored, 0), None]

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


OPERATIONS = (SoftmaxOp, LogSoftmaxOp, LogSumExpOp, CrossEntropyOp)
