"""Moves short rows through scratch, where a vector loop finds each of their columns contiguous."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Array, Flag, Size
from opc.dialects.base import Op
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp
from opc.dialects.kernel import ForOp, IfOp, ScratchOp, StoreOp, TransposeOp, is_write
from opc.dialects.signature import fresh_name
from opc.passes.base import TargetPass
from opc.passes.cpu.short_rows import ShortRows, short_rows
from opc.runtime.targets import Target

_MOST_LANES = 16
"""A larger square would not fit in the registers."""


@dataclass(frozen=True)
class TransposeRows(TargetPass):
    """Transposes the short rows that a vector loop has in its lanes, before it and after it."""

    name = "turn-rows"

    def run(self, func: FuncOp) -> None:
        ops = [op for op in func.walk() if isinstance(op, Op)]
        names = (name for op in ops for name in (*op.variables(), *op.defines()))
        column = fresh_name("column", {*func.names(), *names})
        for loop in [op for op in ops if isinstance(op, ForOp)]:
            if loop.lanes and loop.lanes.data > 1 and len(loop.extents) == 1:
                _Loop(loop, self.target, column).transpose_rows()


class _Loop:
    def __init__(self, loop: ForOp, target: Target, column: str) -> None:
        assert loop.lanes is not None
        self.loop, self.lanes, self.target, self.column = loop, loop.lanes.data, target, column
        ((self.axis, self.extent),) = loop.over.data
        self.budget = target.l1_bytes

    def transpose_rows(self) -> None:
        if not (most := _most(self.extent)):
            return
        roots, outer = [self.loop], self.loop.parent_op()
        # An elementwise tile has the loop along its rows outside the vector loop.
        if isinstance(outer, ForOp) and self.extent.names.isdisjoint(outer.extents):
            roots.append(outer)
        for root in roots:
            for rows in list(short_rows(root, self.axis, root.extents)):
                if all(map(self.loop.is_ancestor, rows.accesses)):
                    self._transpose(rows, root, most)

    def _transpose(self, rows: ShortRows, root: ForOp, most: int) -> None:
        first, size = rows.accesses[0], rows.size
        buffer, back = first.buffer, is_write(first)
        lanes = min(self.target.vector_bytes // size, _MOST_LANES)
        lanes = min(lanes, self.lanes) if most <= self.lanes else lanes
        # Whole vectors and squares are written, so there is room for the last ones to overhang.
        whole = max(lanes, self.lanes)
        height, pitch = max(rows.length, lanes), (most + whole - 1) // whole * whole
        if height * pitch * size > self.budget:
            return
        self.budget -= height * pitch * size
        scratch = ScratchOp.make(
            results=[Array(first.element.dtype, (Expr.of(height), Expr.of(pitch)))]
        )
        copy: Operation = TransposeOp.make(
            [buffer, scratch.buffer],
            at=first.location,
            offset=rows.start + Expr.of(self.column) * size,
            over=((self.column, Expr.of(rows.length)), (self.axis, self.extent)),
            lanes=lanes,
            packed=rows.is_packed or None,
            back=back or None,
        )
        copy = IfOp.make(body=[copy], that=rows.provided) if rows.provided else copy
        Rewriter.insert_op(scratch, InsertPoint.before(root))
        Rewriter.insert_op(copy, InsertPoint.after(root) if back else InsertPoint.before(root))
        # A loop that streams starts with a short step, so its vectors are not the scratch's own.
        streams = any(isinstance(op, StoreOp) and op.stream for op in self.loop.walk())
        for op in rows.accesses:
            op.operands = [scratch.buffer, *op.operands[1:]]
            op.offset = Size((op.offset.data - rows.start) * pitch + Expr.of(self.axis) * size)
            op.aligned = None if streams else Flag(True)


def _most(extent: Expr) -> int | None:
    """The length of a tile, of which the last may be shorter."""
    if extent.is_constant:
        return extent.offset
    calls = (call for call in extent.calls() if call == extent.factor and call.function == "min")
    return next((arg.offset for call in calls for arg in call.args if arg.is_constant), None)
