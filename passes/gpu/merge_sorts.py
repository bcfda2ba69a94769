"""Makes each `kernel.sort` a merge sort, whose passes are in `clib/gpu/sort.h`.

A team sorts each tile of a row in shared memory, and most rows are a single tile. For longer ones,
the host then repeats a kernel that merges runs in pairs, with a block for each tile of the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Array
from opc.dialects.expr import Expr, ceil_div, dense_strides, dot, product, total
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AllocOp,
    IfOp,
    LaunchOp,
    MergeSortOp,
    ParallelOp,
    RepeatOp,
    SortOp,
    ViewOp,
)
from opc.dialects.signature import claim_name
from opc.passes.base import FunctionPass
from opc.passes.gpu.plan import BLOCK, MOST_BLOCKS, power_of_two_above
from opc.passes.gpu.reach import upper_bound
from opc.passes.gpu.scratch import scratch
from opc.passes.loops.buffers import name_launches
from opc.runtime.types.dtypes import I64, U16

_SMALLEST_BLOCK = 64
"""The widest warp. A team that is any larger meets at barriers, and so must be the whole block."""

_LONGEST = 1 << 36
"""No GPU has room for a row of this length, and its scratch."""


@dataclass(frozen=True)
class ScheduleMergeSorts(FunctionPass):
    """Sorts each row in tiles, and then merges those."""

    name = "schedule-merge-sorts"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        sorts = [
            (x, op) for x in kernel.launches(func) for op in x.walk() if isinstance(op, SortOp)
        ]
        if not sorts:
            return
        facts, likely = func.facts(), func.likely_values()
        taken = {*likely, *kernel.names_in(func.walk())}
        for launch, op in sorts:
            made = _Sort(op, launch, facts, likely, taken).statements()
            Rewriter.insert_op(made, InsertPoint.before(launch))
            Rewriter.erase_op(launch)
        name_launches(func)


class _Sort:
    def __init__(
        self, op: SortOp, launch: LaunchOp, facts: Facts, likely: dict[str, int], taken: set[str]
    ) -> None:
        nest = op.parent_op()
        assert isinstance(nest, ParallelOp)
        self.op, self.launch, self.rows, self.facts = op, launch, nest.extents, facts
        self.tile, self.member, self.level = (
            claim_name(x, taken) for x in ("tile", "member", "level")
        )
        (self.length,) = op.source.shape
        most = upper_bound(self.length)
        longest = max(self.length.evaluate(likely), _SMALLEST_BLOCK * MergeSortOp.SHARE)
        self.team = min(
            power_of_two_above((longest if most is None else most) / MergeSortOp.SHARE), BLOCK
        )
        self.size = self.team * MergeSortOp.SHARE
        runs = (self.size << k for k in range(_LONGEST.bit_length()))
        merged = [run for run in runs if run < (_LONGEST if most is None else most)]
        last = facts.maximum(self.length - 1, 0)
        self.levels = total(facts.minimum(last // run, 1) for run in merged)

    def statements(self) -> list[Operation]:
        if self.levels == 0:
            return [self._pass([self.op.source.clone()], None)]
        kinds = self.op.source.element.dtype, *[I64] * bool(self.op.indices)
        halves = self.facts.minimum(ceil_div(self.length, self.size) - 1, 2)
        shape = (*self.rows.values(), self.facts.maximum(halves, 0) * self.length)
        rooms = [AllocOp.make(results=[Array(x, shape)], at=self.op.location) for x in kinds]

        def views() -> list[ViewOp]:
            row = dot(map(Expr.of, self.rows), dense_strides(shape, 1)[:-1])
            return [
                ViewOp.make(
                    [room.buffer],
                    [Array(dtype, shape[-1:])],
                    offset=row * dtype.size,
                    strides=(Expr.of(dtype.size),),
                    written=True,
                )
                for room, dtype in zip(rooms, kinds, strict=True)
            ]

        merge = self._pass(views(), Expr.of(self.level))
        merges = RepeatOp.make(
            body=[merge], at=self.op.location, index=self.level, count=self.levels
        )
        return [*rooms, self._pass([self.op.source.clone(), *views()], None), merges]

    def _pass(self, sources: Sequence[ViewOp], level: Expr | None) -> LaunchOp:
        op, views = self.op, [*sources, self.op.target.clone()]
        block = max(self.team, _SMALLEST_BLOCK)
        slots = block // self.team * (self.size + self.size // 32 + 1)
        shared = [scratch("keys", op.source.element.dtype, slots, shared=True)]
        shared += [scratch("slots", U16, slots, shared=True)] if op.indices else []
        step = MergeSortOp.make(
            [x.results[0] for x in (*shared, *views)],
            at=op.location,
            length=self.length,
            start=op.start.data,
            indices=bool(op.indices) or None,
            team=self.team,
            tile=Expr.of(self.tile),
            level=level,
        )
        tiles = ceil_div(self.length, self.size)
        axes = self.rows | {self.tile: tiles, self.member: Expr.of(self.team)}
        nest = ParallelOp.make(body=[*shared, *views, step], over=tuple(axes.items()))
        conditions = kernel.nonempty((*axes.values(), *op.target.shape), self.facts)
        return LaunchOp.make(
            body=[IfOp.make(body=[nest], that=conditions) if conditions else nest],
            title="",
            chunks=self.facts.minimum(ceil_div(product(axes.values()), block), MOST_BLOCKS),
            threads=block,
            notes=self.launch.notes.data if self.launch.notes else None,
        )
