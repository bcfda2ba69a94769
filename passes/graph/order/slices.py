"""Finds the ranks of a sorted row that are used, so that a top-k or a median sorts only those."""

from __future__ import annotations

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Array, Exprs
from opc.dialects.builder import Builder, Value, with_size
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.order import SHORT_ROW, ArgsortOp, OrderOp, PartitioningOp, SortOp
from opc.dialects.sources import FullOp
from opc.dialects.views import ConcatOp, SliceOp

_SHARE = 4
"""A slice is selected if it is at most one in this many of the row's elements."""


def narrowed(op: OrderOp, facts: Facts, likely: dict[str, int]) -> OrderOp:
    """The operation that is in its place afterwards."""
    users = [use.operation for use in op.result.uses]
    slices = [_merged(user) for user in users if isinstance(user, SliceOp)]
    if len(slices) < len(users) or not (span := _span(op, slices, facts)):
        return op
    (first, count), axis, length = span, op.axis.data, op.length.evaluate(likely)
    # A gradient may compute a partition again, whole, and must then find the same order.
    if isinstance(op, PartitioningOp) and not _are_listed(first, count, op.ranks):
        return op
    if length > SHORT_ROW and count.evaluate(likely) > max(length // _SHARE, 2):
        return op
    # A lone slice may rest on names and checks that come after the sort.
    builder = Builder.replacing(op if len(slices) > 1 else slices[0])
    builder.location = op.location
    kind = ArgsortOp if op.GIVES_INDICES else SortOp
    array = Array(op.array.dtype, with_size(op.array.shape, axis, count))
    part = builder.make(
        kind, [Value(builder, op.operands[0])], array, axis=axis, start=op.first + first
    )
    for each in slices:
        each.operands = [part.ssa]
        each.start = Exprs(with_size(each.start.data, axis, each.start.data[axis] - first))
    Rewriter.erase_op(op)
    assert isinstance(part.ssa.owner, OrderOp)
    return part.ssa.owner


def _are_listed(first: Expr, count: Expr, ranks: SSAValue) -> bool:
    pieces = ranks.owner.operands if isinstance(ranks.owner, ConcatOp) else [ranks]
    fills = (x.owner for x in pieces if isinstance(x.owner, FullOp) and x.owner.array.size != 0)
    listed = {fill.value.value for fill in fills if fill.array.size.is_constant}
    is_known = first.is_constant and count.is_constant and count.offset <= len(listed)
    return is_known and listed.issuperset(range(first.offset, (first + count).offset))


def _merged(inner: SliceOp) -> SliceOp:
    """With the slices that alone follow it, as in `sort(x)[::-1][:k]`."""
    while isinstance(outer := inner.result.get_user_of_unique_use(), SliceOp):
        if outer.parent is not inner.parent:
            break
        pairs = zip(inner.start.data, inner.step.data, outer.start.data, strict=True)
        starts = [start + step * further for start, step, further in pairs]
        steps = [a * b for a, b in zip(inner.step.data, outer.step.data, strict=True)]
        both = Value(Builder.replacing(outer), inner.source).slice(starts, steps, outer.array.shape)
        Rewriter.replace_op(outer, (), [both.ssa])
        Rewriter.erase_op(inner)
        assert isinstance(both.ssa.owner, SliceOp)
        inner = both.ssa.owner
    return inner


def _span(op: OrderOp, slices: list[SliceOp], facts: Facts) -> tuple[Expr, Expr] | None:
    """The first of the ranks that the slices read, and how many there are up to the last."""
    spans, axis = [], op.axis.data
    for each in slices:
        start, step, length = each.start.data[axis], each.step.data[axis], each.array.shape[axis]
        count = length if abs(step) == 1 else facts.maximum((length - 1) * abs(step) + 1, 0)
        spans.append((start if step > 0 else start - count + 1, count))
    if not slices or any(each.parent is not op.parent for each in slices):
        return None
    if len(spans) == 1:
        return spans[0]
    if not all(first.is_constant and count.is_constant for first, count in spans):
        return None
    low = min(first.offset for first, _ in spans)
    high = max((first + count).offset for first, count in spans)
    is_inside = facts.nonnegative(op.array.shape[axis] - high) and low >= 0
    return (Expr.of(low), Expr.of(high - low)) if is_inside else None
