"""Brings the slices of a factor to shared memory, for matrix cores.

Each thread takes patches of the slice through its registers, in two steps, so that other work can
hide the wait between them. A patch is a vector along the axis that is contiguous in memory. Where
shared memory must lie along the other, it is a few such vectors, and is transposed on the way.
Whatever lies past an end is 0. For warp groups, a plain load is copied without the registers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Conditions, Flag
from opc.dialects.base import Op
from opc.dialects.expr import Condition, Expr, at_least
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    PANEL,
    TILE,
    AwaitCopiesOp,
    BarrierOp,
    ForOp,
    IfOp,
    LoadOp,
    StoreOp,
    ViewOp,
)
from opc.passes.analysis.matmul_nests import Factor
from opc.passes.base import simplified_copy
from opc.passes.gpu.fragments import Fragments
from opc.passes.gpu.plan import WIDEST, Plan
from opc.passes.gpu.register_tiles import VariantBuilder
from opc.passes.gpu.scratch import fill, guarded, load, matrix, store, unrolled

_LINES = 4
"""Of a patch that is transposed."""

_NEIGHBOURS = 8
"""Threads whose transposed patches lie side by side in shared memory, and so in different banks."""


@dataclass(frozen=True)
class Span:
    """Part of an axis."""

    axis: str
    start: Expr
    length: int
    end: Expr
    """Of the whole axis."""


@dataclass(frozen=True)
class Ring:
    """Shared memory for the slices of several steps, which take its slots in turn."""

    size: int
    """Of a slot, in elements."""
    slots: int = 1
    lag: int = 1
    """The steps from fetching a slice to multiplying it."""

    def ready(self, builder: VariantBuilder) -> Expr:
        """Where the slices that a step multiplies begin."""
        return builder.facts.mod(builder.step + -self.lag % self.slots, self.slots) * self.size

    def loop(self, stagings: Sequence[Staging], steps: Expr, work: Sequence[Op]) -> Op:
        """Each step fetches slices, does the work on earlier ones, and then stores the new."""
        builder = stagings[0].builder
        step, width = builder.step, builder.plan.width
        at = builder.facts.inside({str(step): steps}).mod(step, self.slots) * self.size
        has_next = (at_least(steps - 1, step),)
        in_groups, fetches, puts = stagings[0].fragments.in_groups, list[Op](), list[Op]()
        for staging in stagings:
            fetches += staging.fetch(at)
            # Unaligned loads take more registers than a warp group's sums leave.
            (fetches if in_groups and not builder.is_aligned else puts).extend(staging.put(at))
        body: list[Op] = [
            IfOp.make(body=fetches, that=has_next),
            IfOp.make(body=work, that=(at_least(step, self.lag),)),
        ]
        if puts:
            body += [BarrierOp.make(width=width)] * (self.slots == self.lag)
            body.append(IfOp.make(body=puts, that=has_next))
        if in_groups:
            body.append(AwaitCopiesOp.make(pending=self.lag - 1))
        body.append(BarrierOp.make(width=width))
        # AMD's compiler would unroll a short loop whole, and keep every fragment in registers.
        return ForOp.make(body=body, over=((str(step), steps + self.lag),), unroll=1)


def slice_size(fragments: Fragments, length: int, depth: int) -> int:
    """The most elements of shared memory that a slice takes."""
    lines = max(length, depth) if fragments.transposes else length
    return length * depth + lines * fragments.gap


def _adjacent_loads(plan: Plan, factor: Factor, axis: str) -> int:
    """Those that step to the next element along the axis, at least at its start, as taps do."""
    offsets = ((op.offset.data, op.element) for op in factor.ops if isinstance(op, LoadOp))
    return sum(
        abs(at.evaluate(plan.likely | {axis: 1}) - at.evaluate(plan.likely)) == element.dtype.size
        for at, element in offsets
    )


class Staging:
    def __init__(
        self,
        builder: VariantBuilder,
        fragments: Fragments,
        factor: Factor,
        spans: tuple[Span, Span],
        shared: tuple[SSAValue, int],
        facts: Facts,
    ) -> None:
        """The spans are the factor's rows or columns, and its terms. Each starts before its end.

        `shared` is the memory for the slice, and where in that it starts.
        """
        self.builder, self.fragments, self.factor, self.spans = builder, fragments, factor, spans
        (self.shared, self.start), plan, depth = shared, builder.plan, spans[1]
        self.across, self.along = sorted(spans, key=lambda x: _adjacent_loads(plan, factor, x.axis))
        self.inner = self.along if fragments.transposes else depth
        self.pitch = self.inner.length + fragments.gap

        threads, elements = plan.width, self.across.length * self.along.length
        self.lines = 1 if self.inner is self.along else _LINES
        each = max(elements // threads // self.lines, 2)
        self.lanes = min(WIDEST // fragments.dtype.size, 1 << each.bit_length() - 1)
        slots, stacks = self.along.length // self.lanes, self.across.length // self.lines
        rounds = math.ceil(slots * stacks / threads)
        self.trips = {str(builder.trip): Expr.of(rounds)}
        self.stack = {str(builder.band): Expr.of(self.lines)}
        self.lane = Expr.of(self.along.axis)
        self.facts = facts.inside(self.trips | self.stack | {self.along.axis: Expr.of(self.lanes)})

        number, facts = builder.trip * threads + builder.thread, self.facts
        near = math.gcd(stacks, _NEIGHBOURS) if self.lines > 1 else 1
        stack = facts.floordiv(number, near * slots) * near + facts.mod(number, near)
        self.corner = (
            stack * self.lines,
            facts.mod(facts.floordiv(number, near), slots) * self.lanes,
        )
        """Of the thread's patch in the slice: across, and along."""
        self.has_patch = at_least(slots * stacks - 1, number)
        self.own = (builder.trip * self.lines + builder.band) * self.lanes + self.lane
        self.count = rounds * self.lines * self.lanes
        self.is_copied = self._can_copy()
        if self.is_copied:
            return
        self.patches = builder.registers("patches", fragments.dtype, self.count)
        self.loaded: dict[LoadOp, SSAValue] = {}
        """The registers that `fetch` fills, unless it leaves nothing to compute."""
        if len(factor.ops) > 1:
            for op in builder.early_loads(factor, {span.axis for span in spans}):
                self.loaded[op] = builder.registers("next", op.element.dtype, self.count)

    def fetch(self, at: Expr) -> list[Op]:
        """Starts the loads, for the slot that begins there."""
        if self.is_copied:
            return [self._copy(at)]
        if len(self.factor.ops) == 1:
            return self._compute()
        values: dict[SSAValue, SSAValue] = {}
        made = self._copies(list(self.loaded), values)
        made += [store(kept, self.own, values[op.result]) for op, kept in self.loaded.items()]
        return [self._over_elements(made)] if made else []

    def put(self, at: Expr) -> list[Op]:
        """Finishes the slice, and stores it."""
        if self.is_copied:
            return []
        band, (across, along) = self.builder.band, self.corner
        lane = Expr.of(self.inner.axis)
        if self.lines == 1:
            lanes = min(self.lanes, self.fragments.gap or self.lanes)
            steps, within = self.lanes // lanes, band * lanes + lane
            own, place = within, self._start_of_line() + within
        else:
            lanes, steps = self.lines, self.lanes
            own, place = lane * self.lanes + band, (along + band) * self.pitch + across + lane
        start = self.builder.trip * self.lines * self.lanes
        kept = load(self.patches, start + own, aligned=self.lines == 1)
        over = (str(band), Expr.of(steps)), (self.inner.axis, Expr.of(lanes))
        body = [kept, self._store(at + place, kept.result)]
        vectors = ForOp.make(body=body, over=over, lanes=lanes, unroll=steps)
        stores = unrolled(self.trips, guarded(self.facts, [self.has_patch], [vectors]))
        return [*(self._compute() if len(self.factor.ops) > 1 else ()), stores]

    def tiles(self, axis: str, at: Expr, first: Expr, length: int, term: Expr) -> ViewOp:
        """That much of the slice along an axis, by one tile of the other, which has the terms."""
        steps = (1, self.pitch) if self.inner.axis == axis else (self.pitch, 1)
        at += self.start + first * steps[0] + term * steps[1]
        return matrix(self.shared, at, (length, TILE), steps)

    def panels(self, axis: str, at: Expr, first: Expr, length: int) -> ViewOp:
        """The same by all of the terms, for a warp group. `first` is a multiple of `PANEL`."""
        (depth,) = (span.length for span in self.spans if span.axis != axis)
        steps, apart = ((1, PANEL), depth) if self.inner.axis == axis else ((PANEL, 1), PANEL)
        return matrix(self.shared, at + self.start + first * apart, (length, depth), steps)

    def _start_of_line(self) -> Expr:
        """Where a patch of one line goes, in the slice."""
        across, along = self.corner
        if not self.fragments.in_groups:
            return across * self.pitch + along
        line = self.facts.floordiv(along, PANEL) * self.across.length + across
        return line * PANEL + self.facts.mod(along, PANEL)

    def _store(self, at: Expr, value: SSAValue) -> StoreOp:
        return store(self.shared, self.start + at, value, swizzled=self.fragments.in_groups)

    def _can_copy(self) -> bool:
        """It takes whole, aligned vectors of an array, each of which is there or else is zeros."""
        first, *others = self.factor.ops
        if not self.fragments.in_groups or others or not isinstance(first, LoadOp) or first.fill:
            return False
        (made,) = self._copies([first], {})
        assert isinstance(made, LoadOp)
        is_vector = bool(made.aligned) and made.is_contiguous(self.along.axis)
        made.erase()
        return is_vector and self._width() == self.lanes

    def _copy(self, at: Expr) -> Op:
        (made,) = self._copies(self.factor.ops, {})
        assert isinstance(made, LoadOp)
        unsure = [test for test in self._exists() if not self.facts.decide(test)]
        if unsure:
            made.mask = Conditions((*(made.mask.data if made.mask else ()), *unsure))
        put = self._store(at + self._start_of_line() + self.lane, made.result)
        put.copies = Flag(True)
        over = ((self.along.axis, Expr.of(self.lanes)),)
        vector = ForOp.make(body=[made, put], over=over, lanes=self.lanes)
        return unrolled(self.trips | self.stack, guarded(self.facts, [self.has_patch], [vector]))

    def _compute(self) -> list[Op]:
        reloads = {op.result: load(kept, self.own) for op, kept in self.loaded.items()}
        values: dict[SSAValue, SSAValue] = {x: op.result for x, op in reloads.items()}
        made = self._copies([op for op in self.factor.ops if op not in self.loaded], values)
        is_whole = self._width() == self.lanes
        kept = store(self.patches, self.own, values[self.factor.value], aligned=is_whole)
        computed = self._over_elements([*reloads.values(), *made, kept])
        if not any(map(self._is_ragged, self.spans)):
            return [computed]
        over = (*self.trips.items(), *self.stack.items(), (self.along.axis, Expr.of(self.lanes)))
        zeros = fill(self.patches, self.own)
        return [ForOp.make(body=zeros, over=over, lanes=self.lanes, unroll=self.count), computed]

    def _is_ragged(self, span: Span) -> bool:
        return self.facts.mod(span.end, span.length) != 0

    def _place(self) -> tuple[Expr, Expr]:
        across, along = self.corner
        return self.across.start + across + self.builder.band, self.along.start + along

    def _copies(self, ops: Sequence[Op], values: dict[SSAValue, SSAValue]) -> list[Operation]:
        line, first = self._place()
        place = {self.across.axis: line, self.along.axis: first + self.lane}
        made: list[Operation] = [simplified_copy(op, values, place, self.facts) for op in ops]
        self.builder.align(dict(zip(made, made, strict=True)), self.along.axis, self.lanes)
        return made

    def _width(self) -> Expr:
        """The lanes of a vector that begins before the end."""
        end = self.along.end
        if self.facts.mod(end, self.lanes) == 0:
            return Expr.of(self.lanes)
        # A length that must be even for the loads to be aligned cuts no vector either.
        if any(end * self.fragments.dtype.size in needs for needs in self.builder.needs):
            return Expr.of(self.lanes)
        return self.facts.minimum(end - self._place()[1], self.lanes)

    def _exists(self) -> list[Condition]:
        """That a vector begins before both ends, unless its width says so."""
        line, first = self._place()
        starts = [(self.across, line), *[(self.along, first)] * self._width().is_constant]
        return [at_least(x.end - 1, at) for x, at in starts if self._is_ragged(x)]

    def _over_elements(self, body: Sequence[Operation]) -> Op:
        exists = [self.has_patch, *self._exists()]
        vector = ForOp.make(body=body, over=((self.along.axis, self._width()),), lanes=self.lanes)
        return unrolled(self.trips | self.stack, guarded(self.facts, exists, [vector]))
