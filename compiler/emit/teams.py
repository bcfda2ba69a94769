"""A GPU's scans, and its reductions over a thread's steps, its lanes, its warp and its block."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from opc.compiler.emit.accumulators import combine
from opc.compiler.emit.body import Body
from opc.compiler.emit.searches import Ranking
from opc.compiler.emit.vectors import Vector, carrier, number
from opc.compiler.emit.writer import Writer
from opc.dialects.attributes import array_of
from opc.dialects.base import enclosing
from opc.dialects.expr import Expr
from opc.dialects.kernel import AccumulateOp, LaunchOp, MatrixCoreOp, ParallelOp, ReduceOp, ScanOp
from opc.runtime.targets import Feature
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, F32, I8, I64, DType


def declare_exchanges(out: Writer, launch: LaunchOp, warp: int) -> list[str]:
    """The shared memory through which a kernel's warps pass their partial results. Gives the names.

    Reductions take its two halves in turn, so each needs one barrier: the next one's shows that all
    have read a half before it is written again. A record may be too large to have two.
    """
    slots: dict[tuple[int, DType], int] = {}
    for loop in (op for op in launch.walk() if isinstance(op, ReduceOp) and op.width > warp):
        for place in enumerate(_passed(*loop.accumulators)):
            slots[place] = max(slots.get(place, 0), _slots(loop, warp))
    for (k, element), count in slots.items():
        name = out.names.define(("exchange", k, element), "indices" if k else "partials")
        out.line(f"__shared__ {element.name} {name}{'[2]' * (not element.is_custom)}[{count}];")
    if has_halves := not all(element.is_custom for _, element in slots):
        out.line("u32 phase = 0;")
    return [out.names["exchange", *place] for place in slots] + ["phase"] * has_halves


def _has_keys(op: AccumulateOp) -> bool:
    """As integers, floats compare in one instruction, and all threads agree on a zero's sign."""
    return op.kind.data in ("max", "min") and op.dtype.kind == "f"


def _passed(op: AccumulateOp) -> list[DType]:
    """The types of what a team's threads give each other."""
    if _has_keys(op):
        return [dtypes.integer(op.dtype.size)]
    return [I8 if op.dtype is BOOL else carrier(op.dtype), *[I64] * op.is_search]


def _spacing(loop: ReduceOp) -> int:
    return loop.spacing.data if loop.spacing else 1


def _slots(loop: ReduceOp, warp: int) -> int:
    return loop.width // warp * _spacing(loop)


def _together(loop: ReduceOp, warp: int) -> int:
    """How many of a warp's threads are sure to reach it together. Beside a warp's matmul, all are.

    With fewer than all, NVIDIA's code must compare the threads' masks before it shuffles.
    """
    nests = (op for op in enclosing(loop) if isinstance(op, ParallelOp))
    is_whole = any(isinstance(op, MatrixCoreOp) for nest in nests for op in nest.walk())
    return warp if is_whole else min(loop.width, warp)


def scan(body: Body, op: ScanOp) -> None:
    """Each member combines all the values of a step, and keeps the total from before its own."""
    out, array, team, lanes = body.out, array_of(op.values), op.team.data, op.lanes.data
    kind, count = op.kind.data, array.size.offset
    step, turn, lane, name = (out.names.define((op, x), x) for x in ("k", "turn", "lane", "before"))
    texts = f"{out.names[op.total]}[0]", f"{out.names[op.values]}[{step} + {lane}]", name
    total, value, before = (Vector(text, array.dtype, 1) for text in texts)

    def loop(variable: str, end: int, by: int = 1) -> AbstractContextManager[None]:
        out.line(f"OPC_UNROLL({end // by})")
        return out.block(f"for (int {variable} = 0; {variable} < {end}; {variable} += {by})")

    with loop(step, count, lanes):
        if team > 1:
            out.line(f"{before.type} {before} = {total};")
            with loop(turn, team):
                out.line(f"if (OPC_THREAD % {team} == (u32){turn}) {before} = {total};")
                with loop(lane, lanes):
                    theirs = value.call("from_member", value, turn, team)
                    out.line(f"{total} = {combine(kind, total, theirs).bare()};")
        running = before if team > 1 else total
        with loop(lane, lanes):
            out.line(f"{value} = {running} = {combine(kind, running, value).bare()};")


