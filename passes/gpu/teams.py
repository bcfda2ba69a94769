"""The plan in which a team of threads shares each row.

The sweeps of a row are dealt to the team a vector at a time, and a reduction ends by combining the
members' accumulators. What is done once for the row, every member does, but only the first stores.
A team is part of a warp, a warp or a block, by the row's length.

Where it is the rows that are neighbours in memory, the teams of several rows interleave.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Int, Size
from opc.dialects.base import Op, enclosing
from opc.dialects.expr import ONE, ZERO, Condition, Expr, at_least, ceil_div, equal
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    AccessOp,
    Axes,
    BarrierOp,
    IfOp,
    LoadOp,
    LoopOp,
    ParallelOp,
    ReduceOp,
    StoreOp,
    accesses,
    is_scratch,
)
from opc.passes.analysis.loop_costs import LONG_BODY, inside
from opc.passes.base import substitute
from opc.passes.gpu import batches
from opc.passes.gpu.plan import (
    BLOCK,
    BUSY,
    UNROLL,
    WIDEST,
    Plan,
    Variant,
    arithmetic,
    is_innermost,
    lanes_left,
    power_of_two_above,
)
from opc.passes.gpu.reach import upper_bound
from opc.passes.gpu.registers import Registers
from opc.runtime.targets import Target

_LARGE_TEAM = 512
"""A larger block leaves each thread few registers, and is only for a row that it can then hold."""

_SHORT = 32
"""A loop below this length is not worth dealing, if there is a longer one around it."""

_SHARE = 16
"""The elements of a row for each member. With fewer, the reduction across the team dominates."""

_USUAL_WORDS, _MOST_WORDS = 48, 80
"""Registers for a member's share of all the rows that are kept."""

_LONG_SHARE = 64
"""The registers that a member of a large team fills before the team grows."""


def _axis(loop: LoopOp) -> str:
    return loop.over.data[-1][0]


def _extent(loop: LoopOp) -> Expr:
    return loop.over.data[-1][1]


def _is_light(loop: LoopOp) -> bool:
    """Whether its steps would spend their time waiting for memory."""
    return is_innermost(loop) and arithmetic(inside(loop)) < LONG_BODY


