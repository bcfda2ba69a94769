"""`argmax` and `argmin`, and reductions of truth values, which search for one that settles them.

On a CPU, indices are as narrow as the values, so that each fills one register. They count from the
start of a period, at the end of which the best so far moves into a total with a 64-bit index.
"""

from __future__ import annotations

from dataclasses import replace

from opc.compiler.emit.accumulators import Accumulator
from opc.compiler.emit.body import Body
from opc.compiler.emit.vectors import Vector
from opc.dialects.attributes import array_of
from opc.dialects.kernel import SETTLED_BY, AccumulateOp
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import I8, I64


class Ranking(Accumulator):
    """How a search compares candidates, on a CPU and on a GPU."""

    def _beats(self, x: Vector, best: Vector) -> Vector:
        """Strictly, so that the first of equals stays. NaN beats everything but NaN."""
        if self.dtype.kind != "f":
            return x.compared(">" if self.kind == "argmax" else "<", best)
        is_no_better = x.compared("<=" if self.kind == "argmax" else ">=", best)
        return best.compared("==", best).combined("&", f"~{is_no_better}")

    def _comes_first(self, other: Vector, there: Vector, best: Vector, where: Vector) -> Vector:
        """Where another search's result is better, or as good and earlier."""
        better = self._beats(other, best)
        earlier = self.body.arithmetic.mask(there.compared("<", where), better.element, best.lanes)
        return better.combined("|", earlier.combined("&", f"~{self._beats(best, other)}"))

    def _take_if(
        self, mask: Vector, value: Vector, index: Vector, best: Vector, where: Vector
    ) -> None:
        take = self._name("take")
        self.out.line(f"const {mask.type} {take} = {mask.bare()};")
        wide = self.body.arithmetic.mask(replace(mask, text=take), where.element, best.lanes)
        self.out.line(f"{best} = {best.call('select', take, value, best)};")
        self.out.line(f"{where} = {index.call('select', wide, index.bare(), where)};")


class Search(Ranking):
    def __init__(self, body: Body, op: AccumulateOp) -> None:
        super().__init__(body, op)
        dtype = op.index_dtype if self.width > 1 else I64
        self.period = op.period
        self.has_total = dtype is not I64 and not op.is_one_period
        self.places = Vector(self._name("at"), dtype, self.width)
        rows = body.step.lanes
        self.total = Vector(self._name("total"), self.dtype, rows)
        self.where = Vector(self._name("where"), I64, rows)

    def _slot(self, slot: object) -> tuple[Vector, Vector]:
        place = Vector(f"{self.places}[{slot}]", self.places.element, self.width)
        return self._partial(slot), place

    def _declare_state(self) -> None:
        self.out.line(f"{self.places.type} {self.places}[{self.unroll}] = {{{{0}}}};")
        if self.has_total:
            total = self._start().spread(self.total.lanes)
            self.out.line(f"{total.type} {self.total} = {total};")
            self.out.line(f"{self.where.type} {self.where} = {{0}};")

    def add(self, slot: str, has_idle_lanes: bool) -> Vector:
        x, (best, place) = self._operand(has_idle_lanes), self._slot(slot)
        j = self.out.names[self.variable]
        here = place.call("splat", f"{j} & {self.period - 1:#x}" if self.has_total else j)
        here = here.combined("+", here.call("lanes")) if self.lanes > 1 else here
        with self.out.block(""):
            self._take_if(self._beats(x, best), x, here, best, place)
        return best

    def _merge(self, other: Vector, there: Vector) -> None:
        """Into the first slot."""
        theirs = self._declare("other", other), self._declare("there", there)
        self._take_if(self._comes_first(*theirs, *self._slot(0)), *theirs, *self._slot(0))

    def _settle(self) -> tuple[Vector, Vector]:
        """The best of this period, and its index there."""
        for slot in range(1, self.unroll):
            with self.out.block(""):
                self._merge(*self._slot(slot))
        best, place = self._slot(0)
        if self.lanes > 1:
            with self.out.block(self._halving()):
                self._merge(*(self._swapped(x, self._name("d")) for x in (best, place)))
            best, place = (x.pick(0) for x in (best, place))
        return best, place

    def _end_period(self, start: str) -> None:
        best, place = self._settle()
        index = self.body.arithmetic.cast(place, I64).combined("+", f"({start})")
        self._take_if(self._beats(best, self.total), best, index, self.total, self.where)

    def flush(self, done: str) -> None:
        if not self.has_total:
            return
        with self.out.block(f"if (__builtin_expect({done} % {self.period:#x} == 0, 0))"):
            self._end_period(f"{done} - {self.period:#x}")
            for best, place in map(self._slot, range(self.unroll)):
                self.out.line(f"{best} = {self.identity}, {place} = ({place.type}){{0}};")

    def result(self) -> Vector:
        if not self.has_total:
            _, place = self._settle()
            is_kept = self.op.stays_narrow and place.lanes > 1
            return place if is_kept else self.body.arithmetic.cast(place, I64)
        with self.out.block(""):
            self._end_period(f"{self.out.operand(self.extent)} & -{self.period:#x}")
        return self.where


class Settling(Accumulator):
    """Finds the first truth value that settles its reduction. Each slot is a step's mask."""

    def __init__(self, body: Body, op: AccumulateOp) -> None:
        super().__init__(body, op)
        self.found = self._name("found")
        self.is_settled = f"{self.found} >= 0"

    def _start(self) -> Vector:
        """The masks are as wide as the loop's widest type, which is most likely what made them."""
        kinds = (array_of(x).dtype for op in self.loop.block.ops for x in op.results)
        return Vector("0", dtypes.integer(max(k.real.lane_size for k in kinds)), 0, is_mask=True)

    def _declare_state(self) -> None:
        self.out.line(f"i64 {self.found} = -1;")

    def add(self, slot: str, has_idle_lanes: bool) -> Vector:
        hits = self.identity
        mask = self.body.arithmetic.mask(self.body.values[self.op.value], hits.element, self.lanes)
        mask = mask if SETTLED_BY[self.kind] else mask.prefixed("~")
        if has_idle_lanes:
            mask = mask.combined("&", hits.call("lanes").compared("<", hits.call("splat", "count")))
        self.out.line(f"{self._partial(slot)} = {mask.bare()};")
        if has_idle_lanes:
            self._note(self.out.names[self.variable], 1)
        return mask

    def flush(self, done: str) -> None:
        self._note(f"{done} - {self.loop.stride}", self.unroll)

    def _note(self, start: str, slots: int) -> None:
        masks = [self._partial(slot) for slot in range(slots)]
        has_hit = self.identity.call("any", " | ".join(map(str, masks)))
        with self.out.block(f"if ({self.found} < 0 && {has_hit})"):
            if not self.op.is_search:
                self.out.line(f"{self.found} = 0;")
                return
            for slot, mask in reversed(list(enumerate(masks))):
                index = f"{start} + {slot * self.lanes} + {mask.call('first_set', mask)}"
                self.out.line(f"if ({mask.call('any', mask)}) {self.found} = {index};")

    def result(self) -> Vector:
        if self.op.is_search:
            return Vector(f"opc_max({self.found}, 0)", I64, 0).spread(1)
        holds = f"-({self.found} {'>=' if SETTLED_BY[self.kind] else '<'} 0)"
        return Vector(holds, I8, 0, is_mask=True).spread(1)
