"""Operations that move elements and compute nothing.

A view is defined by one function, from an index of its result to an index of its source.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, var_operand_def

from opc.dialects.attributes import ArrayType, Exprs, Flag, Int, Ints
from opc.dialects.base import ArrayOp, Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.elementwise import broadcast_index, broadcast_requirements, convert
from opc.dialects.expr import (
    ONE,
    ZERO,
    Condition,
    Expr,
    Index,
    Shape,
    apply,
    at_least,
    dense_strides,
    dot,
    equal,
)
from opc.dialects.facts import Facts

if TYPE_CHECKING:
    from opc.dialects.builder import Value

_WIDEST_GAP = 16
"""Beyond this step, a slice's gradient is scattered: interleaving it would make mostly zeros."""

_MOST_SHIFTS = 8
"""A longer window's gradient is scattered, since each shifted tap would cut the loop twice more."""


class ViewOp(ArrayOp, ABC):
    source = operand_def(ArrayType)

    def source_index(self, index: Index, facts: Facts) -> Index:
        raise NotImplementedError

    def check(self) -> None:
        self.expect(self.inputs[0].dtype is self.array.dtype, "a view keeps the dtype")

    @property
    def is_linear(self) -> bool:
        return True


def behind_views(value: SSAValue) -> SSAValue:
    """The value that these are the elements of."""
    while isinstance(op := value.owner, ViewOp):
        value = op.source
    return value


@irdl_op_definition
class SliceOp(ViewOp):
    """Element `i` is the source's `start + step*i`. The result's type gives the lengths."""

    name = "graph.slice"
    start = prop_def(Exprs)
    step = prop_def(Ints)

    def _axes(self) -> Iterator[tuple[Expr, int, Expr]]:
        return zip(self.start.data, self.step.data, self.array.shape, strict=True)

    def check(self) -> None:
        super().check()
        ranks = {self.inputs[0].rank, self.array.rank, len(self.start.data), len(self.step.data)}
        self.expect(len(ranks) == 1, "it needs a start, a step and a length for each axis")
        self.expect(0 not in self.step.data, "a step cannot be 0")

    def requirements(self) -> Iterator[Condition]:
        return _within(self._axes(), self.inputs[0].shape)

    def source_index(self, index: Index, facts: Facts) -> Index:
        return _along(self._axes(), index, facts)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return _sliced(operands[0], self._axes(), sizes)

    def gradients(self, at: Backward) -> Gradients:
        grad = at.grad
        for axis, (start, step, length) in enumerate(self._axes()):
            size = self.inputs[0].shape[axis]
            if step < 0 and length != 1:
                grad, start = grad.flip(axis), start + (length - 1) * step
            if length != size:
                grad = _among_zeros(grad, axis, start, abs(step), size, at.facts)
        return [grad]

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, at.spread, start=(ZERO, *self.start.data), step=(1, *self.step.data))

    def after(self, start: Iterable[Expr], step: Sequence[int]) -> tuple[list[Expr], list[int]]:
        """Its start and step in an array of which its source is the slice with these."""
        starts = [a + b * k for a, b, k in zip(start, self.start.data, step, strict=True)]
        return starts, [k * j for k, j in zip(step, self.step.data, strict=True)]


_Axes = Iterable[tuple[Expr, int, Expr]]
"""A slice's start, step and length on each axis."""


def _within(axes: _Axes, shape: Shape) -> Iterator[Condition]:
    for (start, step, length), size in zip(axes, shape, strict=True):
        if (start, step, length) != (ZERO, 1, size):
            low, high = (start, start + (length - 1) * step)[:: 1 if step > 0 else -1]
            # An empty slice may start anywhere.
            yield at_least(apply("max", -length, apply("min", low, size - 1 - high)), 0)


def _along(axes: _Axes, index: Index, facts: Facts) -> Index:
    pairs = zip(axes, index, strict=True)
    return tuple(facts.simplify(start) + i * step for (start, step, _), i in pairs)


