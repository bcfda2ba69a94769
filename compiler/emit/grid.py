"""Loops, barriers and reductions for a grid of GPU threads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from opc.compiler.emit import loops
from opc.compiler.emit.accumulators import emit_step
from opc.compiler.emit.body import Body, VectorStep
from opc.compiler.emit.searches import Ranking
from opc.compiler.emit.vectors import Vector
from opc.dialects.attributes import array_of
from opc.dialects.expr import ZERO, Expr, at_least, product
from opc.dialects.kernel import (
    AccumulateOp,
    BarrierOp,
    ForOp,
    IfOp,
    LaunchOp,
    ParallelOp,
    ReduceOp,
    ScratchOp,
    free_names,
    names_in,
)
from opc.dialects.reductions import SEARCHES
from opc.runtime.types.dtypes import I64


def wide_names(launch: LaunchOp) -> set[str]:
    """Those that are used in 64 bits."""
    nests = (op for op in launch.walk() if isinstance(op, ParallelOp) and op.narrow)
    narrow = {op for nest in nests for op in nest.walk()}
    return names_in(op for op in launch.block.walk() if op not in narrow)


def parallel(body: Body, loop: ParallelOp) -> None:
    """The iterations are numbered, and each thread takes one from every grid's worth."""
    out = body.out
    with ExitStack() as scope:
        if loop.narrow:
            scope.enter_context(out.narrowed())
            if sizes := free_names(loop):
                # These hide the wide ones, so they need a scope that holds nothing else.
                if loop.prev_op or loop.next_op or not isinstance(loop.parent_op(), IfOp):
                    scope.enter_context(out.block(""))
                values = (f"{out.names[size]} = args.{out.names[size]}" for size in sizes)
                out.line(f"const i32 {', '.join(values)};")
        unsigned, extents = out.index.replace("i", "u"), list(loop.extents.values())
        count = product(extents)
        end = str(count) if count.is_constant else f"({unsigned}){out.operand(count)}"
        opening = f"for ({unsigned} item = first; item < {end}; item += args.threads)"
        with out.block(opening, out.facts.inside(loop.extents)):
            used = names_in(loop.block.walk())
            for k, name in ((k, name) for k, name in enumerate(loop.extents) if name in used):
                faster = product(extents[k + 1 :])
                value = "item" if faster == 1 else f"item / {out.operand(faster)}"
                value += f" % {out.operand(extents[k])}" if k else ""
                out.line(f"const {out.index} {out.names.define(name, name)} = {value};")
            body.block(loop.block)


@contextmanager
def _steps(body: Body, loop: ForOp | ReduceOp) -> Iterator[None]:
    """Opens the loops of all the axes but a vector's."""
    out = body.out
    with ExitStack() as nested:
        for variable, extent in loop.over.data[: -1 if loop.lanes else None]:
            end = loops.named(body, loop, variable, "count")
            name = out.names.define(variable, variable)
            if loop.unroll and (loop.unroll.data > 1 or extent != 1):
                out.line(f"OPC_UNROLL({loop.unroll.data})")
            opening = f"for ({out.index} {name} = 0; {name} < {end}; {name}++)"
            nested.enter_context(out.block(opening, out.facts.inside({variable: extent})))
        yield


@contextmanager
def _vector(body: Body, loop: ForOp | ReduceOp) -> Iterator[None]:
    """Enters a loop's one vector, unless that is past the end."""
    if loop.lanes is None:
        yield
        return
    out, lanes, (variable, count) = body.out, loop.lanes.data, loop.over.data[-1]
    is_partial, facts = count != lanes and lanes > 1, out.facts.inside({variable: count})
    with ExitStack() as scope:
        if not out.facts.decide(at_least(count, 1)):
            scope.enter_context(out.block(f"if ({out.expr(count)} > 0)", facts))
        elif len(loop.over.data) == 1 and (loop.prev_op or loop.next_op):
            scope.enter_context(out.block("", facts))
        if is_partial:
            out.line(f"OPC_UNUSED const int count = {out.expr(count)};")
        scope.enter_context(out.knowing({variable: ZERO}))
        scope.enter_context(
            body.stepping(VectorStep(variable, lanes, is_partial) if lanes > 1 else body.step)
        )
        yield


def serial(body: Body, loop: ForOp) -> None:
    with _steps(body, loop), _vector(body, loop):
        body.block(loop.block)


def scratch(body: Body, op: ScratchOp) -> None:
    name = body.out.names.define(
        op.buffer, op.buffer.name_hint or ("tile" if op.shared else "kept")
    )
    place = "__shared__ " if op.shared else ""
    body.out.line(f"{place}__attribute__((aligned(16))) char {name}[{array_of(op.buffer).bytes}];")


def barrier(body: Body, op: BarrierOp) -> None:
    is_warp = op.width.data <= body.target.warp
    body.out.line(f"opc_warp_barrier({op.width.data});" if is_warp else "opc_block_barrier();")


def exchange_bytes(ops: Sequence[ReduceOp], warp: int) -> int:
    """The shared memory through which a kernel's warps pass their partial results."""
    return max((_slot_bytes(op) * _slots(op, warp) for op in ops if op.width > warp), default=0)


