"""Brings a block of each operand of a matmul to where `kernel.multiply` can read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Block, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array, Size
from opc.dialects.builder import Builder
from opc.dialects.expr import ONE, ZERO, Expr, at_least, ceil_div, dense_strides, dot
from opc.dialects.kernel import IfOp, LoadOp, PanelsOp, ParallelOp, StoreOp
from opc.dialects.sources import ConstantOp
from opc.passes.analysis.matmul_nests import Factor, Matmul, copies
from opc.passes.base import outermost
from opc.passes.cpu.matmul.blocks import (
    LaunchScope,
    Span,
    View,
    absolute_indices,
    load_in_runs,
    looped,
    pitch,
)
from opc.passes.cpu.matmul.sizes import Blocks, constant_load

_RUNS_AHEAD = 8


@dataclass(frozen=True)
class Operands:
    """Those of one matmul, for one tile and one block of terms."""

    matmul: Matmul
    blocks: Blocks
    scope: LaunchScope
    rows: Span
    terms: Span
    columns: Span

    def left(self, block: Block) -> View:
        factor, dtype, spans = self.matmul.left, self.matmul.dtype, (self.rows, self.terms)
        if self.blocks.left == "in place":
            assert factor.load is not None
            return View.of(factor.load, *spans)
        # It is packed the way that it lies, since either suits the matmul.
        _, across, along = load_in_runs(factor.ops, *spans) or (None, *spans)
        row = pitch(along.most, dtype)
        buffer = self.scope.scratch("left", dtype, across.most * row)
        strides = tuple(Expr.of(row if span is across else dtype.size) for span in spans)
        view = View(buffer, ZERO, (self.rows.length, self.terms.length), strides)
        offset = view.at(self.rows.variable, self.terms.variable)
        _pack(block, factor, (across.axis, along.axis), absolute_indices(*spans), buffer, offset)
        return view

    def right(self, block: Block) -> View:
        dtype, width, columns = self.matmul.dtype, self.blocks.width, self.columns
        shape = ceil_div(columns.length, width), self.terms.length, Expr.of(width)
        if self.blocks.right == "in place":
            assert self.matmul.right.load is not None
            view = View.of(self.matmul.right.load, self.terms, columns)
            return replace(view, shape=shape, strides=(Expr.of(width * dtype.size), *view.strides))
        # A transposed block may overhang its last row by a vector.
        panel = pitch((self.terms.most + 15) // 16 * 16 * width, dtype)
        buffer = self.scope.scratch("right", dtype, columns.most // width * panel)
        strides = tuple(map(Expr.of, (panel, width * dtype.size, dtype.size)))
        view, whole = View(buffer, ZERO, shape, strides), columns.length // width
        if whole != 0:
            name = self.scope.fresh("panel")
            self._pack_panels(block, view, Expr.of(name), Expr.of(width), {name: whole})
        if (rest := columns.length - whole * width) != 0:
            if not rest.is_constant:
                block.add_op(check := IfOp.make(body=(), that=(at_least(rest, 1),)))
                block = check.block
            self._clear_panel(block, view, whole)
            self._pack_panels(block, view, whole, rest, {})
        return view

    def _clear_panel(self, block: Block, view: View, number: Expr) -> None:
        """What the last panel has to spare could be slow to multiply, as subnormals are."""
        axes = self.terms.axis, (self.columns.variable, view.shape[2])
        block.add_op(nest := ParallelOp.make(body=(), over=axes))
        zero = Builder(nest.block).full(0, self.matmul.dtype)
        offset = view.at(number, *nest.extents)
        nest.block.add_op(StoreOp.make([view.buffer, zero.ssa], offset=offset))

    def _pack_panels(
        self, block: Block, view: View, number: Expr, count: Expr, loops: Mapping[str, Expr]
    ) -> None:
        """Packs the first `count` columns of the panel of that number, in each step of `loops`."""
        factor, terms = self.matmul.right, self.terms
        columns = replace(self.columns.shifted(number * self.blocks.width), length=count)
        found = load_in_runs(factor.ops, terms, columns)
        variables = absolute_indices(terms, columns)
        if factor.load and found and found[2] is terms:
            looped(block, loops).add_op(
                kernel.TransposeOp.make(
                    [factor.load.buffer, view.buffer],
                    offset=factor.load.offset.data.substitute(variables),
                    over=(terms.axis, columns.axis),
                    lanes=min(self.blocks.lanes, 16),
                    into=(view.at(number, ZERO, ZERO), view.strides[1]),
                )
            )
        else:
            axes = terms.axis, *loops.items(), columns.axis
            offset = view.at(number, terms.variable, columns.variable)
            _pack(block, factor, axes, variables, view.buffer, offset)

    def constant(self, axes: dict[str, Expr]) -> View:
        """One panel of the right operand, which is packed when the program is loaded."""
        matmul, width, column = self.matmul, self.blocks.width, self.columns.variable
        load = constant_load(matmul.right, axes, matmul)
        assert load is not None and isinstance(load.buffer.owner, ConstantOp)
        batch = {name: n for name, n in [*axes.items()][:-2] if name in load.offset.data.names}
        extents = batch | {matmul.variable: matmul.depth, column: axes[column]}
        shape = *batch.values(), ceil_div(axes[column], width), matmul.depth, Expr.of(width)
        op = PanelsOp.make(
            results=[Array(matmul.dtype, shape)],
            source=load.buffer.owner.key.data,
            offset=load.offset.data.offset,
            shape=tuple(extent.offset for extent in extents.values()),
            strides=tuple((load.stride(name) or ZERO).offset for name in extents),
        )
        Builder.replacing(outermost(self.scope.launch)).insert(op)
        strides = dense_strides(shape, matmul.dtype.size)
        index = *map(Expr.of, batch), self.columns.start // width, self.terms.start, ZERO
        return View(
            op.result, dot(index, strides), (ONE, self.terms.length, shape[-1]), strides[-3:]
        )


def _pack(
    block: Block,
    factor: Factor,
    axes: Sequence[tuple[str, Expr]],
    variables: Mapping[str, Expr],
    buffer: SSAValue,
    offset: Expr,
) -> None:
    values: dict[SSAValue, SSAValue] = {}
    ops = copies(factor.ops, values, variables)
    for load in (op for op in ops if isinstance(op, LoadOp)):
        # The runs are too short, and too far apart, for the hardware to see the next coming.
        across, along = (load.stride(name) for name, _ in (axes[0], axes[-1]))
        if across is not None and across != 0 and along == load.element.dtype.size:
            load.prefetch = Size(across * _RUNS_AHEAD)
    ops.append(StoreOp.make([buffer, values[factor.value]], offset=offset))
    block.add_op(ParallelOp.make(body=ops, over=tuple(axes)))
