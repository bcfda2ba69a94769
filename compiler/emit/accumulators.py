"""`kernel.accumulate` in C: an accumulator's variables, its step, and its final value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opc.compiler.emit import custom
from opc.compiler.emit.body import Body
from opc.compiler.emit.vectors import Vector, literal
from opc.dialects.custom import identity_of
from opc.dialects.kernel import AccumulateOp
from opc.dialects.operators import ROWS
from opc.dialects.reductions import COMBINERS, identity
from opc.runtime.types import dtypes
from opc.runtime.types.registry import Key


def combine(kind: str, a: Vector, b: Vector) -> Vector:
    """One step of a reduction of built-in dtypes."""
    row = ROWS[COMBINERS[kind]]
    return a.combined(row.operator, b) if row.operator else a.call(row.name, a, b)


def emit_step(
    body: Body, accumulators: Sequence[Accumulator], slot: str, has_idle_lanes: bool, count: int = 1
) -> None:
    """`count` steps of their loop. `slot` says which unrolled partial results they add to."""
    by_op, outer = {each.op: each for each in accumulators}, body.accumulate
    body.accumulate = lambda op: by_op[op].add(slot, has_idle_lanes)
    body.steps(accumulators[0].loop, count, accumulators[0].lanes)
    body.accumulate = outer


class Accumulator:
    def __init__(self, body: Body, op: AccumulateOp) -> None:
        self.body, self.out, self.op, self.loop = body, body.out, op, op.loop
        self.kind, self.dtype = op.kind.data, op.dtype
        self.variable, self.extent = self.loop.over.data[0]
        self.lanes = self.loop.lanes.data if self.loop.lanes else 1
        self.unroll = self.loop.unroll.data if self.loop.unroll else 1
        self.width = max(self.lanes, body.step.lanes)
        self.identity = self._start().spread(self.width)
        self.partials = self._name(self.kind.removeprefix("arg"))
        self.period = op.flush.data * self.loop.stride if op.flush else 0
        """The iterations after which it moves into its total, if it has one."""
        self.is_scalar = (
            self.width == 1 and op.is_ordered and self.dtype.kind == "f" and not body.target.is_gpu
        )
        """GCC would keep a vector of one float in memory, and each step would wait for it."""

    def _start(self) -> Vector:
        dtype = self.dtype
        if dtype.is_custom:
            return custom.constant(
                self.body, self.op, identity_of(self.op, self.kind, dtype), dtype
            )
        # A scan starts from -0.0, so that its first element is the source's.
        start = -0.0 if self.op.is_scan and self.kind == "sum" else identity(self.kind, dtype)
        exact = np.array(start).astype(dtype.numpy) if start == 0 else np.array(start, dtype.numpy)
        return literal(exact, dtype)

    def _name(self, noun: str) -> str:
        return self.out.names.define((self.op, noun), noun, numbered=True)

    def _vector(self, text: str) -> Vector:
        return replace(self.identity, text=text)

    def _partial(self, slot: object) -> Vector:
        return self._vector(f"{self.partials}[{slot}]")

    def _combined(self, a: Vector, b: Vector) -> Vector:
        if self.dtype.is_custom:
            return self.body.bodies.apply(Key(COMBINERS[self.kind], self.dtype), [a, b], a.lanes)
        return combine(self.kind, a, b)

    def _all_partials(self) -> Vector:
        if self.is_scalar:
            return Vector(self.partials, self.dtype, 0).spread(1)
        vectors = [self._partial(k) for k in range(self.unroll)]
        while len(vectors) > 1:
            vectors = [*vectors[2:], self._combined(*vectors[:2])]
        return vectors[0]

    def declare(self) -> None:
        if self.is_scalar:
            self.out.line(f"{self.dtype.name} {self.partials} = {self._start()};")
            return
        start = ", ".join([str(self.identity)] * self.unroll)
        self.out.line(f"{self.identity.type} {self.partials}[] = {{{start}}};")
        self._declare_state()

    def _declare_state(self) -> None:
        """What it keeps beside the partial results."""
        out, kind = self.out, self.identity.type
        if self.op.compensated:
            out.line(f"{kind} {self._name('total')} = {{0}}, {self._name('error')} = {{0}};")
        elif self.op.flush:
            out.line(f"{kind} {self._name('total')} = {self.identity};")

    def _declare(self, noun: str, x: Vector, *, is_const: bool = True) -> Vector:
        name = self.out.names.define((self.op, noun, x.text), noun, numbered=True)
        self.out.line(f"{'const ' * is_const}{x.type} {name} = {x.bare()};")
        return replace(x, text=name)

    def result(self) -> Vector:
        return self._across_lanes(self._total()) if self.lanes > 1 else self._total()

    def _total(self) -> Vector:
        """What each lane has accumulated."""
        total = self._all_partials()
        if self.op.compensated:
            return total.combined("+", self._name("error")).combined("+", self._name("total"))
        return self._combined(self._vector(self._name("total")), total) if self.op.flush else total

    def flush(self, done: str) -> None:
        """Follows each step, after which that many iterations are `done`."""
        if not self.period:
            return
        with self.out.block(f"if ({done} % {self.period} == 0)"):
            if self.op.compensated:
                totals = (f"&{self._name(noun)}" for noun in ("total", "error"))
                added = self.identity.call("add_exactly", *totals, self._all_partials().bare())
                self.out.line(f"{added};")
            else:
                self.out.line(f"{self._name('total')} = {self._total()};")
            slots = (self._partial(k).text for k in range(self.unroll))
            self.out.line(" = ".join([*slots, f"{self.identity};"]))

    def _operand(self, has_idle_lanes: bool) -> Vector:
        x = self.body.values[self.op.value].spread(self.width)
        if not has_idle_lanes:
            return x
        lanes = Vector("", dtypes.integer(self.dtype.lane_size), self.width)
        is_active = lanes.call("lanes").compared("<", lanes.call("splat", "count"))
        return x.call("select", is_active, x, self.identity)

    def add(self, slot: str, has_idle_lanes: bool) -> Vector:
        """Gives the running value."""
        partial, x = self._partial(slot), self._operand(has_idle_lanes)
        if self.is_scalar and self.kind in ("max", "min"):
            # NaN stays for good, so a branch on it is foreseen, and no step waits for the test.
            so_far, helper = self._all_partials(), "larger" if self.kind == "max" else "smaller"
            extreme = x.call(helper, so_far, x).lane(0)
            self.out.line(f"if ({self.partials} == {self.partials}) {self.partials} = {extreme};")
            return so_far
        if self.is_scalar:
            combined = self._combined(self._all_partials(), x)
            self.out.line(f"{self.partials} = {combined.lane(0)};")
            return self._all_partials()
        if self.op.contract and not has_idle_lanes:
            factors = (self.body.values[factor].spread(self.width) for factor in self.op.factors)
            self.out.line(f"{partial} = {partial.call('fma', *factors, partial)};")
            if x.text.isidentifier() or not self.body.target.is_gpu:
                self.out.line(f"(void){x};")
        else:
            self.out.line(f"{partial} = {self._combined(partial, x).bare()};")
        return partial

    def _swapped(self, x: Vector, distance: str) -> Vector:
        lanes = Vector("", dtypes.integer(x.element.lane_size), self.width)
        return x.call(
            "shuffle", x, x, lanes.call("lanes").combined("^", lanes.call("splat", distance)).bare()
        )

    def _halving(self) -> str:
        """Opens the loop that reduces a vector across its lanes, after which they all agree."""
        d = self._name("d")
        self.out.line("#pragma GCC unroll 6")
        return f"for (int {d} = {self.lanes // 2}; {d}; {d} /= 2)"

    def _across_lanes(self, result: Vector) -> Vector:
        first = self._partial(0)
        if str(result) != str(first):
            self.out.line(f"{first} = {result.bare()};")
        with self.out.block(self._halving()):
            self.out.line(
                f"{first} = {self._combined(first, self._swapped(first, self._name('d'))).bare()};"
            )
        return first.pick(0)
