"""Undoes a view: from new elements for its result, builds the new value of its source."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from opc.compiler.frontends.python.operands import trace
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, at_least
from opc.dialects.indexed import GatherOp
from opc.dialects.views import ConcatOp, ReshapeOp, SliceOp, TransposeOp

_MOST_PIECES = 256
"""A longer concat is not taken apart, so that n assignments make a graph of size O(n)."""


def write_back(step: ArrayOp, new: Value, kind: str = "set") -> Value:
    """`kind` is that of the scatter which undoes a gather."""
    source, *indices = new.builder.wrap(step.operands)
    match step:
        case ReshapeOp():
            return new.reshape(source.shape)
        case TransposeOp():
            return new.transpose([step.axes.data.index(axis) for axis in range(new.rank)])
        case GatherOp():
            return source.scatter(kind, new, dict(zip(step.axes.data, indices, strict=True)))
    assert isinstance(step, SliceOp)
    if step.array.size == 0:
        return source
    runs = zip(range(new.rank), step.start.data, step.step.data, strict=True)
    cut = [
        (k, at, by) for k, at, by in runs if (at, by, new.shape[k]) != (ZERO, 1, source.shape[k])
    ]
    return _embed(source, new, cut)


def _embed(whole: Value, part: Value, runs: Sequence[tuple[int, Expr, int]]) -> Value:
    """`whole` with `part` in it. Each run is an axis, a start and a step."""
    if not runs:
        return part
    (axis, start, step), *others = runs
    length, t = part.shape[axis], trace()
    if step < 0:
        part = _every(part, axis, length - 1, -1, length)
        start, step = start + (length - 1) * step, -step
    if step > 1 and t.decide(at_least(length, 2), "for assigning to a slice with a step"):
        part = _embed(_every(whole, axis, start, step, length), part, others) if others else part
        part = _interleaved(whole, part, axis, start, step)
    else:
        start = _inside(start, length, whole.shape[axis])
        if others:
            old = _joined(_pieces(whole, axis, start, start + length), axis)
            part = _embed(old, part, others)
    before = _pieces(whole, axis, ZERO, start)
    after = _pieces(whole, axis, start + part.shape[axis], whole.shape[axis])
    return _joined([*before, part, *after], axis)


def _inside(start: Expr, length: Expr, size: Expr) -> Expr:
    """An empty slice may start anywhere. A guard that it is not empty keeps the bounds plain."""
    t, has_elements = trace(), at_least(length, 1)
    if t.facts.decide(has_elements) or (
        t.example(length) and t.can_assume(has_elements, "for assigning to a slice")
    ):
        return start
    return t.facts.minimum(t.facts.maximum(start, 0), size - length)


def _every(value: Value, axis: int, start: Expr, step: int, length: Expr) -> Value:
    steps = [step if k == axis else 1 for k in range(value.rank)]
    starts = with_size((ZERO,) * value.rank, axis, start)
    return value.slice(starts, steps, with_size(value.shape, axis, length))


def _interleaved(whole: Value, part: Value, axis: int, start: Expr, step: int) -> Value:
    """The stretch of `whole` from the first new element on, with every `step`th one replaced."""
    length, shape = part.shape[axis], whole.shape
    ends_early = not trace().facts.nonnegative(shape[axis] - start - length * step)
    count = length - ends_early

    def in_groups(value: Value, size: Expr) -> Value:
        return value.reshape((*shape[:axis], count, size, *shape[axis + 1 :]))

    old = in_groups(whole.narrow(axis, start, count * step), Expr.of(step))
    new = in_groups(part.narrow(axis, ZERO, count), ONE)
    groups = _joined([new, old.narrow(axis + 1, ONE, Expr.of(step - 1))], axis + 1)
    last = [part.narrow(axis, count, ONE)] if ends_early else []
    return _joined([groups.reshape(with_size(shape, axis, count * step)), *last], axis)


def _joined(pieces: Sequence[Value], axis: int) -> Value:
    return pieces[0] if len(pieces) == 1 else pieces[0].builder.concat(pieces, axis)


def _pieces(value: Value, axis: int, begin: Expr, end: Expr) -> list[Value]:
    """A range of an axis. Taking it from a concat's own pieces drops what has been overwritten."""
    if begin == end:
        return []
    op, facts = value.ssa.owner, trace().facts
    if isinstance(op, ConcatOp) and op.axis.data == axis and len(op.pieces) <= _MOST_PIECES:
        found = []
        pieces, bounds = value.builder.wrap(op.pieces), op.bounds()
        is_static = all(bound.is_constant for bound in (begin, end, *bounds))
        for piece, (low, high) in zip(pieces, pairwise(bounds), strict=True):
            # Nearly every piece is whole, and the prover would take ten times as long to say so.
            if is_static and begin.offset <= low.offset < high.offset <= end.offset:
                found.append(piece)
                continue
            if facts.nonnegative(begin - high) or facts.nonnegative(low - end):
                continue
            first, last = facts.maximum(begin, low), facts.minimum(end, high)
            if not facts.nonnegative(last - first):
                break
            found.append(_narrowed(piece, axis, first - low, last - first))
        else:
            if found and sum((piece.shape[axis] for piece in found), ZERO) == end - begin:
                return found
    return [_narrowed(value, axis, begin, end - begin)]


def _narrowed(value: Value, axis: int, start: Expr, length: Expr) -> Value:
    is_whole = start == 0 and length == value.shape[axis]
    return value if is_whole else value.narrow(axis, start, length)