def _sliced(x: NDArray[Any], axes: _Axes, sizes: Sizes) -> NDArray[Any]:
    axes = list(axes)
    runs: list[Any] = [slice(start.evaluate(sizes), None, step) for start, step, _ in axes]
    lengths: list[Any] = [slice(length.evaluate(sizes)) for *_, length in axes]
    return x[(*runs, ...)][(*lengths, ...)]


def _among_zeros(x: Value, axis: int, start: Expr, step: int, size: Expr, facts: Facts) -> Value:
    """Zeros that are `size` long on the axis, with element `i` of `x` at `start + step*i`."""
    length = x.shape[axis]
    if step == 1 or length == 1:
        # An empty slice may start anywhere.
        return _padded(x, axis, facts.maximum(facts.minimum(start, size), 0), size, facts)
    lead, span = start.offset % step, length * step
    before, rest = start - lead, size - start + lead
    # Interleaving fuses, unlike a scatter, but is worth it only while its bounds stay simple.
    is_simple = before.is_constant and (rest - span).is_constant
    if step > _WIDEST_GAP or not (is_simple and before.offset >= 0 and facts.nonnegative(rest)):
        indices = x.coordinates(axis) * step + x.builder.size(start)
        return x.filler(0, axis, size).scatter("sum", x, {axis: indices})
    outer, inner = x.shape[:axis], x.shape[axis + 1 :]
    x = x.reshape((*outer, length, ONE, *inner))
    x = _padded(x, axis + 1, Expr.of(lead), Expr.of(step), facts).reshape((*outer, span, *inner))
    return _padded(x.narrow(axis, ZERO, facts.minimum(span, rest)), axis, before, size, facts)


def _padded(x: Value, axis: int, before: Expr, size: Expr, facts: Facts) -> Value:
    widths = (before, size - before - x.shape[axis])
    before, after = (ZERO if facts.nonnegative(-width) else width for width in widths)
    return x.pad(axis, before, after, 0, size)


@irdl_op_definition
class WindowOp(ViewOp):
    """A window that slides along `axis`, with its taps along a new last axis.

    Tap `k` of window `i` is the source's `i*stride + k*dilation`. The type gives both counts.
    """

    name = "graph.window"
    axis = prop_def(Int)
    stride = prop_def(Int)
    dilation = prop_def(Int)

    @property
    def since(self) -> int:
        return 5

    def _position(self, window: Expr, tap: Expr) -> Expr:
        return window * self.stride.data + tap * self.dilation.data

    def check(self) -> None:
        super().check()
        self.expect(self.array.rank == self.inputs[0].rank + 1, "it adds one axis")
        self.expect(0 <= self.axis.data < self.inputs[0].rank, "the axis is out of range")
        self.expect(min(self.stride.data, self.dilation.data) > 0, "its steps must be positive")

    def requirements(self) -> Iterator[Condition]:
        *shape, taps = self.array.shape
        for axis, (length, size) in enumerate(zip(shape, self.inputs[0].shape, strict=True)):
            if axis == self.axis.data:
                spare = size - 1 - self._position(length - 1, taps - 1)
                yield at_least(apply("max", -length, -taps, spare), 0)
            else:
                yield equal(length, size)

    def source_index(self, index: Index, facts: Facts) -> Index:
        k = self.axis.data
        return (*index[:k], self._position(index[k], index[-1]), *index[k + 1 : -1])

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        steps = self.axis.data, self.stride.data, self.dilation.data
        return windows_of(operands[0], *steps, *self.concrete_shape(sizes))

    def gradients(self, at: Backward) -> Gradients:
        """An overlap-add."""
        grad, axis, source = at.grad, self.axis.data, self.inputs[0].shape
        stride, dilation, last = self.stride.data, self.dilation.data, len(source)
        if (taps := grad.shape[last]).is_constant and 0 < taps.offset <= _MOST_SHIFTS:
            shifted = []
            for k in range(taps.offset):
                tap = grad.narrow(last, Expr.of(k), ONE).reshape(grad.shape[:last])
                start = Expr.of(k * dilation)
                shifted.append(_among_zeros(tap, axis, start, stride, source[axis], at.facts))
            return [sum(shifted[1:], shifted[0])]
        indices = grad.coordinates(axis) * stride + grad.coordinates(last) * dilation
        zeros = grad.builder.full(0, grad.dtype, (*source, ONE))
        return [zeros.scatter("sum", grad, {axis: indices}).reshape(source)]

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


