"""Chooses the updates that are better done by making the whole array anew.

As a concat, an update fuses with what makes the array and what reads it. A stencil then reads the
old elements while it writes the new, in one pass, and a loop swaps the two buffers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from xdsl.rewriter import Rewriter

from opc.dialects.base import ArrayOp, statements
from opc.dialects.builder import Builder, Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.views import ConcatOp, SliceOp, UpdateSliceOp
from opc.passes.analysis.overwrites import Update, hazards, is_read_after
from opc.passes.base import FunctionPass
from opc.passes.graph.simplify import Simplify

_MOST_PIECES = 256

_VAST = 1 << 40
"""For a size with no hint, beside which a part of a fixed length may be small."""

_MOST_READ_PIECES = 8
"""Of a concat that something else reads. In a chain of those, each would compute all before it."""


@dataclass(frozen=True)
class RebuildUpdates(FunctionPass):
    """Turns an `update_slice` into concats, unless it is best stored over the old array."""

    name = "rebuild-updates"

    def run(self, func: FuncOp) -> None:
        if not (updates := [op for op in statements(func.block) if isinstance(op, UpdateSliceOp)]):
            return
        facts, likely, given = func.facts(), func.likely_values(), func.names().keys()
        hinted = dict(func.hints.data if func.hints else ())
        vast = likely | {name: _VAST for name in given - facts.signed if name not in hinted}
        for op in updates:
            axes = zip(op.start.data, op.step.data, op.inputs[1].shape, op.array.shape, strict=True)
            runs = [
                (k, at, by)
                for k, (at, by, n, size) in enumerate(axes)
                if (at, by, n) != (ZERO, 1, size)
            ]
            lengths = op.inputs[1].shape
            is_plain = all(size.names <= given for size in (*op.start.data, *lengths)) and all(
                abs(by) == 1 or lengths[k] == 1 or facts.decide(at_least(lengths[k], 2))
                for k, _, by in runs
            )
            if is_plain and op.inputs[1].size != 0 and _gains(op, facts, likely, vast):
                whole, part = Builder.replacing(op).wrap(op.operands)
                rebuilt = _embed(whole, part, runs, facts).broadcast(whole.shape)
                Rewriter.replace_op(op, (), [rebuilt.ssa])
        Simplify().run(func)


def _is_most(op: UpdateSliceOp, sizes: dict[str, int]) -> bool:
    whole, part = (array.size.evaluate(sizes) for array in op.inputs)
    return 2 * part >= whole


def _gains(op: UpdateSliceOp, facts: Facts, likely: dict[str, int], vast: dict[str, int]) -> bool:
    is_large, source = _is_most(op, likely), op.whole.owner
    if (
        isinstance(source, ArrayOp)
        and source.parent is op.parent
        and not isinstance(source, Update)
    ):
        # Cuts whose order is not known would each be tested for every element.
        is_in_order = all(start.names.isdisjoint(facts.signed) for start in op.start.data)
        most = _MOST_PIECES if op.whole.has_one_use() else _MOST_READ_PIECES
        has_room = not isinstance(source, ConcatOp) or len(source.pieces) <= most
        is_once = isinstance(op.parent_op(), FuncOp)  # A loop must store the array anyway.
        return is_large or (is_in_order and has_room and is_once)
    if not (is_large and _is_most(op, vast)):
        return False
    return is_read_after(op) or (not _is_shift(op) and op.part in hazards(op, (), facts, likely))


def _is_shift(op: UpdateSliceOp) -> bool:
    """Outside a loop there is no buffer to swap with, and `find-moves` can do it in place."""
    part, func = op.part.owner, op.parent_op()
    if not (isinstance(func, FuncOp) and isinstance(part, SliceOp)):
        return False
    updated = [func.block.args[position] for position in func.returns.updated]
    is_in_place = op.whole in updated or isinstance(op.whole.owner, Update)
    return is_in_place and (part.source, part.step) == (op.whole, op.step)


def _embed(whole: Value, part: Value, runs: Sequence[tuple[int, Expr, int]], facts: Facts) -> Value:
    """`whole` with `part` in it. Each run is an axis, a start and a step."""
    if not runs:
        return part
    (axis, start, step), *others = runs
    length = part.shape[axis]
    if step < 0:
        part = _every(part, axis, length - 1, -1, length)
        start, step = start + (length - 1) * step, -step
    if step > 1 and length != 1:
        part = (
            _embed(_every(whole, axis, start, step, length), part, others, facts)
            if others
            else part
        )
        part = _interleaved(whole, part, axis, start, step, facts)
    else:
        if not facts.decide(at_least(length, 1)):  # An empty slice may start anywhere.
            start = facts.minimum(facts.maximum(start, 0), whole.shape[axis] - length)
        if others:
            old = _joined(_pieces(whole, axis, start, start + length, facts), axis)
            part = _embed(old, part, others, facts)
    before = _pieces(whole, axis, ZERO, start, facts)
    after = _pieces(whole, axis, start + part.shape[axis], whole.shape[axis], facts)
    return _joined([*before, part, *after], axis)


def _every(value: Value, axis: int, start: Expr, step: int, length: Expr) -> Value:
    steps = [step if k == axis else 1 for k in range(value.rank)]
    starts = with_size((ZERO,) * value.rank, axis, start)
    return value.slice(starts, steps, with_size(value.shape, axis, length))


def _interleaved(
    whole: Value, part: Value, axis: int, start: Expr, step: int, facts: Facts
) -> Value:
    """The stretch of `whole` from the first new element on, with every `step`th one replaced."""
    length, shape = part.shape[axis], whole.shape
    ends_early = not facts.nonnegative(shape[axis] - start - length * step)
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


def _pieces(value: Value, axis: int, begin: Expr, end: Expr, facts: Facts) -> list[Value]:
    """A range of an axis. Taking it from a concat's own pieces drops what has been overwritten."""
    if begin == end:
        return []
    op = value.ssa.owner
    if isinstance(op, ConcatOp) and op.axis.data == axis:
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