class TeamAccumulator(Ranking):
    def __init__(self, body: Body, op: AccumulateOp) -> None:
        super().__init__(body, op)
        # The loop counts whole steps, and unrolling it adds no partial results.
        self.unroll, self.period = 1, op.flush.data if op.flush else 0
        self.spacing, self.together = _spacing(self.loop), _together(self.loop, body.target.warp)

    def _partial(self, slot: object) -> Vector:
        return self._vector(self.partials)

    def _combined(self, a: Vector, b: Vector) -> Vector:
        """Where keys will settle the sign of a zero and the bits of a NaN, an instruction may."""
        is_plain = a.element is F32 and _has_keys(self.op) and not self.op.is_scan
        if is_plain and self.loop.team and self.body.target.has(Feature.MMA_SYNC):
            return a.call(f"hardware_{self.kind}", a, b)
        return super()._combined(a, b)

    def _where(self) -> Vector:
        return Vector(self._name("where"), I64, self.width)

    def declare(self) -> None:
        self.out.line(f"{self.identity.type} {self.partials} = {self.identity.bare()};")
        self._declare_state()
        if self.op.is_search:
            self.out.line(
                f"{self._where().type} {self._where()} = {self._where().splat(0).bare()};"
            )

    def _operand(self, has_idle_lanes: bool) -> Vector:
        if not has_idle_lanes or self.dtype.is_custom:
            return super()._operand(has_idle_lanes)
        x = super()._operand(has_idle_lanes=False)
        return x.call("fill_rest", x, "count", self._start())

    def add(self, slot: str, has_idle_lanes: bool) -> Vector:
        if not self.op.is_search:
            return super().add(slot, has_idle_lanes)
        x, best, where = self._operand(has_idle_lanes), self._partial(slot), self._where()
        index = self.loop.index.data if self.loop.index else Expr.of(self.variable)
        here = where.splat(self.out.expr(index))
        here = here.combined("+", here.call("lanes")) if self.lanes > 1 else here
        self._take_if(self._beats(x, best), x, here, best, where)
        return best

    def result(self) -> Vector:
        state = [self._total(), *([self._where()] if self.op.is_search else [])]
        if self.lanes > 1:
            state = self._across_own_lanes(state)
        if not self.loop.team:
            return state[-1]
        if not _has_keys(self.op):
            state = [self.variable_for("reduced", x) for x in state]
            self._across_team(state)
            return state[-1]
        (x,), (integer,) = state, _passed(self.op)
        nan = number(integer.limits[self.kind == "max"], integer)
        key = self.variable_for("key", x.call("to_key", x, nan, to=integer))
        self._across_team([key])
        return x.call("from_key", key)

    def variable_for(self, noun: str, x: Vector) -> Vector:
        return x if x.text.isidentifier() else self._declare(noun, x, is_const=False)

    def _across_own_lanes(self, state: Sequence[Vector]) -> list[Vector]:
        vectors = [self.variable_for("lanes", x) for x in state]
        scalars = [self.variable_for("reduced", x.pick(0)) for x in vectors]
        self.out.line(f"OPC_UNROLL({self.lanes})")
        with self.out.block(f"for (int lane = 1; lane < {self.lanes}; lane++)"):
            self._merge(scalars, [x.pick("lane") for x in vectors])
        return scalars

    def _merge(self, state: Sequence[Vector], others: Sequence[Vector]) -> None:
        if self.op.is_search:
            theirs = [self._declare("other", x) for x in others]
            self._take_if(self._comes_first(*theirs, *state), *theirs, *state)
        else:
            self.out.line(f"{state[0]} = {self._combined(state[0], others[0]).bare()};")

    def _across_team(self, state: Sequence[Vector]) -> None:
        warp, width = self.body.target.warp, self.loop.width
        self._within_warp(state, min(width, warp))
        if width > warp:
            span = min(_slots(self.loop, warp), warp)
            self._across_warps(state, span)
            self._within_warp(state, span)

    def _within_warp(self, state: Sequence[Vector], span: int) -> None:
        """Reduces within each group of `span` threads."""
        if self.spacing >= span:
            return
        # A wavefront of 64 has its own way across rows, which leaves junk in most lanes.
        is_wave = span == 64 and self.spacing == 1 and not self.dtype.is_custom
        helper, *rest = ("wave_step",) if is_wave else ("shuffle_xor", self.together)
        self.out.line(f"OPC_UNROLL({(span // self.spacing).bit_length() - 1})")
        with self.out.block(f"for (int apart = {self.spacing}; apart < {span}; apart *= 2)"):
            self._merge(state, [x.call(str(helper), x, "apart", *rest) for x in state])
        if is_wave:
            self.out.lines(f"{x} = {x.call('last_lane', x)};" for x in state)

    def _across_warps(self, state: Sequence[Vector], span: int) -> None:
        """Leaves all of the warps' results spread over each group of `span` threads."""
        out, warp, spacing = self.out, self.body.target.warp, self.spacing
        slots, has_halves = _slots(self.loop, warp), not state[0].element.is_custom

        def places(slot: str) -> list[Vector]:
            arrays = (out.names["exchange", k, x.element] for k, x in enumerate(state))
            texts = (f"{array}{'[phase]' * has_halves}[{slot}]" for array in arrays)
            return [replace(x, text=text) for x, text in zip(state, texts, strict=True)]

        with out.block(f"if (OPC_THREAD % {warp} {f'< {spacing}' if spacing > 1 else '== 0'})"):
            own = f" * {spacing} + OPC_THREAD % {spacing}" * (spacing > 1)
            for x, place in zip(state, places(f"OPC_THREAD / {warp}{own}"), strict=True):
                out.line(f"{place} = {x};")
        out.line("opc_block_barrier();")
        for x, place in zip(state, places(f"OPC_THREAD % {span}"), strict=True):
            out.line(f"{x} = {place};")
        if span < slots:
            with out.block(f"for (int apart = {span}; apart < {slots}; apart += {span})"):
                self._merge(state, places(f"OPC_THREAD % {span} + apart"))
        out.line("phase ^= 1;" if has_halves else "opc_block_barrier();")
