"""The kernels that the planner has so far, and when two of them may become one."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import networkx as nx
from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.base import ArrayOp, OpaqueOp
from opc.dialects.expr import Expr, Shape
from opc.dialects.indexed import ScatterOp
from opc.dialects.reductions import ScanOp
from opc.dialects.reverse.barrier import BarrierOp
from opc.dialects.views import (
    ConcatOp,
)
from opc.passes.analysis import costs
from opc.passes.analysis.domain import Domain, Point

Ordered = ScanOp | ScatterOp | OpaqueOp


@dataclass(eq=False, repr=False)  # networkx spells out both ends whenever it finds no path.
class FusionGroup:
    shape: Shape
    whole: Point
    segment: int
    update: Operation | None
    """What ends the segment, if this kernel does that."""
    stores: list[SSAValue] = field(default_factory=list)
    ops: set[Operation] = field(default_factory=set)
    size: int = 0
    pieces: int = 0
    reductions: int = 0
    has_sweeps: bool = False
    """Whether any of its reductions is not over a window's taps."""
    reduced_sizes: set[Expr] = field(default_factory=set)
    """How many elements each of its reductions reads, all rows together."""
    rows: int | None = None
    """How many of its loops are parallel, if it has work for each row as well as each element."""
    accumulated: tuple[int, int] | None = None
    """How many loops lie outside the rows that it accumulates, that one included; and the run."""
    matmuls: list[Hashable] = field(default_factory=list)
    """The `matmul_order` and the dtype of each matmul in it. They are all the same."""
    is_ordered: bool = False
    """A scan, a scatter or an external kernel, whose loops are its own."""
    opaque: OpaqueOp | None = None
    """Such as an external kernel, which computes nothing but itself."""
    scalar_steps: Expr | None = None
    """How many steps it takes, if its loop cannot take lanes."""
    sections: int = 1
    """The most sections in which it stores a value. With several, it stays elementwise."""
    sink: Operation | None = None
    """The matmul, or else the last reduction, for which it computes attention's scores."""
    sink_rows: Domain | None = None
    """Its loops around that one's sweep."""
    is_chained: bool = False
    """Whether it holds one of several matmuls that a CPU gives the same blocks of scores."""
    notes: list[str] = field(default_factory=list)
    merged_into: FusionGroup | None = None

    @property
    def is_elementwise(self) -> bool:
        return self.rows is None and not (self.matmuls or self.is_ordered or self.update)

    def current(self) -> FusionGroup:
        kernel = self
        while kernel.merged_into is not None:
            kernel = kernel.merged_into
        return kernel

    def shared_loops(self, point: Point) -> int:
        """How many of the point's outer loops are the kernel's own, unrefined."""
        return self.whole.domain.shared_loops(point.domain)

    def can_join_pieces(self, op: ArrayOp) -> bool:
        return not isinstance(op, ConcatOp) or self.pieces + len(op.pieces) <= costs.KERNEL_PIECES

    def work_at(self, depth: int) -> None:
        self.rows = depth if self.rows is None else min(self.rows, depth)


Needs = dict[FusionGroup, dict[Point, None]]
"""For one value: the kernels that need it, and where. Dictionaries keep the order repeatable."""


class Groups:
    def __init__(self, block: Block) -> None:
        self.order: nx.DiGraph[FusionGroup] = nx.DiGraph()
        """An edge runs from a kernel to one that reads what it stores."""
        self.checkpointed = {op.stored for op in block.ops if isinstance(op, BarrierOp)}

    def obstacle(self, a: FusionGroup, b: FusionGroup) -> str | None:
        if (
            a.size + b.size > costs.KERNEL_SIZE
            or a.pieces + b.pieces > costs.KERNEL_PIECES
            or len(a.stores) * a.sections + len(b.stores) * b.sections > costs.KERNEL_STORES
            or a.reductions + b.reductions > costs.KERNEL_REDUCTIONS
            or len(a.matmuls + b.matmuls) > costs.KERNEL_MATMULS
        ):
            return "one of both would be too large"
        if not self.checkpointed.isdisjoint(a.stores + b.stores):
            return "a checkpoint lies between them"
        if a.update or b.update:
            return "one updates an array in place"
        if a.sink or b.sink or a.is_chained or b.is_chained:
            return "one sweeps over attention's scores"
        runs = {kernel.accumulated for kernel in (a, b) if kernel.accumulated}
        rows = [kernel.rows for kernel in (a, b) if kernel.rows is not None]
        if (
            a.is_ordered
            or b.is_ordered
            or len(runs) > 1
            or len({*a.matmuls, *b.matmuls}) + bool(rows) + (a.sections * b.sections > 1) > 1
            or any(depth > min(rows) for depth, _ in runs)
        ):
            return "their loops must run in different orders"
        # `b` is usually just before `a`. A search that fails would walk to the graph's end.
        if nx.has_path(self.order, b, a) or nx.has_path(self.order, a, b):
            return "one needs the other's result"
        return None

    def merge(self, a: FusionGroup, b: FusionGroup) -> FusionGroup:
        if a is not b:
            nx.contracted_nodes(self.order, a, b, copy=False)
            a.stores += b.stores
            a.ops |= b.ops
            a.size += b.size
            a.pieces += b.pieces
            a.reductions += b.reductions
            a.has_sweeps |= b.has_sweeps
            a.reduced_sizes |= b.reduced_sizes
            a.matmuls += b.matmuls
            a.notes += b.notes
            a.sections = max(a.sections, b.sections)
            a.accumulated = a.accumulated or b.accumulated
            if b.rows is not None:
                a.work_at(b.rows)
            b.merged_into = a
        return a