class TeamPlan(Plan):
    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
    ) -> None:
        super().__init__(nest, target, facts, likely)
        self.dealt = list(self._dealt(nest.block))
        innermost = [loop for loop in self.loops if is_innermost(loop) and self._is_free(loop)]
        self.column = self._column(innermost)
        """The parallel axis along which teams interleave, if they do."""
        self.vectorised = [] if self.column else innermost
        self.runs = {a: _axis(s) for s in self.vectorised for a in self.along(_axis(s), inside(s))}
        self.vector = self.vector_lanes(self.runs, (op for s in innermost for op in inside(s)))
        self.contested, self.overwriting = self._contested(), self._overwriting()
        self.registers = Registers(self, [s for s in self.dealt if s in innermost], self.contested)

        self.rows = math.prod(map(self.length, self.extents.values()))
        self.longest = max((self.length(_extent(loop)) for loop in self.dealt), default=0)
        self.pays, self.spacing = bool(self.dealt), 1
        if self.column:
            # A thread for each column coalesces as well, if there are enough columns.
            self.pays = self.longest >= 2 * _SHORT and self.rows < 4 * BUSY
            self.spacing = min(power_of_two_above(self.length(self.extents[self.column])), 32)
        self.is_unbounded = self._needs_no_meeting()
        """Whether the team is as large as the row is long. Its members then never meet."""
        self.width = 1 if self.is_unbounded else self._team() * self.spacing

    # Choosing

    def _is_free(self, loop: LoopOp) -> bool:
        in_order = isinstance(loop, ReduceOp) and loop.is_ordered
        return not in_order and self.is_free(_axis(loop), inside(loop))

    def _dealt(self, block: Block) -> Iterator[LoopOp]:
        """On each path through the loops, the one that the team shares, if there is one."""
        for op in (op for op in block.ops if op.regions):
            if isinstance(op, LoopOp) and self._is_free(op):
                inner = [self.length(_extent(x)) for x in inside(op) if isinstance(x, LoopOp)]
                if not inner or max(inner) < _SHORT <= self.length(_extent(op)):
                    yield op
                    continue
            yield from self._dealt(op.regions[0].block)

    def _column(self, sweeps: list[LoopOp]) -> str:
        in_sweeps = [op for loop in self.loops if is_innermost(loop) for op in inside(loop)]
        free = (axis for axis in self.extents if self.is_free(axis, self.ops))
        best = max(free, key=lambda axis: self.traffic(axis, in_sweeps), default="")
        along = sum(self.traffic(_axis(loop), inside(loop)) for loop in sweeps)
        return best if best and self.traffic(best, in_sweeps) > along else ""

    def _contested(self) -> set[SSAValue]:
        """The buffers in which one member may read what another stored."""
        owners: dict[SSAValue, set[object]] = defaultdict(set)
        for access in accesses(self.nest):
            loop = next((loop for loop in self.dealt if loop.is_ancestor(access)), None)
            owners[access.buffer].add((access.offset, loop and (loop.over, is_innermost(loop))))
        loaded, stored = (
            {op.buffer for op in self.ops if isinstance(op, kind)} for kind in (LoadOp, StoreOp)
        )
        return {buffer for buffer in loaded & stored if len(owners[buffer]) > 1}

    def _overwriting(self) -> list[StoreOp]:
        """The first member's stores over what all of them load, which must wait for the others."""
        loaded = {op.buffer for op in self.ops if isinstance(op, LoadOp)}
        shared = {op for loop in self.dealt for op in enclosing(loop)}
        stores = (op for op in self.ops if isinstance(op, StoreOp) and op.parent_op() in shared)
        return [op for op in stores if op.buffer in loaded and not is_scratch(op.buffer)]

    def _needs_no_meeting(self) -> bool:
        extents = set(map(_extent, self.dealt))
        return (
            len(extents) == 1
            and not self.overwriting
            and not (self.column or self.contested or extents.pop().names & self.variables)
            and not any(isinstance(loop, ReduceOp) for loop in self.loops)
            and all(map(is_innermost, self.dealt))
        )

    def _share(self) -> int:
        words = self.registers.words(self.vector)
        return max(min(_SHARE, power_of_two_above(_USUAL_WORDS / words) // 2), 4)

    def _team(self) -> int:
        if self.column:
            return min(power_of_two_above(self.longest / (2 * UNROLL)), BLOCK // self.spacing)
        vectors = power_of_two_above(self.longest / self.vector)
        if not any(map(is_innermost, self.dealt)):
            team, vectors = 1, power_of_two_above(self.longest)
        elif any(upper_bound(_extent(loop)) is None for loop in self.dealt):
            return min(vectors, BLOCK)  # The next row may be much longer.
        else:
            # Eight vectors side by side fill a cache line.
            team = max(power_of_two_above(self.longest / self._share()), 8)
        team = max(team, power_of_two_above(BUSY / self.rows))
        if self.registers.saves_reads:
            words = self.longest * self.registers.peak_words / (largest := 2 * _LARGE_TEAM)
            if _LONG_SHARE / 2 < words <= self.registers.spare_words(largest):
                return largest
        return 1 if self.longest <= 4 else min(team, vectors, _LARGE_TEAM)

    # Building

    def build(self, block: int, *, fast: bool) -> Variant:
        variant = self._build(block, self.vector if fast else 1, may_test=fast)
        if variant.that and variant.aligned is not None:
            if (unaligned := self._build(block, 1, may_test=True)).that:
                return replace(variant, otherwise=unaligned)
        return variant

    def _build(self, block: int, lanes: int, *, may_test: bool) -> Variant:
        nest, copies = self.copy()
        aligned = self.align(self.runs, lanes, copies)
        width = block if self.width > self.target.warp else self.width
        team = Expr.of(width // self.spacing)
        if self.is_unbounded:
            team = self.facts.maximum(ceil_div(_extent(self.dealt[0]), lanes), 1)
        axes, member = dict(self.extents), ZERO
        if team != 1:
            member = Expr.of(self.fresh("member"))
            axes[str(member)] = team
        exists = self._interleave(nest, axes)
        nest.over = Axes(tuple(axes.items()))

        dealt = [copies[loop] for loop in self.dealt]
        steps, that = self._steps(block, team, lanes, may_test=may_test)
        sweeps = {copies[loop]: loop for loop in dict.fromkeys((*self.dealt, *self.vectorised))}
        added: dict[Operation, LoopOp] = {}
        if steps:
            added = self.registers.keep(nest, copies, {s: steps[s] * lanes for s in steps})
            sweeps |= added
            dealt += added
        for store in self.overwriting if team != 1 else ():
            Rewriter.insert_op(BarrierOp.make(width=width), InsertPoint.before(copies[store]))
        self._guard_stores(nest, dealt, exists, [equal(member, 0)] * (team != 1))
        if self.contested and team != 1:
            self._add_barriers(nest.block, dealt, width)
        for loop, model in sweeps.items():
            assert isinstance(loop, LoopOp)
            own_lanes = lanes if model in self.vectorised else 1
            if _extent(loop) * (WIDEST // own_lanes) in (aligned or ()):  # It is whole vectors.
                loop.over = Axes(((_axis(loop), _extent(loop) // own_lanes * own_lanes),))
            among = (member, team) if loop in dealt else (ZERO, ONE)
            early = batches.early_loads(loop) if _is_light(loop) and loop not in added else []
            self._deal(loop, *among, own_lanes, steps.get(model), early)
        return Variant(nest, aligned, that)

    def _interleave(self, nest: ParallelOp, axes: dict[str, Expr]) -> list[Condition]:
        """Splits the column axis around the team's. Gives the test for a column that exists."""
        if not self.column:
            return []
        extent, tile = axes.pop(self.column), self.fresh(f"{self.column}_tile")
        team = {name: axes.pop(name) for name in list(axes) if name not in self.extents}
        axes |= {tile: ceil_div(extent, self.spacing), **team, self.column: Expr.of(self.spacing)}
        column = Expr.of(tile) * self.spacing + Expr.of(self.column)
        facts, exists = self.outside.inside(axes), at_least(extent - 1, column)
        # Threads past the end must still reach the barriers, so they repeat the last column.
        substitute(inside(nest), {self.column: facts.minimum(column, extent - 1)})
        return [] if facts.decide(exists) else [exists]

    def _steps(
        self, block: int, team: Expr, lanes: int, *, may_test: bool
    ) -> tuple[dict[LoopOp, int], tuple[Condition, ...]]:
        """How many steps each sweep takes if the rows are in registers, and when they fit."""
        if self.is_unbounded:
            return dict.fromkeys(self.dealt, 1), ()
        steps, that, stride = {}, [], team.offset * lanes
        for loop in self.registers.sweeps:
            if (most := upper_bound(extent := _extent(loop))) is None:
                if not may_test or extent.names & self.variables:
                    return {}, ()
                most = max(self._share() * team.offset, stride)
                that.append(at_least(most, extent))
            steps[loop] = max(math.ceil(most / stride), 1)
        share = max(steps.values(), default=0) * lanes
        fits = share <= 2 * _SHARE and share * self.registers.words(lanes) <= _MOST_WORDS
        fits &= block <= _LARGE_TEAM
        # A row that fills a large team would be read again from memory, and not from a cache.
        if team.offset >= _LARGE_TEAM:
            spare = self.registers.spare_words(block)
            spare = spare if self.registers.saves_reads else min(spare, _LONG_SHARE)
            fits |= share * self.registers.peak_words <= spare
        return (steps, tuple(dict.fromkeys(that))) if fits else ({}, ())

    def _deal(
        self,
        loop: LoopOp,
        member: Expr,
        team: Expr,
        lanes: int,
        steps: int | None,
        early: list[LoadOp],
    ) -> None:
        """Makes a sweep one member's share of it. With `steps` it is unrolled whole.

        The `early` loads are issued for a batch of steps at a time.
        """
        axis, extent = loop.over.data[-1]
        step, batch = self.fresh(f"{axis}_step"), self.fresh(f"{axis}_batch")
        count = Expr.of(steps) if steps else ceil_div(extent, team.offset * lanes)
        outer, taken = ({}, ZERO) if steps == 1 else ({step: count}, Expr.of(step))
        unroll = steps or (UNROLL if _is_light(loop) else None)
        together = batches.batch_steps(early, lanes) if early and count != 1 else 1
        if count.is_constant and count.offset <= together:
            together = unroll = count.offset
        elif together > 1:
            outer, unroll = {batch: ceil_div(count, together), step: Expr.of(together)}, together
            taken += Expr.of(batch) * together

        first = taken * team + member
        index = first * lanes + Expr.of(axis)
        for op in inside(loop):
            is_kept = isinstance(op, AccessOp) and is_scratch(op.buffer)
            substitute([op], {axis: taken * lanes + Expr.of(axis) if is_kept else index})
        facts = self.facts.inside(dict.fromkeys(member.names, team) | outer)
        repeats = outer.pop(batch, None)
        loop.over = Axes((*outer.items(), (axis, lanes_left(extent, first, lanes, facts))))
        loop.properties["lanes"] = Int(lanes)
        if outer and unroll:
            loop.properties["unroll"] = Int(unroll)
        if isinstance(loop, ReduceOp):
            loop.index = Size(index) if loop.accumulators[0].is_search else None

        ahead = batches.load_ahead(loop, early, lanes) if together > 1 else []
        if repeats is not None:
            loop = batches.repeat(ahead, loop, batch, repeats)
            loop.properties["unroll"] = Int(repeats.offset if steps else 1)
        if isinstance(loop, ReduceOp):
            loop.team = Int(team.offset) if team != 1 else None
            loop.spacing = Int(self.spacing) if loop.team and self.spacing > 1 else None

    def _guard_stores(
        self,
        nest: ParallelOp,
        dealt: list[Operation],
        exists: list[Condition],
        is_first: list[Condition],
    ) -> None:
        for store in [op for op in nest.walk() if isinstance(op, StoreOp)]:
            is_dealt = any(loop.is_ancestor(store) for loop in dealt)
            conditions = exists if is_dealt else exists + is_first
            if conditions and not is_scratch(store.buffer):
                guard = IfOp.make(body=(), that=tuple(conditions))
                Rewriter.insert_op(guard, InsertPoint.before(store))
                assert store.parent is not None
                guard.block.add_op(store.parent.detach_op(store))

    def _add_barriers(self, block: Block, dealt: list[Operation], width: int) -> None:
        for op in [op for op in block.ops if op.regions]:
            assert isinstance(op, Op)
            if not any(loop is not op and op.is_ancestor(loop) for loop in dealt):
                if any(access.buffer in self.contested for access in accesses(op)):
                    block.insert_op_after(BarrierOp.make(width=width), op)
            else:
                self._add_barriers(op.block, dealt, width)
