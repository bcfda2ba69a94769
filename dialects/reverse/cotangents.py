"""The sums of the gradients that reach each value.

In a loop, an iteration must cost only what it touches. So the gradient of a part of an array is
added to that part of the array's sum, and is never padded to the whole. The sums that a loop
carries for 16-bit floats are float32, or else each iteration would round them.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from xdsl.ir import Block, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import Gradients
from opc.dialects.builder import Builder, Value
from opc.dialects.control import ControlOp
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import product
from opc.dialects.facts import Facts
from opc.dialects.indexed import GatherOp, ScatterOp
from opc.dialects.reverse.updates import Rearrangement, Write, through
from opc.dialects.reverse.windows import every_index, window
from opc.dialects.sources import FullOp
from opc.dialects.views import ConcatOp, SliceOp, TransposeOp, ViewOp
from opc.runtime.types.dtypes import F32

_EXACT_IN_F32 = 1 << 24

_MOST_PIECES = 16
"""Of a sum that is kept as a concat, which each new piece builds again."""


def widened(value: Value) -> Value:
    return value.promote(working_dtype(value.dtype))


def narrowed(grad: Value, of: SSAValue) -> Value:
    """With the dtype of the value that it is the gradient of. It does not round."""
    dtype = array_of(of).dtype
    return grad if grad.dtype is dtype else grad.demote(dtype)


@dataclass
class Cotangents:
    builder: Builder
    active: set[SSAValue]
    opaque: Container[SSAValue]
    """Values whose gradients are not those of the operations that define them."""
    body: Block | None = None
    """The block, if it runs in each iteration of a backward loop."""
    totals: dict[SSAValue, Value] = field(default_factory=dict)

    def add(self, value: SSAValue, grad: Value | None, facts: Facts | None = None) -> Value | None:
        """Gives the new sum. With `facts`, the gradients of separate slices are only joined."""
        if grad is None or value not in self.active:
            return None
        grad = grad.sum_to(array_of(value).shape)
        value, views = self._stored(value) or (value, ())
        for view in reversed(views):
            grad = _inverse(view, grad)
        if (total := self.totals.get(value)) is not None:
            if total.dtype is not grad.dtype:
                grad = widened(total) + widened(grad)
            else:
                grad = (facts and _side_by_side(total, grad, facts)) or total + grad
        self.totals[value] = grad
        return grad

    def take(self, value: SSAValue) -> Value | None:
        """Removes the sum, for the caller to add to and give back."""
        value, views = self._stored(value) or (value, ())
        total = self.totals.pop(value, None)
        return total and through(views, total)

    def take_wide(self, value: SSAValue) -> Value:
        """As `take`, for a loop or a branch to pass on."""
        return self.wide(value, self.take(value))

    def wide(self, value: SSAValue, grad: Value | None) -> Value:
        array = array_of(value)
        if grad is None:
            return self.builder.full(0, working_dtype(array.dtype), array.shape)
        return widened(grad)

    def _view(self, value: SSAValue) -> ViewOp | None:
        op = value.owner
        is_view = isinstance(op, Rearrangement | SliceOp) and value not in self.opaque
        return op if is_view and isinstance(op, ViewOp) and op.parent is self.body else None

    def _stored(self, value: SSAValue) -> tuple[SSAValue, Sequence[ViewOp]] | None:
        """The array that outlasts an iteration of which this is a rearrangement, and by what."""
        if self.body is None:
            return None
        views: list[ViewOp] = []
        while isinstance(view := self._view(value), Rearrangement):
            views.insert(0, view)
            value = view.source
        op = value.owner
        is_stored = isinstance(op, Block | Write | ControlOp) or op.parent is not self.body
        return (value, views) if is_stored else None

    def _is_accumulated(self, value: SSAValue) -> bool:
        return (stored := self._stored(value)) is not None and stored[0] in self.totals

    def add_to_slice(self, op: SliceOp, grad: Value, facts: Facts) -> bool:
        """Whether the gradient could be added in place, to the sum of what the slice is part of."""
        if self.body is None:
            return False
        view: ViewOp | None = op
        index, found = every_index(grad.shape), None
        while view:
            index = view.source_index(index, facts)
            if self._is_accumulated(view.source) and (shown := window(index, grad.shape)):
                found = view.source, shown
            view = self._view(view.source)
        if found is None:
            return False
        array, shown = found
        total = self.take_wide(array)
        part = total.slice(shown.start, shown.step, shown.shape) + shown.arranged(widened(grad))
        self.add(array, total.updated(part, shown.start, shown.step))
        return True

    def add_to_gathered(self, op: GatherOp, grad: Value) -> bool:
        """As `add_to_slice`."""
        if not self._is_accumulated(table := op.operands[0]):
            return False
        indices = op.by_axis(self.builder.wrap(op.operands))
        self.add(table, self.take_wide(table).scatter("sum", widened(grad), indices))
        return True


def _is_zero(piece: Value) -> bool:
    return isinstance(op := piece.ssa.owner, FullOp) and op.value.value == 0


def _side_by_side(total: Value, grad: Value, facts: Facts) -> Value | None:
    """The sum, with no addition, if `grad` is that of a slice where `total` has only zeros."""
    old, new, builder = total.ssa.owner, grad.ssa.owner, total.builder
    if not (isinstance(old, ConcatOp) and isinstance(new, ConcatOp) and old.axis == new.axis):
        return None
    axis, pieces = old.axis.data, builder.wrap(old.pieces)
    spans = zip(builder.wrap(new.pieces), pairwise(new.bounds()), strict=True)
    filled = [(piece, span) for piece, span in spans if not _is_zero(piece)]
    if len(filled) != 1 or len(pieces) > _MOST_PIECES:
        return None
    ((part, (start, end)),) = filled
    for k, (low, high) in enumerate(pairwise(old.bounds())):
        margins = start - low, high - end
        if _is_zero(pieces[k]) and all(map(facts.nonnegative, margins)):
            head, tail = ([] if width == 0 else [part.filler(0, axis, width)] for width in margins)
            joined = [*pieces[:k], *head, part, *tail, *pieces[k + 1 :]]
            return builder.concat(joined, axis, total.shape[axis])
    return None


def _inverse(view: ViewOp, grad: Value) -> Value:
    if isinstance(view, TransposeOp):
        return grad.transpose([view.axes.data.index(k) for k in range(grad.rank)])
    return grad.reshape(view.inputs[0].shape)


def overwritten(op: ScatterOp, grad: Value) -> Gradients:
    """The gradients of a scatter that sets, at no cost for the elements that it leaves alone.

    Of the values that are put in one place, only the last is in the result. To find which, their
    numbers are scattered over the gradient itself, whose elements there are about to become 0.
    """
    operands = grad.builder.wrap(op.operands)
    shape, indices, grad = operands[1].shape, op.by_axis(operands), widened(grad)
    taken, count = grad.gather(indices).broadcast(shape), product(shape)
    digits = [] if count == 1 else [grad.builder.iota(count).reshape(shape)]
    if grad.dtype.real is F32 and not (count.is_constant and count.offset <= _EXACT_IN_F32):
        digits = [digits[0].apply(name, _EXACT_IN_F32) for name in ("floor_divide", "remainder")]
    for digit in (digit.cast(grad.dtype) for digit in digits):
        grad = grad.scatter("set", digit, indices)
        taken = grad.gather(indices).apply("equal", digit).where(taken, 0)
    return [grad.scatter("set", taken.zeros(), indices), taken, *[None] * len(indices)]
