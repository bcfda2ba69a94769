"""Reads a matmul's right operand that was packed beforehand, a panel at a time.

One that is narrow is decoded into scratch for a tile's rows, or for one row in registers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Builder
from opc.dialects.expr import ONE, ZERO, Expr, ceil_div
from opc.dialects.kernel import ParallelOp, StoreOp
from opc.passes.analysis.matmul_nests import copies
from opc.passes.cpu.matmul.blocks import View
from opc.passes.cpu.matmul.operands import Operands
from opc.passes.cpu.matmul.packed import PackedFactor
from opc.passes.cpu.packing import Packing

_AHEAD = 2048
"""How many bytes ahead one row prefetches its panel."""


@dataclass(frozen=True)
class Weights:
    """The panel at the start of the operands' columns."""

    operands: Operands
    packed: PackedFactor

    @property
    def _width(self) -> int:
        return self.operands.blocks.width

    @property
    def _number(self) -> Expr:
        return self.operands.columns.start // self._width

    def _panels(self, packing: Packing) -> SSAValue:
        group = self.operands.matmul.group if self.packed.plain else 1
        return packing.panels(self.operands.scope.launch, self._width, group)

    def _decode(self, step: Expr, column: Expr) -> tuple[list[Operation], list[SSAValue]]:
        launch, name = self.operands.scope.launch, self.operands.columns.variable
        return self.packed.decode(launch, self._width, self._number, step, (name, column))

    def view(self, block: Block, count: Expr = ONE) -> View:
        """Its block of terms. Unless that is decoded, it may go on through `count` panels."""
        terms, matmul = self.operands.terms, self.operands.matmul
        if (packing := self.packed.plain) is None:
            return self._decoded(block)
        panels, size = self._panels(packing), matmul.dtype.size
        start = packing.offset_in(panels, self._number, terms.start // matmul.group)
        shape = count, ceil_div(terms.length, matmul.group), Expr.of(self._width)
        row = Expr.of(self._width * size)
        return View(panels, start, shape, (array_of(panels).shape[-2] * row, row, Expr.of(size)))

    def _decoded(self, block: Block) -> View:
        operands, count = self.operands, len(self.packed.steps)
        view, terms, name = operands.panels(1), operands.terms, operands.columns.variable
        view = replace(view, shape=(ONE, *view.shape[1:]))
        operands.clear_last_group(block, view)
        step, column = Expr.of(terms.variable), Expr.of(name)
        ops, values = self._decode(terms.start // count + step, column)
        for k, value in enumerate(values):
            offset = operands.place(view, ZERO, step * count + k, column)
            ops.append(StoreOp.make([view.buffer, value], offset=offset))
        axes = (terms.variable, terms.length // count), (name, Expr.of(self._width))
        block.add_op(ParallelOp.make(body=ops, over=axes))
        return view

    def following(self, panels: Expr, terms: Expr) -> View:
        """The block that lies that many panels and terms from this one."""
        packing, own = self.packed.largest, self.operands.terms
        array = array_of(packed := self._panels(packing))
        share = len(self.packed.steps) * array.shape[-1].offset // self._width
        start = packing.offset_in(packed, self._number + panels, (own.start + terms) // share)
        length, size = ceil_div(own.length, share) * array.shape[-1], Expr.of(array.dtype.size)
        return View(packed, start, (ONE, length), (ZERO, size))

    def decode_in_registers(self, block: Block, sums: View) -> None:
        """Multiplies one row by the whole panel, with a sum for each vector and term of a step."""
        matmul, lanes = self.operands.matmul, self.operands.blocks.lanes
        name, count = self.operands.columns.variable, len(self.packed.steps)
        vectors, scalar = (
            [Expr.of(name) + k for k in range(0, self._width, lanes)],
            Array(matmul.dtype),
        )
        loop = kernel.ReduceOp.make(
            results=[scalar] * (count * len(vectors)),
            at=matmul.location,
            body=(),
            over=((matmul.variable, matmul.depth // count),),
            unroll=2 if count == 1 else None,
        )
        step, inner = Expr.of(matmul.variable), Builder(loop.block, location=matmul.location)
        lefts = [self._left(loop.block, step * count + k) for k in range(count)]
        for vector in vectors:
            ops, rights = self._decode(step, vector)
            loop.block.add_ops(ops)
            for left, right in zip(inner.wrap(lefts), inner.wrap(rights), strict=True):
                inner.insert(kernel.AccumulateOp.make([(left * right).ssa], [scalar], kind="sum"))
        panels = self._panels(self.packed.largest)
        start = self.packed.largest.offset_in(panels, self._number, step)
        for line in range(0, self._width * array_of(panels).dtype.size, 64):
            inner.insert(kernel.PrefetchOp.make([panels], offset=start + line + _AHEAD))
        top = kernel.ForOp.make(body=[loop], over=((name, Expr.of(lanes)),), lanes=lanes)
        block.add_op(top)
        totals = Builder(top.block).wrap(loop.results)
        for k, vector in enumerate(vectors):
            first, *others = totals[k * count : (k + 1) * count]
            stored = [sums.buffer, sum(others, first).ssa]
            top.block.add_op(StoreOp.make(stored, offset=sums.at(ZERO, vector)))

    def _left(self, block: Block, term: Expr) -> SSAValue:
        matmul, rows, values = self.operands.matmul, self.operands.rows, dict[SSAValue, SSAValue]()
        at = {rows.variable: rows.start, matmul.variable: term}
        block.add_ops(copies(matmul.left.ops, values, at))
        return values[matmul.left.value]
