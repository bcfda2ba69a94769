"""Gives each `kernel.sort` its vectors, its scratch and its threads.

Threads share the rows. If those are few and long, each is cut into parts by the values of a sample,
and every part reads the whole row to find its own elements. So no part waits for another.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Array, Exprs, Int, Size
from opc.dialects.expr import ONE, Expr, ceil_div, dense_strides, dot, product
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import AllocOp, Axes, LaunchOp, ParallelOp, SortOp, ViewOp
from opc.dialects.signature import fresh_name
from opc.passes.analysis.loop_costs import CHUNK, chunks
from opc.passes.base import TargetPass
from opc.runtime.targets import Feature, Target
from opc.runtime.types import dtypes

_LEAF = 16
"""The vectors that a network sorts, and may touch after the last key."""

_SHORTEST_PART = 8192

_MOST_PARTS = 8
"""With more, reading the row would take each of them longer than sorting its share."""


@dataclass(frozen=True)
class ScheduleSorts(TargetPass):
    """Shares the rows of each sort, or parts of them, among threads."""

    name = "schedule-sorts"

    def run(self, func: FuncOp) -> None:
        ops = ((op, launch) for launch in kernel.launches(func) for op in launch.walk())
        if sorts := [(op, launch) for op, launch in ops if isinstance(op, SortOp) and not op.lanes]:
            facts, likely = func.facts(), func.likely_values()
            for op, launch in sorts:
                _schedule(op, launch, self.target, facts, likely)


def _schedule(
    op: SortOp, launch: LaunchOp, target: Target, facts: Facts, likely: dict[str, int]
) -> None:
    nest, (length,) = op.parent_op(), op.source.shape
    assert isinstance(nest, ParallelOp)
    key = dtypes.I64 if op.indices else dtypes.integer(op.source.element.dtype.size)
    # Older instruction sets cannot gather the chosen lanes of a vector at one end.
    lanes = target.vector_bytes // key.size if target.has(Feature.AVX2) else 1
    rows, parts = product(nest.extents.values()), _parts(op, nest, target, facts, likely)
    shares = rows
    share = dot(map(Expr.of, nest.extents), dense_strides(tuple(nest.extents.values()), 1))
    if parts != 1:
        part = fresh_name("part", {*likely, *nest.extents})
        nest.over, op.part = Axes((*nest.over.data, (part, parts))), Exprs((Expr.of(part), parts))
    elif nest.extents:
        slot = fresh_name("slot", {*likely, *nest.extents})
        shares, share = facts.minimum(rows, 4 * target.cores), Expr.of(slot)
        nest.slots = Axes(((slot, shares),))
    launch.chunks = Size(chunks(rows * op.work // CHUNK, facts) if nest.extents else ONE)

    pitch = (ceil_div(length, _LEAF * lanes) + parts) * (_LEAF * lanes)
    room = AllocOp.make(results=[Array(key, (shares, pitch))], at=op.location, private=True)
    Rewriter.insert_op(room, InsertPoint.before(launch))
    keys = ViewOp.make(
        [room.buffer],
        [Array(key, (pitch,))],
        offset=share * pitch * key.size,
        strides=(Expr.of(key.size),),
        written=True,
    )
    Rewriter.insert_op(keys, InsertPoint.before(op))
    op.operands, op.lanes = [*op.operands[:-1], keys.result, op.operands[-1]], Int(lanes)


def _parts(
    op: SortOp, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
) -> Expr:
    """A selection is mostly reading, which parts would only repeat."""
    rows, (length,) = product(nest.extents.values()).evaluate(likely), op.source.shape
    most = min(target.cores // max(rows, 1), _MOST_PARTS)
    if op.ranks or op.target.shape != op.source.shape or most < 2:
        return ONE
    return facts.minimum(facts.maximum(length // _SHORTEST_PART, 1), most)
