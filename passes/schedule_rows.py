"""The schedule of a nest that sweeps along each of its rows.

Either each innermost sweep is vectorised, and the work for a row is scalar; or a vector holds
several rows, and the sweeps step through them together. The second suits rows that are short, or
that run across memory. The cost model picks.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator
from itertools import chain

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Array, Flag, Int, Size, array_of
from opc.dialects.base import Op
from opc.dialects.expr import Condition, Expr, product
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    AccessOp,
    Axes,
    ForOp,
    IfOp,
    LoadOp,
    LoopOp,
    ParallelOp,
    PrefetchOp,
    ReduceOp,
    ScratchOp,
    StoreOp,
    TransposeOp,
    is_scratch,
)
from opc.dialects.signature import fresh_name
from opc.passes.loop_costs import (
    AHEAD,
    COMPUTE_BOUND,
    LONG_BODY,
    LOOP_OVERHEAD,
    TRANSPOSED,
    NestAnalysis,
    inside,
)
from opc.runtime.targets import Target

_ACROSS_LANES = 25
"""The cost of folding a vector to one value. It is mostly waiting."""

_LIGHT = 20
"""Below this cost, a fold waits for its own last step, unless several run side by side."""

_SIDE_BY_SIDE = 4


class RowPlan(NestAnalysis):
    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
    ) -> None:
        super().__init__(nest, target, facts, likely)
        self.vectorised = {loop: n for loop in self.loops if (n := self._sweep_lanes(loop)) > 1}
        self.across = ""
        """The parallel axis that is vectorised, if the sweeps are not."""
        self.width = self.lanes(self.ops)
        self.transposed: dict[LoadOp, LoopOp] = {}
        self.cold: list[tuple[LoopOp, AccessOp]] = []
        self.row_cost = self._cost(nest.block)
        for axis in (axis for axis in self.extents if self._can_go_across(axis)):
            before = self.across, self.vectorised, self.transposed
            self.across, self.vectorised, self.transposed = axis, {}, dict(self._transposable(axis))
            copies = sum(
                self.length(loop.over.data[-1][1]) * TRANSPOSED for loop in self.transposed.values()
            )
            cost = (self._cost(nest.block) + copies) / self._active()
            if cost < self.row_cost:
                self.row_cost = cost
            else:
                self.across, self.vectorised, self.transposed = before

    # Choosing

    def _active(self) -> int:
        return min(self.width, self.length(self.extents[self.across])) if self.across else 1

    def _sweep_lanes(self, loop: LoopOp) -> int:
        body, (axis, extent) = inside(loop), loop.over.data[-1]
        in_order = isinstance(loop, ReduceOp) and loop.is_scan
        if in_order or any(isinstance(op, LoopOp) for op in body) or not self.is_free(axis, body):
            return 1
        positions = [loop.position_dtype] if isinstance(loop, ReduceOp) and loop.is_search else []
        return self.lanes(body, *positions) if self.length(extent) > 1 else 1

    def _can_go_across(self, axis: str) -> bool:
        scratch = sum(
            array_of(op.buffer).bytes.offset for op in self.ops if isinstance(op, ScratchOp)
        )
        return self.is_free(axis, self.ops) and scratch * self.width <= self.target.l1_bytes

    def _transposable(self, axis: str) -> Iterator[tuple[LoadOp, LoopOp]]:
        """Loads that run along a short sweep. A tile of rows is turned around for them, once."""
        room = self.target.l1_bytes
        # The copy is made first, so it would miss what the nest itself stores.
        written = {op.buffer for op in self.ops if isinstance(op, StoreOp)}
        for load in (op for op in self.ops if isinstance(op, LoadOp)):
            loop = load.parent_op()
            if (
                load.mask
                or self.owns(load.buffer)
                or load.buffer in written
                or loop is self.nest
                or not isinstance(loop, LoopOp)
            ):
                continue
            (name, extent), size = loop.over.data[-1], load.element.dtype.size
            is_plain = self.uses[load] - self.extents.keys() == {name} and load.stride(name) == size
            strides_across = self.stride(load, axis) is not None and not self.is_contiguous(
                load, axis
            )
            if (
                is_plain
                and strides_across
                and axis in self.uses[load]
                and extent.is_constant
                and extent.offset > 4
            ):
                if (room := room - extent.offset * self.width * size) >= 0 and not self.positions:
                    yield load, loop

    def _step_cost(self, loop: LoopOp) -> float:
        name, extent = loop.over.data[-1]
        if loop in self.vectorised:
            active = min(self.vectorised[loop], self.length(extent))
            return 1 + sum(self.cost(op, name, active) for op in inside(loop))
        return 1 + self._cost(loop.block)

    def _cost(self, block: Block) -> float:
        total = 0.0
        for op in block.ops:
            assert isinstance(op, Op)
            if isinstance(op, LoopOp):
                steps = math.ceil(self.length(op.over.data[-1][1]) / self.vectorised.get(op, 1))
                is_folded = isinstance(op, ReduceOp) and op in self.vectorised
                total += steps * self._step_cost(op) + LOOP_OVERHEAD + _ACROSS_LANES * is_folded
            elif isinstance(op, IfOp):
                total += self._cost(op.block)
            elif isinstance(op, AccessOp) and (op in self.transposed or self.owns(op.buffer)):
                total += 1
            else:
                total += self.cost(op, self.across, self._active())
        return total

    def work(self) -> Expr:
        """In 64ths of a vector instruction. It grows with the largest of the sweeps."""
        spans = [Expr.of(1)]
        for loop in self.loops:
            around = [op for op in self.loops if op.is_ancestor(loop)]
            spans.append(
                product(
                    op.over.data[-1][1].substitute(dict.fromkeys(self.variables, 0))
                    for op in around
                )
            )
        span = max(spans, key=self.length)
        return (
            product(self.nest.extents.values())
            * span
            * math.ceil(64 * self.row_cost / self.length(span))
        )

    def add_prefetches(self) -> None:
        """Finds the accesses that meet a row for the first time."""
        seen: set[tuple[SSAValue, Expr]] = set()
        for loop in self.vectorised:
            around = {
                v for op in (self.nest, *self.loops) if op.is_ancestor(loop) for v in op.variables()
            }
            for op in (op for op in loop.block.ops if isinstance(op, AccessOp)):
                place, used = (op.buffer, op.offset.data), op.offset.data.names & self.variables
                if (
                    place not in seen
                    and not is_scratch(op.buffer)
                    and used == around
                    and self.is_contiguous(op, loop.over.data[-1][0])
                ):
                    seen.add(place)
                    self.cold.append((loop, op))
        for _, op in self.cold:
            if isinstance(op, LoadOp):
                op.prefetch = Size(Expr.of(AHEAD))

    def _prefetches(self, streamed: Container[Operation]) -> Iterator[tuple[LoopOp, PrefetchOp]]:
        """Memory is idle while a row is swept again, so those sweeps fetch what comes next."""
        traffic = Counter(loop for loop, _ in self.cold)
        for loop, op in self.cold:
            rows = loop.parent_op()
            others = [
                other
                for other in self.vectorised
                if other.parent is loop.parent and other.over == loop.over and other is not loop
            ]
            if op in streamed or not others or not isinstance(rows, LoopOp) or not rows.extents:
                continue
            if (stride := self.stride(op, rows.over.data[-1][0])) is not None:
                traffic[loop] -= 1
                idlest = min(
                    others, key=lambda other: (traffic[other] + 1) / self._step_cost(other)
                )
                traffic[idlest] += 1
                comes_later = self.loops.index(loop) > self.loops.index(idlest)
                yield (
                    idlest,
                    PrefetchOp.make(
                        [op.buffer], offset=op.offset.data + (0 if comes_later else stride)
                    ),
                )

    def _streamed(self) -> Iterator[tuple[LoopOp, list[StoreOp]]]:
        read = {op.buffer for op in self.ops if isinstance(op, LoadOp)}
        for loop, lanes in self.vectorised.items():
            stores = [
                op for op in loop.block.ops if isinstance(op, StoreOp) and op.buffer not in read
            ]
            if isinstance(loop, ForOp) and stores and self._step_cost(loop) < COMPUTE_BOUND:
                if self.can_stream(stores, *loop.over.data[-1], lanes):
                    yield loop, stores

    def may_stream(self) -> bool:
        return any(self._streamed())

    # Building

    def build(self, stream: bool, conditions: list[Condition]) -> list[Operation]:
        nest = self.nest.clone()
        copies = dict(zip(self.nest.walk(), nest.walk(), strict=True))
        streamed = dict(self._streamed()) if stream else {}
        for store in chain(*streamed.values()):
            copies[store].properties["stream"] = Flag(True)
        for loop, prefetch in self._prefetches(set(chain(*streamed.values()))):
            copies[loop].regions[0].block.add_op(prefetch)
        for loop in self.loops:
            properties, (_, extent) = copies[loop].properties, loop.over.data[-1]
            lanes, cost = self.vectorised.get(loop, 1), self._step_cost(loop)
            if lanes > 1:
                properties["lanes"] = Int(lanes)
            if isinstance(loop, ReduceOp):
                # A search's slots are costly to merge.
                enough = _SIDE_BY_SIDE * lanes * (8 if loop.is_search else 1)
                if not loop.is_scan and cost < _LIGHT and self.length(extent) >= enough:
                    properties["unroll"] = Int(_SIDE_BY_SIDE)
            elif lanes > 1 and cost > LONG_BODY:
                properties["predicated"] = Flag(True)
        if self.across:
            self._put_rows_in_lanes(
                nest, {copies[load]: loop for load, loop in self.transposed.items()}
            )
        conditions = [*self.nonempty(), *conditions]
        return [IfOp.make(body=[nest], that=tuple(conditions)) if conditions else nest]

    def _put_rows_in_lanes(self, nest: ParallelOp, transposed: dict[Operation, LoopOp]) -> None:
        """Each parallel iteration becomes one vector of rows."""
        axis, width, extent = self.across, self.width, self.extents[self.across]
        tile = fresh_name(f"{axis}_tile", self.likely)
        tiles, start = (extent + width - 1) // width, Expr.of(tile) * width
        count = self.facts.inside({tile: tiles}).minimum(extent - start, width)
        nest.over = Axes(
            tuple(
                (tile, tiles) if name == axis else (name, size)
                for name, size in self.extents.items()
            )
        )
        vector = ForOp.make(
            body=(),
            over=((axis, count),),
            lanes=width,
            predicated=None if count.is_constant else True,
        )
        for op in list(nest.block.ops):
            vector.block.add_op(nest.block.detach_op(op))
        nest.block.add_op(vector)

        def in_lanes(buffer: SSAValue, offset: Expr) -> Expr:
            return offset * width + Expr.of(axis) * array_of(buffer).dtype.size

        for op in inside(vector):
            op.map_properties(lambda expr: expr.substitute({axis: start + Expr.of(axis)}))
            if isinstance(op, AccessOp) and vector.is_ancestor(op.buffer.owner):
                op.offset, op.aligned = Size(in_lanes(op.buffer, op.offset.data)), Flag(True)
        turned: dict[tuple[SSAValue, Expr, Expr], SSAValue] = {}
        for op in inside(vector):
            if isinstance(op, ScratchOp):
                wider = self._tile_scratch(array_of(op.buffer), vector)
                op.buffer.replace_all_uses_with(wider)
                op.parent.erase_op(op)  # type: ignore[union-attr]
            elif isinstance(op, LoadOp) and op in transposed:
                (name, length), size = transposed[op].over.data[-1], op.element.dtype.size
                rows = op.buffer, op.offset.data.substitute({name: 0}), length
                if rows not in turned:
                    turned[rows] = self._turned(op, transposed[op], vector)
                scratch, op.aligned = turned[rows], Flag(True)
                op.operands, op.offset = [scratch], Size(in_lanes(scratch, Expr.of(name) * size))

    def _turned(self, load: LoadOp, sweep: LoopOp, vector: ForOp) -> SSAValue:
        """Scratch that holds what the load reads in that sweep, with a row in each lane."""
        (name, length), lanes = sweep.over.data[-1], min(self.width, 16)
        # Whole blocks are written, so there is room for the last one to overhang.
        room = (length + lanes - 1) // lanes * lanes
        scratch = self._tile_scratch(Array(load.element.dtype, (room,)), vector)
        over = (name, length), *vector.over.data
        copy = TransposeOp.make(
            [load.buffer, scratch], offset=load.offset.data, over=over, lanes=lanes
        )
        Rewriter.insert_op(copy, InsertPoint.before(vector))
        return scratch

    def _tile_scratch(self, row: Array, vector: ForOp) -> SSAValue:
        scratch = ScratchOp.make(results=[Array(row.dtype, (*row.shape, Expr.of(self.width)))])
        assert vector.parent is not None
        vector.parent.insert_op_before(scratch, vector)
        return scratch.buffer
