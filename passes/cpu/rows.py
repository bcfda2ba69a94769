"""The schedule of a nest that sweeps along each of its rows.

Either each innermost sweep is vectorised, and the work for a row is scalar; or a vector holds
several rows, and the sweeps step through them together. The second suits rows that are short, or
that run across memory. The cost model picks.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import accumulate, chain

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Array, Flag, Int, Size, array_of
from opc.dialects.base import ArrayOp, Op
from opc.dialects.expr import Condition, Expr, product
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    AccessOp,
    AccumulateOp,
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
    is_scratch,
)
from opc.dialects.signature import fresh_name
from opc.passes.analysis.loop_costs import (
    AHEAD,
    COMPUTE_BOUND,
    LONG_BODY,
    LOOP_OVERHEAD,
    NestAnalysis,
    inside,
)
from opc.passes.cpu.short_rows import ShortRows, short_rows
from opc.runtime.targets import Target

_ACROSS_LANES = 12
"""The cost of reducing a vector to one value. It is mostly waiting, which the next row can fill."""

_LIGHT = 20
"""Below this cost, an accumulator waits for its own last step, unless several run side by side."""

_SIDE_BY_SIDE = 4


def _accumulators(loop: LoopOp) -> list[AccumulateOp]:
    return loop.accumulators if isinstance(loop, ReduceOp) else []


def _chains(loop: LoopOp) -> list[list[Operation]]:
    """Its body, cut into the work for each accumulator. What that keeps in scratch follows it."""
    chains: list[list[Operation]] = [[]]
    remaining, is_complete = len(_accumulators(loop)), False
    for op in loop.block.ops:
        if is_complete and remaining and not isinstance(op, StoreOp):
            chains.append([])
            is_complete = False
        chains[-1].append(op)
        if isinstance(op, AccumulateOp):
            remaining, is_complete = remaining - 1, True
    return chains


def _spread(
    op: AccessOp, stride: Expr, sweeps: dict[LoopOp, float]
) -> Iterator[tuple[LoopOp, Expr]]:
    """Main memory must never rest, so each sweep fetches a share of the next row, by its cost."""
    name, extent = next(iter(sweeps)).over.data[-1]
    start, step, done = op.offset.data.substitute({name: 0}) + stride, op.stride(name), 0
    assert step is not None
    for sweep, cost in zip(sweeps, accumulate(sweeps.values()), strict=True):
        quarters = round(4 * cost / sum(sweeps.values())) - done
        if quarters:
            yield sweep, start + step * (extent * done + Expr.of(name) * quarters) // 4
        done += quarters


class RowPlan(NestAnalysis):
    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
    ) -> None:
        super().__init__(nest, target, facts, likely)
        self.vectorised = {loop: n for loop in self.loops if (n := self._sweep_lanes(loop)) > 1}
        self.across = ""
        """The parallel axis that is vectorised, if the sweeps are not."""
        self.width = 1
        """The rows in a vector, if `across` is set."""
        self.transposed: set[AccessOp] = set()
        self.cold: list[tuple[LoopOp, AccessOp]] = []
        self.row_cost = self._cost(nest.block.ops)
        for axis in (axis for axis in self.extents if self._can_go_across(axis)):
            before = self.across, self.width, self.vectorised, self.transposed
            self.across, self.width, self.vectorised = axis, self._rows_in_a_vector(axis), {}
            transposable = list(self._transposable(axis))
            self.transposed = {op for rows in transposable for op in rows.accesses}
            copies = sum(rows.cost(self.width) for rows in transposable)
            cost = (self._cost(nest.block.ops) + copies) / self._active()
            if cost < self.row_cost:
                self.row_cost = cost
            else:
                self.across, self.width, self.vectorised, self.transposed = before

    # Choosing

    def _active(self) -> int:
        return min(self.width, self.length(self.extents[self.across])) if self.across else 1

    def _sweep_lanes(self, loop: LoopOp) -> int:
        body, (axis, extent) = inside(loop), loop.over.data[-1]
        in_order = isinstance(loop, ReduceOp) and loop.is_ordered
        if in_order or any(isinstance(op, LoopOp) for op in body) or not self.is_free(axis, body):
            return 1
        indices = [op.index_dtype for op in _accumulators(loop) if op.is_search]
        return self.lanes(body, *indices) if self.length(extent) > 1 else 1

    def _rows_in_a_vector(self, axis: str) -> int:
        """Arithmetic that is the same for all rows, such as on a size, takes one lane.

        A reduction has a lane for each row even then, and so has whatever is computed from one.
        """
        reduced: set[object] = set()
        for op in self.ops:
            if isinstance(op, ReduceOp | AccumulateOp) or reduced & {x.owner for x in op.operands}:
                reduced.add(op)
        return self.lanes(
            op
            for op in self.ops
            if axis in self.uses[op] or op in reduced or not isinstance(op, ArrayOp)
        )

    def _can_go_across(self, axis: str) -> bool:
        scratch = sum(
            array_of(op.buffer).bytes.offset for op in self.ops if isinstance(op, ScratchOp)
        )
        fits = scratch * self._rows_in_a_vector(axis) <= self.target.l1_bytes
        return fits and self.is_free(axis, self.ops) and not self.is_batch(axis)

    def _transposable(self, axis: str) -> Iterator[ShortRows]:
        """The short rows that `transpose_rows.py` will be able to fit in L1."""
        budget = self.target.l1_bytes
        for rows in short_rows(self.nest, axis, {}):
            if (budget := budget - rows.length * rows.size * self.width) >= 0:
                yield rows

    def _step_cost(self, loop: LoopOp) -> float:
        return sum(self._chain_cost(loop, ops) for ops in _chains(loop))

    def _chain_cost(self, loop: LoopOp, ops: Iterable[Operation]) -> float:
        name, extent = loop.over.data[-1]
        if loop not in self.vectorised:
            return 1 + self._cost(ops)
        active = min(self.vectorised[loop], self.length(extent))
        every = (inner for op in ops for inner in op.walk() if isinstance(inner, Op))
        return 1 + sum(self.cost(op, name, active) for op in every)

    def _cost(self, ops: Iterable[Operation]) -> float:
        total = 0.0
        for op in ops:
            assert isinstance(op, Op)
            if isinstance(op, LoopOp):
                steps = math.ceil(self.length(op.over.data[-1][1]) / self.vectorised.get(op, 1))
                is_across = isinstance(op, ReduceOp) and op in self.vectorised
                ends = (LOOP_OVERHEAD + _ACROSS_LANES * is_across) * max(len(op.results), 1)
                total += steps * self._step_cost(op) + ends
            elif isinstance(op, IfOp):
                total += self._cost(op.block.ops)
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
                place = op.buffer, op.offset.data - op.part * op.element.dtype.size
                used = op.offset.data.names & self.variables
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

    def _prefetches(
        self, streamed: Container[Operation], is_large: bool
    ) -> Iterator[tuple[LoopOp, PrefetchOp]]:
        """Memory is idle while a row is swept again, so those sweeps fetch what comes next."""
        traffic = Counter(loop for loop, _ in self.cold)
        for loop, op in self.cold:
            rows = loop.parent_op()
            sweeps = {
                other: self._step_cost(other)
                for other in self.vectorised
                if (other.parent, other.over) == (loop.parent, loop.over)
            }
            if op in streamed or len(sweeps) < 2 or not isinstance(rows, LoopOp):
                continue
            if not rows.extents or (stride := self.stride(op, rows.over.data[-1][0])) is None:
                continue
            if is_large:
                places = list(_spread(op, stride, sweeps))
            else:
                traffic[loop] -= 1
                others = (other for other in sweeps if other is not loop)
                idlest = min(others, key=lambda other: (traffic[other] + 1) / sweeps[other])
                traffic[idlest] += 1
                comes_later = self.loops.index(loop) > self.loops.index(idlest)
                places = [(idlest, op.offset.data + (0 if comes_later else stride))]
            for sweep, offset in places:
                yield sweep, PrefetchOp.make([op.buffer], offset=offset)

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

    def build(self, is_large: bool, conditions: list[Condition]) -> list[Operation]:
        nest = self.nest.clone()
        copies = dict(zip(self.nest.walk(), nest.walk(), strict=True))
        streamed = dict(self._streamed()) if is_large else {}
        for store in chain(*streamed.values()):
            copies[store].properties["stream"] = Flag(True)
        ends: dict[LoopOp, Operation] = {}
        for loop, prefetch in self._prefetches(set(chain(*streamed.values())), is_large):
            ends.setdefault(loop, copies[_chains(loop)[0][-1]])
            Rewriter.insert_op(prefetch, InsertPoint.after(ends[loop]))
            ends[loop] = prefetch
        for loop in self.loops:
            properties, lanes = copies[loop].properties, self.vectorised.get(loop, 1)
            if lanes > 1:
                properties["lanes"] = Int(lanes)
            if isinstance(loop, ReduceOp):
                if (unroll := self._unroll(loop, lanes)) > 1:
                    properties["unroll"] = Int(unroll)
            elif lanes > 1 and self._step_cost(loop) > LONG_BODY:
                properties["predicated"] = Flag(True)
            elif (steps := self._few_steps(loop)) and self._step_cost(loop) < _LIGHT:
                properties["unroll"] = Int(steps)
        if self.across:
            self._put_rows_in_lanes(nest)
        conditions = [*self.nonempty(), *conditions]
        return [IfOp.make(body=[nest], that=tuple(conditions)) if conditions else nest]

    def _unroll(self, loop: ReduceOp, lanes: int) -> int:
        if loop.is_ordered or any(self._chain_cost(loop, ops) >= _LIGHT for ops in _chains(loop)):
            return 1
        if any(op.is_search for op in loop.accumulators):
            lanes *= 8  # Its slots are costly to merge.
        elif steps := self._few_steps(loop):
            return steps
        is_long = self.length(loop.over.data[-1][1]) >= _SIDE_BY_SIDE * lanes
        # Each step over complex numbers loads two vectors already.
        has_pairs = any(isinstance(op, LoadOp) and op.is_of_complex for op in loop.block.ops)
        return _SIDE_BY_SIDE // (1 + has_pairs) if is_long else 1

    def _few_steps(self, loop: LoopOp) -> int:
        """How many, if it is worth writing each out, so that the rows stay in registers."""
        extent = loop.over.data[-1][1]
        return extent.offset if self.across and extent in range(2, _SIDE_BY_SIDE + 1) else 0

    def _put_rows_in_lanes(self, nest: ParallelOp) -> None:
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
        for op in inside(vector):
            if isinstance(op, ScratchOp):
                wider = self._tile_scratch(array_of(op.buffer), vector)
                op.buffer.replace_all_uses_with(wider)
                op.parent.erase_op(op)  # type: ignore[union-attr]

    def _tile_scratch(self, row: Array, vector: ForOp) -> SSAValue:
        scratch = ScratchOp.make(results=[Array(row.dtype, (*row.shape, Expr.of(self.width)))])
        assert vector.parent is not None
        vector.parent.insert_op_before(scratch, vector)
        return scratch.buffer