def windows_of(x: NDArray[Any], axis: int, stride: int, dilation: int, *shape: int) -> NDArray[Any]:
    """NumPy's read-only view for a `WindowOp` of that shape."""
    strides = [*x.strides, x.strides[axis] * dilation]
    strides[axis] *= stride
    return np.lib.stride_tricks.as_strided(x, shape, strides, subok=True, writeable=False)


@irdl_op_definition
class UpdateSliceOp(ArrayOp):
    """The whole, with element `i` of the part in place of its own at `start + step*i`."""

    name = "graph.update_slice"

    whole = operand_def(ArrayType)
    part = operand_def(ArrayType)
    start = prop_def(Exprs)
    step = prop_def(Ints)

    @property
    def since(self) -> int:
        return 4

    def _axes(self) -> Iterator[tuple[Expr, int, Expr]]:
        return zip(self.start.data, self.step.data, self.inputs[1].shape, strict=True)

    def target_index(self, index: Index, facts: Facts) -> Index:
        """Where the part's element at `index` goes."""
        return _along(self._axes(), index, facts)

    def check(self) -> None:
        whole, part = self.inputs
        self.expect(whole == self.array, "the result has the type of the whole")
        self.expect(part.dtype is whole.dtype, "the dtypes must agree")
        ranks = {whole.rank, part.rank, len(self.start.data), len(self.step.data)}
        self.expect(len(ranks) == 1, "it needs a start, a step and a length for each axis")
        self.expect(0 not in self.step.data, "a step cannot be 0")

    def requirements(self) -> Iterator[Condition]:
        return _within(self._axes(), self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        whole, part = (convert(x, self.array.dtype) for x in operands)
        whole = np.array(whole)
        _sliced(whole, self._axes(), sizes)[...] = part
        return whole

    def gradients(self, at: Backward) -> Gradients:
        start, step = self.start.data, self.step.data
        part = at.grad.slice(start, step, at.operands[1].shape)  # First, so the update is in place.
        return [at.grad.updated(part.zeros(), start, step), part]

    @property
    def is_linear(self) -> bool:
        return True

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, at.spread, start=(ZERO, *self.start.data), step=(1, *self.step.data))


@irdl_op_definition
class TransposeOp(ViewOp):
    """Axis `k` of the result is axis `axes[k]` of the source.

    With `layout`, what is computed from the result is best kept in the source's order too.
    """

    name = "graph.transpose"
    axes = prop_def(Ints)
    layout = opt_prop_def(Flag)

    @property
    def since(self) -> int:
        return 6 if self.layout else 1

    def check(self) -> None:
        super().check()
        every_axis = list(range(self.inputs[0].rank))
        self.expect(sorted(self.axes.data) == every_axis, "axes must list each axis once")
        self.expect(self.array.rank == len(every_axis), "it keeps the rank")

    def requirements(self) -> Iterator[Condition]:
        for size, axis in zip(self.array.shape, self.axes.data, strict=True):
            yield equal(size, self.inputs[0].shape[axis])

    def source_index(self, index: Index, facts: Facts) -> Index:
        return tuple(index[self.axes.data.index(axis)] for axis in range(len(index)))

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return operands[0].transpose(self.axes.data)

    def gradients(self, at: Backward) -> Gradients:
        return [at.grad.transpose([self.axes.data.index(k) for k in range(self.array.rank)])]

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, at.spread, axes=(0, *(axis + 1 for axis in self.axes.data)))


