"""Brings a slice of a factor to shared memory, for `kernel.warp_matmul`.

Each thread takes patches of the slice through its registers, in two steps, so that other work can
hide the wait between them. A patch is a vector along the axis that is contiguous in memory. Where
shared memory must lie along the other, it is a few such vectors, and is transposed on the way.
Whatever lies past an end is 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from opc.dialects.base import Op
from opc.dialects.expr import Expr, at_least
from opc.dialects.facts import Facts
from opc.dialects.kernel import TILE, ForOp, LoadOp, ViewOp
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
        self.patches = builder.registers("patches", fragments.dtype, self.count)
        self.loaded: dict[LoadOp, SSAValue] = {}
        """The registers that `fetch` fills, unless it leaves nothing to compute."""
        if len(factor.ops) > 1:
            for op in builder.early_loads(factor, {span.axis for span in spans}):
                self.loaded[op] = builder.registers("next", op.element.dtype, self.count)

    def fetch(self) -> list[Op]:
        """Starts the loads."""
        if len(self.factor.ops) == 1:
            return self._compute()
        values: dict[SSAValue, SSAValue] = {}
        made = self._copies(list(self.loaded), values)
        made += [store(kept, self.own, values[op.result]) for op, kept in self.loaded.items()]
        return [self._over_elements(made)] if made else []

    def put(self, at: Expr) -> list[Op]:
        """Finishes the slice, and stores it."""
        band, (across, along) = self.builder.band, self.corner
        lane = Expr.of(self.inner.axis)
        if self.lines == 1:
            lanes = min(self.lanes, self.fragments.gap)
            steps, within = self.lanes // lanes, band * lanes + lane
            own, place = within, across * self.pitch + along + within
        else:
            lanes, steps = self.lines, self.lanes
            own, place = lane * self.lanes + band, (along + band) * self.pitch + across + lane
        start = self.builder.trip * self.lines * self.lanes
        kept = load(self.patches, start + own, aligned=self.lines == 1)
        over = (str(band), Expr.of(steps)), (self.inner.axis, Expr.of(lanes))
        body = [kept, store(self.shared, at + self.start + place, kept.result)]
        vectors = ForOp.make(body=body, over=over, lanes=lanes, unroll=steps)
        stores = unrolled(self.trips, guarded(self.facts, [self.has_patch], [vectors]))
        return [*(self._compute() if len(self.factor.ops) > 1 else ()), stores]

    def tiles(self, axis: str, at: Expr, first: Expr, length: int, term: Expr) -> ViewOp:
        """That much of the slice along an axis, by one tile of the other, which has the terms."""
        steps = (1, self.pitch) if self.inner.axis == axis else (self.pitch, 1)
        at += self.start + first * steps[0] + term * steps[1]
        return matrix(self.shared, at, (length, TILE), steps)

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

    def _over_elements(self, body: Sequence[Operation]) -> Op:
        (line, first), width = self._place(), self._width()
        starts = [(self.across, line), *[(self.along, first)] * width.is_constant]
        exists = [
            self.has_patch,
            *(at_least(x.end - 1, at) for x, at in starts if self._is_ragged(x)),
        ]
        vector = ForOp.make(body=body, over=((self.along.axis, width),), lanes=self.lanes)
        return unrolled(self.trips | self.stack, guarded(self.facts, exists, [vector]))
