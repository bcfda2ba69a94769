"""Which reductions run along the taps of sliding windows, as a pool's and a depthwise one's do."""

from __future__ import annotations

from collections import defaultdict

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.views import BroadcastOp, ReshapeOp, TransposeOp, WindowOp


class Pools:
    def __init__(self, block: Block) -> None:
        self.reductions: set[Operation] = set()
        self.results: set[SSAValue] = set()
        """Those of whole windows, and what follows from them before any other reduction does."""
        taps: dict[SSAValue, set[int]] = defaultdict(set)
        """Their axes, counted from the end."""
        reduced: set[SSAValue] = set()
        for op in block.ops:
            if isinstance(op, WindowOp):
                taps[op.result] = {-1, *(axis - 1 for axis in taps[op.source])}
            elif isinstance(op, ReduceOp):
                axes = {axis - op.array.rank for axis in op.axes.data}
                if not axes <= taps[op.source]:
                    reduced.add(op.result)
                    continue
                self.reductions.add(op)
                taps[op.result] = taps[op.source] - axes
                if all(op.array.shape[axis] == 1 for axis in taps[op.result]):
                    self.results.add(op.result)
            elif isinstance(op, PointwiseOp | ReshapeOp | TransposeOp | BroadcastOp):
                if isinstance(op, PointwiseOp):
                    taps[op.result] = set().union(*(taps[x] for x in op.operands))
                if not reduced.isdisjoint(op.operands):
                    reduced.add(op.result)
                elif any(
                    x in self.results and array_of(x).size == op.array.size for x in op.operands
                ):
                    self.results.add(op.result)