@irdl_op_definition
class BroadcastOp(ViewOp):
    """Repeats the source along new leading axes, and along those of static size 1."""

    name = "graph.broadcast"

    def check(self) -> None:
        super().check()
        self.expect(self.inputs[0].rank <= self.array.rank, "it cannot drop axes")

    def requirements(self) -> Iterator[Condition]:
        return broadcast_requirements(self.inputs[0].shape, self.array.shape)

    def source_index(self, index: Index, facts: Facts) -> Index:
        return broadcast_index(index, self.inputs[0].shape)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return np.broadcast_to(operands[0], self.concrete_shape(sizes))

    def gradients(self, at: Backward) -> Gradients:
        return [at.grad]

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, at.aligned(self.array.rank))


@irdl_op_definition
class ReshapeOp(ViewOp):
    """The same elements in C order, under another shape."""

    name = "graph.reshape"

    def requirements(self) -> Iterator[Condition]:
        yield equal(self.inputs[0].size, self.array.size)

    def source_index(self, index: Index, facts: Facts) -> Index:
        source, result = self.inputs[0].shape, self.array.shape
        found = [ZERO] * len(source)
        for old, new in matching_runs(source, result):
            flat = dot((index[k] for k in new), dense_strides(tuple(result[k] for k in new), 1))
            above = ZERO
            for k, stride in zip(old, dense_strides(tuple(source[k] for k in old), 1), strict=True):
                quotient = facts.floordiv(flat, facts.simplify(stride))
                found[k], above = quotient - above * facts.simplify(source[k]), quotient
        return tuple(found)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return operands[0].reshape(self.concrete_shape(sizes))

    def gradients(self, at: Backward) -> Gradients:
        return [at.grad.reshape(self.inputs[0].shape)]

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


def matching_runs(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """Shortest runs of axes that hold the same elements in both shapes, leaving out sizes of 1."""
    old_axes, new_axes = ([k for k, size in enumerate(s) if size != 1] for s in (old, new))
    old_totals = accumulate((old[k] for k in old_axes), Expr.__mul__, initial=ONE)
    new_totals = accumulate((new[k] for k in new_axes), Expr.__mul__, initial=ONE)
    new_ends = {total: end for end, total in enumerate(new_totals)}
    done_old = done_new = 0
    for end, total in enumerate(old_totals):
        if done_old < end < len(old_axes) and done_new < new_ends.get(total, 0) < len(new_axes):
            yield old_axes[done_old:end], new_axes[done_new : new_ends[total]]
            done_old, done_new = end, new_ends[total]
    yield old_axes[done_old:], new_axes[done_new:]


@irdl_op_definition
class ConcatOp(ArrayOp):
    name = "graph.concat"
    pieces = var_operand_def(ArrayType)
    axis = prop_def(Int)

    def bounds(self) -> list[Expr]:
        """Where each piece starts along the axis, and where the last one ends."""
        return list(accumulate((x.shape[self.axis.data] for x in self.inputs), initial=ZERO))

    def check(self) -> None:
        self.expect(bool(self.pieces), "it needs at least one piece")
        self.expect(0 <= self.axis.data < self.array.rank, "the axis is out of range")
        alike = all((x.dtype, x.rank) == (self.array.dtype, self.array.rank) for x in self.inputs)
        self.expect(alike, "the dtypes and ranks must agree")

    def requirements(self) -> Iterator[Condition]:
        yield equal(self.bounds()[-1], self.array.shape[self.axis.data])
        for piece in self.inputs:
            for axis, sizes in enumerate(zip(piece.shape, self.array.shape, strict=True)):
                if axis != self.axis.data:
                    yield equal(*sizes)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate(operands, self.axis.data)

    def gradients(self, at: Backward) -> Gradients:
        return [at.grad.narrow(self.axis.data, a, b - a) for a, b in pairwise(self.bounds())]

    @property
    def is_linear(self) -> bool:
        return True

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


StridedView = SliceOp | WindowOp | TransposeOp | BroadcastOp
"""Those that an offset and strides can stand for, whatever the source's strides."""

OPERATIONS = (SliceOp, WindowOp, UpdateSliceOp, TransposeOp, BroadcastOp, ReshapeOp, ConcatOp)
