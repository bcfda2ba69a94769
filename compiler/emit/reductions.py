"""`kernel.reduce` in C."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.ir import SSAValue

from opc.compiler.emit import custom, loops
from opc.compiler.emit.body import Body, Step
from opc.compiler.emit.vectors import Vector, literal
from opc.dialects.attributes import array_of
from opc.dialects.custom import identity_of
from opc.dialects.elementwise import ROWS, ElementwiseOp
from opc.dialects.kernel import ReduceOp
from opc.dialects.reductions import COMBINERS, identity
from opc.runtime.types import dtypes
from opc.runtime.types.registry import Key

RUN = 32
"""Steps after which a float sum moves into a total that keeps its own rounding error."""


class Fold:
    def __init__(self, body: Body, op: ReduceOp) -> None:
        self.body, self.out, self.op = body, body.out, op
        self.kind, self.dtype = op.kind.data, array_of(op.accumulate.value).dtype
        self.variable, self.extent = op.over.data[0]
        self.lanes = op.lanes.data if op.lanes else 1
        self.unroll = op.unroll.data if op.unroll else 1
        self.width = max(self.lanes, body.step.lanes)
        self.identity = self._start().spread(self.width)
        self.partials = self._name(self.kind.removeprefix("arg"))
        self.period = RUN * self.unroll * self.lanes
        is_short = self.extent.is_constant and self.extent.offset <= self.period
        self.has_total = self._may_round() and not is_short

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

    def _may_round(self) -> bool:
        """A custom sum cannot be compensated, but a total adds a level to its tree."""
        return self.kind == "sum" and self.dtype.kind in "fV" and not self.op.is_scan

    def _is_float_sum(self) -> bool:
        """Whether it is one whose order is free."""
        return self.kind == "sum" and self.dtype.kind == "f" and not self.op.is_scan

    def _name(self, noun: str) -> str:
        return self.out.names.define((self.op, noun), noun, numbered=True)

    def _vector(self, text: str) -> Vector:
        return replace(self.identity, text=text)

    def _combined(self, a: Vector, b: Vector) -> Vector:
        row = ROWS[COMBINERS[self.kind]]
        if self.dtype.is_custom:
            return self.body.bodies.apply(Key(row.name, self.dtype), [a, b], a.lanes)
        return a.combined(row.operator, b) if row.operator else a.call(row.name, a, b)

    def _all_partials(self) -> Vector:
        vectors = [self._vector(f"{self.partials}[{k}]") for k in range(self.unroll)]
        while len(vectors) > 1:
            vectors = [*vectors[2:], self._combined(*vectors[:2])]
        return vectors[0]

    def emit(self, *joined: Fold) -> None:
        """With the folds that share its loop."""
        if self.op.is_scan and self.extent == 0:
            return
        for fold in (folds := (self, *joined)):
            start = ", ".join([str(fold.identity)] * self.unroll)
            self.out.line(f"{fold.identity.type} {fold.partials}[] = {{{start}}};")
            fold._declare_state()
        self._sweep(folds)
        for fold in () if self.op.is_scan else folds:
            self.body.define(fold.op.result, fold._result())

    def _declare_state(self) -> None:
        """What it keeps beside the partial results."""
        out, kind = self.out, self.identity.type
        if self.has_total and self.dtype.is_custom:
            out.line(f"{kind} {self._name('total')} = {self.identity};")
        elif self.has_total:
            out.line(f"{kind} {self._name('total')} = {{0}}, {self._name('error')} = {{0}};")

    def _declare(self, noun: str, x: Vector, *, is_const: bool = True) -> Vector:
        name = self.out.names.define((self.op, noun, x.text), noun, numbered=True)
        self.out.line(f"{'const ' * is_const}{x.type} {name} = {x.bare()};")
        return replace(x, text=name)

    def _result(self) -> Vector:
        return self._across_lanes(self._total()) if self.lanes > 1 else self._total()

    def _total(self) -> Vector:
        """The fold in each lane."""
        total = self._all_partials()
        if self.has_total and self.dtype.is_custom:
            return self._combined(self._vector(self._name("total")), total)
        for noun in ("error", "total") if self.has_total else ():
            total = total.combined("+", self._name(noun))
        return total

    def _sweep(self, folds: Sequence[Fold]) -> None:
        out, j = self.out, self.out.names.define(self.variable, self.variable)
        end, stride = (
            loops.named(self.body, self.op, self.variable, "length"),
            self.unroll * self.lanes,
        )
        facts, constant = out.facts.inside({self.variable: self.extent}), self.extent.is_constant
        whole = (
            self.extent.offset // stride * stride
            if constant
            else f"({end} & -{stride})"
            if stride > 1
            else end
        )
        if whole:
            start = j if self.unroll == 1 else out.names.define((self.op, "start"), f"{j}_start")
            with out.block(f"for (i64 {start} = 0; {start} < {whole}; {start} += {stride})", facts):
                if self.unroll == 1:
                    self._step(folds, "0", is_partial=False)
                else:
                    u = self._name("u")
                    out.line(f"#pragma GCC unroll {self.unroll}")
                    with out.block(f"for (i64 {u} = 0; {u} < {self.unroll}; {u}++)"):
                        out.line(f"OPC_UNUSED const i64 {j} = {start} + {self.lanes} * {u};")
                        self._step(folds, u, is_partial=False)
                for fold in (fold for fold in folds if fold.has_total):
                    fold._move_into_total(f"({start} + {stride})")
        if stride > 1 and not (constant and whole == self.extent.offset):
            with out.block(f"for (i64 {j} = {whole}; {j} < {end}; {j} += {self.lanes})", facts):
                if self.lanes > 1:
                    out.line(f"const i64 count = opc_min({self.lanes}, {end} - {j});")
                self._step(folds, "0", is_partial=True)

    def _move_into_total(self, j: str) -> None:
        with self.out.block(f"if ({j} % {self.period} == 0)"):
            if self.dtype.is_custom:
                self.out.line(f"{self._name('total')} = {self._total()};")
            else:
                totals = (f"&{self._name(noun)}" for noun in ("total", "error"))
                self.out.line(
                    f"{self.identity.call('add_exactly', *totals, self._all_partials().bare())};"
                )
            self.out.line(
                " = ".join(
                    [*(f"{self.partials}[{k}]" for k in range(self.unroll)), f"{self.identity};"]
                )
            )

    def _step(self, folds: Sequence[Fold], which: str, *, is_partial: bool) -> None:
        own = Step(self.variable, self.lanes, is_partial, not is_partial)
        with self.body.stepping(own if self.lanes > 1 else self.body.step):
            for fold in folds:
                fold._fold_in(which, is_partial and self.lanes > 1)

    def _fold_in(self, which: str, has_idle_lanes: bool) -> None:
        body, outer = self.body, self.body.accumulate
        body.accumulate = lambda value: self._accumulate(which, value, has_idle_lanes)
        body.block(self.op.block)
        body.accumulate = outer

    def _operand(self, value: SSAValue, has_idle_lanes: bool) -> Vector:
        x = self.body.values[value].spread(self.width)
        if not has_idle_lanes:
            return x
        lanes = Vector("", dtypes.integer(self.dtype.lane_size), self.width)
        is_active = lanes.call("lanes").compared("<", lanes.call("splat", "count"))
        return x.call("select", is_active, x, self.identity)

    def _accumulate(self, which: str, value: SSAValue, has_idle_lanes: bool) -> Vector:
        partial, maker = self._vector(f"{self.partials}[{which}]"), value.owner
        x = self._operand(value, has_idle_lanes)
        is_product = isinstance(maker, ElementwiseOp) and maker.row.name == "multiply"
        if is_product and self._is_float_sum() and not has_idle_lanes:
            assert isinstance(maker, ElementwiseOp)
            factors = (self.body.values[factor].spread(self.width) for factor in maker.operands)
            self.out.line(f"{partial} = {partial.call('fma', *factors, partial)};")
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
        """Opens the loop that folds a vector onto itself, after which all its lanes agree."""
        d = self._name("d")
        self.out.line("#pragma GCC unroll 6")
        return f"for (int {d} = {self.lanes // 2}; {d}; {d} /= 2)"

    def _across_lanes(self, result: Vector) -> Vector:
        first = self._vector(f"{self.partials}[0]")
        if str(result) != str(first):
            self.out.line(f"{first} = {result.bare()};")
        with self.out.block(self._halving()):
            self.out.line(
                f"{first} = {self._combined(first, self._swapped(first, self._name('d'))).bare()};"
            )
        return Vector(first.lane(0), first.element, 0).spread(1)
