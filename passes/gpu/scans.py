"""The plan for a scan: a team takes each row, a batch of steps at a time.

A batch is computed into registers, scanned there, and stored, so its loads are in flight together.
At each step the members hold neighbouring vectors, and their accesses coalesce. They still combine
the elements one by one, in order, which memory hides and which gives a single thread's bits.
"""

from __future__ import annotations

import math

from opc.dialects.expr import ZERO, Expr, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.kernel import Axes, ForOp, ParallelOp, ReduceOp, ScanOp, StoreOp
from opc.dialects.reductions import identity
from opc.passes.analysis.loop_costs import LONG_BODY, inside
from opc.passes.base import substitute
from opc.passes.gpu import batches
from opc.passes.gpu.plan import WIDEST, Plan, Variant, arithmetic, lanes_left, power_of_two_above
from opc.passes.gpu.registers import words
from opc.passes.gpu.scratch import fill, load, scratch, store
from opc.runtime.targets import Target

_TEAM = 8
"""So many vectors fill a cache line. Each member does the arithmetic of them all."""

_MOST_LANES, _MOST_STEPS, _MOST_WORDS = 4, 16, 32


def largest_team(stride: int) -> int:
    """For elements that many bytes apart. Further apart, it is the rows that are neighbours."""
    return _TEAM if abs(stride) < _TEAM * WIDEST else 1


def is_scan(nest: ParallelOp) -> bool:
    """Whether all that it does is to store the running values of one loop over numbers."""
    loop = nest.block.last_op
    if not (isinstance(loop, ReduceOp) and loop.is_scan) or loop.accumulators[0].dtype.is_custom:
        return False
    (step,), ops = loop.accumulators, inside(nest)
    effects = [op for op in ops if op.regions or isinstance(op, StoreOp)]
    return effects == [loop, step.next_op] and step.next_op is loop.block.last_op


class ScanPlan(Plan):
    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
    ) -> None:
        super().__init__(nest, target, facts, likely)
        (self.loop,) = self.loops
        (self.axis, self.extent), last = self.loop.over.data[0], self.loop.block.last_op
        assert isinstance(last, StoreOp)
        along, self.longest = self.along(self.axis, inside(self.loop)), self.length(self.extent)
        self.runs = dict.fromkeys(along if last in along else (), self.axis)
        self.vector = min(self.vector_lanes(self.runs, inside(self.loop)), _MOST_LANES)
        self.vector = self.vector if self.vector <= self.longest else 1
        team = largest_team((last.stride(self.axis) or ZERO).evaluate(self.likely))
        self.width = min(team, power_of_two_above(self.longest / self.vector))

    def _steps(self, lanes: int) -> int:
        loads = batches.early_loads(self.loop)
        each = lanes * sum(words(x.result, lanes) for x in loads if self.axis in self.uses[x])
        most = 2 if arithmetic(inside(self.loop)) > LONG_BODY else _MOST_STEPS
        most = min(most, power_of_two_above(_MOST_WORDS // max(each, lanes) + 1) // 2 or 1)
        needed = math.ceil(self.longest / (self.width * lanes))
        return math.ceil(needed / math.ceil(needed / most))

    def build(self, block: int, *, fast: bool) -> Variant:
        nest, copies = self.copy()
        lanes = self.vector if fast else 1
        aligned, steps = self.align(self.runs, lanes, copies), self._steps(lanes)
        loop = copies[self.loop]
        assert isinstance(loop, ReduceOp)
        member, batch, step = map(self.fresh, ("member", f"{self.axis}_batch", f"{self.axis}_step"))
        team = {member: Expr.of(self.width)} if self.width > 1 else {}
        nest.over = Axes((*nest.over.data, *team.items()))
        count = ceil_div(self.extent, steps * self.width * lanes)
        first = (Expr.of(batch) * steps + Expr.of(step)) * self.width + Expr.of(member) * len(team)
        substitute(inside(loop), {self.axis: first * lanes + Expr.of(self.axis)})
        facts = self.facts.inside(team | {batch: count, step: Expr.of(steps)})
        over = (step, Expr.of(steps)), (self.axis, lanes_left(self.extent, first, lanes, facts))

        (accumulate,), (*source, _, storing) = loop.accumulators, loop.block.ops
        kind, dtype = accumulate.kind.data, accumulate.dtype
        values, total = scratch("running", dtype, steps * lanes), scratch("total", dtype, 1)
        place = Expr.of(step) * lanes + Expr.of(self.axis)
        scanned = load(values.buffer, place)
        accumulate.running.replace_all_uses_with(scanned.result)
        computing, writing = (
            ForOp.make(body=body, over=over, lanes=lanes, unroll=steps)
            for body in (
                [*map(loop.block.detach_op, source), store(values.buffer, place, accumulate.value)],
                [scanned, loop.block.detach_op(storing)],
            )
        )
        scan = ScanOp.make(
            [values.buffer, total.buffer], at=loop.location, kind=kind, team=self.width, lanes=lanes
        )
        # Adding -0.0 changes nothing, not even the sign of a zero.
        nothing = -0.0 if kind == "sum" else identity(kind, dtype)
        every = (step, Expr.of(steps * lanes))
        clear = fill(values.buffer, Expr.of(step), nothing)
        nest.block.erase_op(loop)
        nest.block.add_ops([values, total, *fill(total.buffer, ZERO, nothing)])
        nest.block.add_op(ForOp.make(body=clear, over=(every,), unroll=steps * lanes))
        body = computing, scan, writing
        nest.block.add_op(ForOp.make(body=body, over=((batch, count),), unroll=1))
        if steps > 1 and (early := batches.early_loads(computing)):
            batches.load_ahead(computing, early, lanes)
        return Variant(nest, aligned)