def _slot_bytes(op: ReduceOp) -> int:
    """Enough for a value, and for a search's index."""
    return -(-array_of(op.results[0]).dtype.size // 16) * 16


def _slots(op: ReduceOp, warp: int) -> int:
    return op.width // warp * (op.spacing.data if op.spacing else 1)


def reduce(body: Body, loop: ReduceOp) -> None:
    (op,), (variable, extent) = loop.accumulators, loop.over.data[0]
    accumulator = _TeamAccumulator(body, op)
    if op.is_scan and extent == 0:
        return
    accumulator.declare()
    with _steps(body, loop):
        with _vector(body, loop):
            emit_step(body, [accumulator], "0", accumulator.lanes > 1 and body.step.is_partial)
        if op.flush:
            accumulator.flush(f"({body.out.names[variable]} + 1)")
    if not op.is_scan:
        body.define(op.final, accumulator.result())


class _TeamAccumulator(Ranking):
    """Each thread reduces its own steps; then come its lanes, its warp, and the block's warps."""

    def __init__(self, body: Body, op: AccumulateOp) -> None:
        super().__init__(body, op)
        # The loop counts whole steps, and unrolling it adds no partial results.
        self.unroll, self.period = 1, op.flush.data if op.flush else 0

    def _declare_state(self) -> None:
        super()._declare_state()
        if self.kind in SEARCHES:
            self.out.line(f"i64x{self.width} {self._name('where')} = {{0}};")

    def add(self, slot: str, has_idle_lanes: bool) -> Vector:
        if self.kind not in SEARCHES:
            return super().add(slot, has_idle_lanes)
        x, best = self._operand(has_idle_lanes), self._vector(f"{self.partials}[{slot}]")
        where = Vector(self._name("where"), I64, self.width)
        index = self.loop.index.data if self.loop.index else Expr.of(self.variable)
        here = where.call("splat", self.out.expr(index))
        here = here.combined("+", here.call("lanes")) if self.lanes > 1 else here
        self._take_if(self._beats(x, best), x, here, best, where)
        return best

    def result(self) -> Vector:
        state = [self._total()]
        if self.kind in SEARCHES:
            state.append(Vector(self._name("where"), I64, self.width))
        if self.lanes == 1 and not self.loop.team:
            return state[-1]
        lanes = [self._declare("lanes", x) for x in state] if self.lanes > 1 else state
        state = [self._declare("reduced", self._lane(x, "0"), is_const=False) for x in lanes]
        if self.lanes > 1:
            self.out.line(f"OPC_UNROLL({self.lanes})")
            with self.out.block(f"for (int lane = 1; lane < {self.lanes}; lane++)"):
                self._merge(state, [self._lane(x, "lane") for x in lanes])
        if self.loop.team:
            self._across_team(state)
        return state[-1]

    def _lane(self, x: Vector, lane: str) -> Vector:
        return x if x.lanes == 1 else Vector(x.lane(lane), x.element, 0).spread(1)

    def _merge(self, state: Sequence[Vector], others: Sequence[Vector]) -> None:
        if self.kind in SEARCHES:
            theirs = [self._declare("other", x) for x in others]
            self._take_if(self._comes_first(*theirs, *state), *theirs, *state)
        else:
            self.out.line(f"{state[0]} = {self._combined(state[0], others[0]).bare()};")

    def _across_team(self, state: Sequence[Vector]) -> None:
        warp, width = self.body.target.warp, self.loop.width
        spacing, span = self.loop.spacing.data if self.loop.spacing else 1, min(width, warp)
        self._butterfly(state, spacing, span)
        if width > warp:
            span = min(_slots(self.loop, warp), warp)
            self._across_warps(state, spacing, span)
            self._butterfly(state, spacing, span)
        if self.kind in ("max", "min") and self.dtype.kind == "f" and spacing < span:
            # Zeros of both signs tie, and the whole team must get the same one.
            (x,), first = state, f"OPC_THREAD & ~{span - spacing}"
            self.out.line(f"{x} = {x.call('from_thread', x, first, span)};")

    def _butterfly(self, state: Sequence[Vector], spacing: int, span: int) -> None:
        """Reduces within each group of `span` threads of a warp."""
        if spacing < span:
            self.out.line("OPC_UNROLL(6)")
            with self.out.block(f"for (int apart = {span // 2}; apart >= {spacing}; apart /= 2)"):
                others = [x.call("from_thread", x, "OPC_THREAD ^ apart", span) for x in state]
                self._merge(state, others)

    def _across_warps(self, state: Sequence[Vector], spacing: int, span: int) -> None:
        """Leaves all of the warps' results spread over each group of `span` threads."""
        out, warp = self.out, self.body.target.warp
        slots, size = _slots(self.loop, warp), _slot_bytes(self.loop)

        def places(slot: str) -> Iterator[tuple[Vector, str]]:
            return ((x, f"exchange + {size} * ({slot}){' + 8' * k}") for k, x in enumerate(state))

        with out.block(f"if (OPC_THREAD % {warp} < {spacing})"):
            own = f" * {spacing} + OPC_THREAD % {spacing}" * (spacing > 1)
            for x, place in places(f"OPC_THREAD / {warp}{own}"):
                out.line(f"{x.call('store', place, x)};")
        out.line("opc_block_barrier();")
        for x, place in places(f"OPC_THREAD % {span}"):
            out.line(f"{x} = {x.call('load', place)};")
        if span < slots:
            with out.block(f"for (int apart = {span}; apart < {slots}; apart += {span})"):
                found = places(f"OPC_THREAD % {span} + apart")
                self._merge(state, [x.call("load", place) for x, place in found])
        out.line("opc_block_barrier();")
