"""Chooses where each of a program's loops runs, from the innermost out.

- Independent iterations become a parallel axis of one kernel.
- A recurrence over independent columns changes places with the loop over them, or over blocks.
- A body that is too small to share among threads becomes a plain loop in one kernel.
- Any other stays in the host plan, as a sequence of launches.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Texts, array_of
from opc.dialects.base import Op, statements
from opc.dialects.expr import ZERO, Expr
from opc.dialects.function import FuncOp
from opc.dialects.kernel import AllocOp, IfOp, LaunchOp, ParallelOp, RepeatOp
from opc.dialects.signature import claim_name
from opc.passes.analysis import costs
from opc.passes.analysis.bounds import Bounds, ranges_in
from opc.passes.analysis.iterations import (
    at_line,
    has_several_errors,
    likely_count,
    obstacle_in_errors,
    obstacle_to_any_order,
    work,
)
from opc.passes.analysis.matmul_nests import has_matmuls, has_scores
from opc.passes.base import TargetPass, move
from opc.passes.loops.buffers import copy_launch, layouts, name_launches
from opc.passes.loops.nests import outermost_nests, rename_indices
from opc.passes.loops.place_loops.columns import Columns
from opc.runtime.targets import Target

_WORTH_THREADS = 40_000
_WORTH_A_LAUNCH = 2_000
_WORTH_A_GPU = 400
_WORTH_TILES = 8_000
"""Each is in scalar operations: the least work of a launch that gains by that."""
_BLOCK_BYTES = 16 << 10
_WIDEST = 64
"""Elements in the most vectors that a loop takes at a time."""


@dataclass(frozen=True)
class PlaceLoops(TargetPass):
    """Makes each loop a parallel axis, or a loop inside a kernel, or leaves it to the host."""

    name = "place-loops"

    def run(self, func: FuncOp) -> None:
        if loops := [op for op in statements(func.block) if isinstance(op, RepeatOp)]:
            placer = _Placer(func, self.target)
            for loop in reversed(loops):
                placer.place(loop)
            name_launches(func)
        for access in kernel.accesses(func) if func.returns.in_place else ():
            access.index = None


class _Placer:
    def __init__(self, func: FuncOp, target: Target) -> None:
        self.target, self.facts, self.likely = target, func.facts(), func.likely_values()
        self.given = func.names().keys()
        self.strides, self.updates = layouts(func), set(func.returns.updated.values())
        self.taken = {
            *self.likely,
            *(n for op in func.walk() if isinstance(op, Op) for n in op.variables()),
        }

    def place(self, loop: RepeatOp) -> None:
        ordered_by = obstacle_to_any_order(loop, self.updates, self.facts)
        on_host = self._obstacle_to_kernel(loop)
        loop.notes = Texts((ordered_by or on_host or "its own launches take the threads",))
        if on_host:
            return
        if ordered_by is None and self._pays_in_parallel(loop, likely_count(loop, self.likely)):
            if has_several_errors(loop):
                Rewriter.insert_op(
                    kernel.RetryOp.make(body=[again := loop.clone()]), InsertPoint.after(loop)
                )
                self._launch(again, (), [])
            self._make_parallel(loop)
        elif ordered_by and (columns := self._columns(loop)):
            name = claim_name("column", self.taken)
            loop.notes = Texts(
                (ordered_by, "the columns of its arrays are parallel, and each runs it")
            )
            columns.take_one(name, self.strides)
            self._launch(loop, ((name, columns.extent),), [name])
        elif ordered_by and (found := self._blocks_of_columns(loop)):
            (columns, width), name = found, claim_name("block", self.taken)
            loop.notes = Texts((ordered_by, "blocks of its arrays are parallel, and each runs it"))
            blocks = columns.take_block(name, width, self.strides, self.facts)
            self._launch(loop, ((name, blocks),), [name])
        elif self._is_small(loop):
            self._launch(loop, (), [])

    def _obstacle_to_kernel(self, loop: RepeatOp) -> str | None:
        bounds = Bounds(ranges_in(loop), self.facts)
        for op in loop.walk():
            if isinstance(op, kernel.CallOp) and not op.is_native:
                return f"it calls an external kernel{at_line(op)}"
            if isinstance(op, kernel.SortOp):
                return f"it sorts{at_line(op)}"
            if isinstance(op, kernel.FftOp):
                return f"it has a Fourier transform{at_line(op)}"
            if isinstance(op, kernel.GrowOp) or (
                isinstance(op, AllocOp) and bounds.bytes(array_of(op.buffer), self.likely) is None
            ):
                return f"it takes memory as it runs{at_line(op)}"
            if (
                isinstance(op, ParallelOp)
                and (has_matmuls(op) or has_scores(op))
                and work([op], self.likely) > _WORTH_TILES
            ):
                return "its matmuls take the threads"
        return None

    def _launches(self, loop: RepeatOp) -> list[LaunchOp]:
        return [op for op in statements(loop.block) if isinstance(op, LaunchOp)]

    def _shared_work(self, launch: LaunchOp) -> int:
        """That which could go to several threads."""
        has_teams = self.target.is_gpu and not launch.inlined
        has_axes = any(nest.extents for nest in outermost_nests(launch))
        return work([launch], self.likely) if has_axes or has_teams else 0

    def _is_small(self, loop: RepeatOp) -> bool:
        """In a kernel a swap is a copy, and sizes that outgrow their hints get no more threads.

        On a GPU, nothing could interrupt a loop that never ends.
        """
        if self.target.is_gpu and any(
            isinstance(op, RepeatOp) and not op.count for op in loop.walk()
        ):
            return False
        swaps = any(isinstance(op, kernel.SwapOp) for op in statements(loop.block))
        extents = (
            n for op in loop.walk() if isinstance(op, ParallelOp) for n in op.extents.values()
        )
        may_grow = any(extent.names & self.given for extent in extents)
        most = _WORTH_A_LAUNCH if swaps or may_grow else _WORTH_THREADS
        most = _WORTH_A_GPU if self.target.is_gpu else most
        return all(self._shared_work(launch) <= most for launch in self._launches(loop))

    def _pays_in_parallel(self, loop: RepeatOp, count: int) -> bool:
        """It must leave no fewer threads busy than its launches would, and fit in memory."""
        bounds = Bounds(ranges_in(loop), self.facts)
        allocs = (array_of(op.buffer) for op in loop.walk() if isinstance(op, AllocOp))
        private = sum((bounds.bytes(x, self.likely) or ZERO).evaluate(self.likely) for x in allocs)
        if self.target.is_gpu:
            widest = max(map(self._shared_work, self._launches(loop)), default=0)
            return private * count <= costs.MOST_SPARE and widest <= _WORTH_A_GPU * count
        has_enough = count >= 4 * self.target.cores or self._is_small(loop)
        return has_enough and private * self.target.cores <= costs.MOST_SPARE

    def _independent_columns(self, loop: RepeatOp) -> Iterator[Columns]:
        if not (has_several_errors(loop) or obstacle_in_errors(loop, self.updates)):
            yield from Columns.of(loop)

    def _columns(self, loop: RepeatOp) -> Columns | None:
        """On a CPU, contiguous columns are better taken together."""
        for columns in self._independent_columns(loop):
            count = columns.extent.evaluate(self.likely)
            if count > costs.TINY and (self.target.is_gpu or columns.are_apart(self.likely)):
                return columns if self._pays_in_parallel(loop, count) else None
        return None

    def _blocks_of_columns(self, loop: RepeatOp) -> tuple[Columns, int] | None:
        """With the width of a block, which stays in the first cache through all the iterations."""
        for columns in () if self.target.is_gpu else self._independent_columns(loop):
            width = _BLOCK_BYTES // columns.bytes_each(self.likely) // _WIDEST * _WIDEST
            if width and columns.extent.evaluate(self.likely) >= 2 * width:
                return (columns, width) if columns.common_work(self.likely) <= width else None
        return None

    def _make_parallel(self, loop: RepeatOp) -> None:
        """A body that is a single nest lends its axes too."""
        assert loop.count is not None
        name = loop.index.data
        launch, nest = self._launch(loop, ((name, loop.count.data),), [name])
        Rewriter.inline_block(loop.block, InsertPoint.before(loop))
        Rewriter.erase_op(loop)
        if len(nest.block.ops) != 1:
            return
        inner = nest.block.first_op
        guard = inner if isinstance(inner, IfOp) and len(inner.block.ops) == 1 else None
        inner = guard.block.first_op if guard else inner
        if not isinstance(inner, ParallelOp):
            return
        if guard and guard.that.data != kernel.nonempty(inner.extents.values(), self.facts):
            return
        if all(name not in extent.names for extent in inner.extents.values()):
            body = [inner.block.detach_op(op) for op in list(inner.block.ops)]
            Rewriter.replace_op(
                next(iter(launch.block.ops)),
                self._nest((*nest.over.data, *inner.over.data), body)[0],
            )

    def _nest(
        self, axes: tuple[tuple[str, Expr], ...], body: list[Operation]
    ) -> tuple[Operation, ParallelOp]:
        nest = ParallelOp.make(body=body, over=axes)
        conditions = kernel.nonempty(nest.extents.values(), self.facts)
        return IfOp.make(body=[nest], that=conditions) if conditions else nest, nest

    def _launch(
        self, loop: RepeatOp, axes: tuple[tuple[str, Expr], ...], names: list[str]
    ) -> tuple[LaunchOp, ParallelOp]:
        """Puts the loop, with all that it would launch, in a nest of a kernel of its own."""
        for retry in [op for op in statements(loop.block) if isinstance(op, kernel.RetryOp)]:
            assert retry.prev_op is not None  # A kernel cannot retry, so it keeps to the order.
            Rewriter.erase_op(retry.prev_op)
            Rewriter.inline_block(retry.block, InsertPoint.before(retry))
            Rewriter.erase_op(retry)
        for op in statements(loop.block):
            if isinstance(op, kernel.SwapOp):
                Rewriter.replace_op(
                    op, copy_launch(op.source, op.target, self.strides, self.taken, op.location)
                )
        for inner in self._launches(loop):
            names += inner.inlined.data if inner.inlined else ()
            self._inline(inner)
        top, nest = self._nest(axes, [])
        launch = LaunchOp.make(body=[top], at=loop.location, title="", inlined=tuple(names))
        Rewriter.insert_op(launch, InsertPoint.before(loop))
        move(loop, InsertPoint.at_end(nest.block))
        return launch, nest

    def _inline(self, launch: LaunchOp) -> None:
        ops = [op for op in launch.block.walk() if isinstance(op, Op)]
        if not launch.inlined and (indices := [op for op in ops if isinstance(op, kernel.IndexOp)]):
            rename_indices(ops, {op.named.data: claim_name("at", self.taken) for op in indices})
            launch.block.add_op(kernel.StopAtFaultOp.make())
        for op in ops:
            if isinstance(op, kernel.ReduceOp):
                op.matmul = None
        Rewriter.inline_block(launch.block, InsertPoint.before(launch))
        Rewriter.erase_op(launch)
