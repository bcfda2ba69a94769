"""Brings a block of each operand of a matmul to where `kernel.multiply` can read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Block, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Size
from opc.dialects.builder import Builder
from opc.dialects.expr import ZERO, Expr, apply, at_least, ceil_div
from opc.dialects.kernel import IfOp, LoadOp, ParallelOp, StoreOp
from opc.passes.analysis.matmul_nests import Factor, copies
from opc.passes.base import substitute
from opc.passes.cpu.matmul.blocks import (
    LaunchScope,
    Span,
    Terms,
    View,
    absolute_indices,
    load_in_runs,
    looped,
    pitch,
)
from opc.passes.cpu.matmul.forms import Form
from opc.passes.cpu.matmul.sizes import Blocks
from opc.runtime.types.dtypes import U64

_RUNS_AHEAD = 8


@dataclass(frozen=True)
class Operands:
    """Those of one matmul, for one tile and one block of terms."""

    matmul: Form
    blocks: Blocks
    scope: LaunchScope
    rows: Span
    block_of_terms: Terms
    columns: Span

    @property
    def terms(self) -> Span:
        return self.block_of_terms.flat

    def left(self, block: Block) -> View:
        if self.blocks.left == "indirect":
            return self._addresses(block)
        if self.blocks.left == "packed":
            return self._packed_left(block).grouped(self.matmul.group)
        assert self.matmul.left.load is not None
        return View.of(self.matmul.left.load, self.rows, self.terms).grouped(self.matmul.group)

    def _addresses(self, block: Block) -> View:
        (runs, within), rows = self.block_of_terms.spans, self.rows
        load = self.matmul.runs.load if self.matmul.runs else None
        assert load is not None
        row = runs.most * U64.size
        table = self.scope.scratch("runs", U64, rows.most * row)
        op = kernel.LocateOp.make(
            [load.buffer, table],
            offset=load.offset.data,
            over=(),
            length=within.most,
            pitch=row,
            mask=load.mask and load.mask.data,
            fill=load.fill and load.fill.data,
        )
        substitute([op], absolute_indices(rows, runs) | {within.variable: within.start})
        op.over = kernel.Axes((rows.axis, runs.axis))
        block.add_op(op)
        return View(table, ZERO, (rows.length, runs.length), (Expr.of(row), Expr.of(U64.size)))

    def _packed_left(self, block: Block) -> View:
        """It is packed the way that it lies, since either suits a matmul of whole elements."""
        factor, dtype, spans = self.matmul.left, self.matmul.left.dtype, (self.rows, self.terms)
        is_by_columns = self.matmul.group == 1 and _lies_along(factor, *spans) is self.rows
        across, along = spans[::-1] if is_by_columns else spans
        row = pitch(along.most, dtype)
        buffer = self.scope.scratch("left", dtype, across.most * row)
        strides = tuple(Expr.of(row if span is across else dtype.size) for span in spans)
        view = View(buffer, ZERO, (self.rows.length, self.terms.length), strides)
        term, loops = Expr.of(self.terms.variable), [across, along]
        if len(inner := self.block_of_terms.spans) > 1 and self.matmul.runs and not is_by_columns:
            term += Expr.of(inner[0].variable) * inner[1].length
            factor, loops = self.matmul.runs.factor, [self.rows, *inner]
        axes, offset = [span.axis for span in loops], view.at(self.rows.variable, term)
        _pack(block, factor, axes, absolute_indices(*loops), buffer, offset)
        return view

    def panels(self, count: int) -> View:
        """Scratch for that many: `[panel, term, column]`, where a term may be a group of bytes."""
        dtype, width, group = self.matmul.right.dtype, self.blocks.width, self.matmul.group
        # A transposed block may overhang its last row by a vector.
        panel = pitch((self.terms.most + 15) // 16 * 16 * width, dtype)
        buffer, size = self.scope.scratch("right", dtype, count * panel), group * dtype.size
        shape = ceil_div(self.columns.length, width), ceil_div(self.terms.length, group)
        strides = tuple(map(Expr.of, (panel, width * size, size)))
        return View(buffer, ZERO, (*shape, Expr.of(width)), strides)

    def place(self, panels: View, number: Expr, term: Expr, column: Expr) -> Expr:
        group = self.matmul.group
        return panels.at(number, term // group, column) + term % group

    def right(self, block: Block) -> View:
        dtype, width, columns = self.matmul.dtype, self.blocks.width, self.columns
        if self.blocks.right == "in place":
            assert self.matmul.right.load is not None
            view = View.of(self.matmul.right.load, self.terms, columns)
            shape = ceil_div(columns.length, width), self.terms.length, Expr.of(width)
            return replace(view, shape=shape, strides=(Expr.of(width * dtype.size), *view.strides))
        view, whole = self.panels(columns.most // width), columns.length // width
        self.clear_last_group(block, view)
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

    def clear_last_group(self, block: Block, view: View) -> None:
        """The left operand's may end in any bytes."""
        if self.matmul.depth % self.matmul.group != 0:
            last, number = apply("max", view.shape[1] - 1, ZERO), self.scope.fresh("panel")
            self._clear(block, view, {number: view.shape[0]}, view.at(number, last, ZERO))

    def _clear_panel(self, block: Block, view: View, number: Expr) -> None:
        """What the last panel has to spare could be slow to multiply, as subnormals are."""
        name = self.terms.variable
        self._clear(block, view, {name: view.shape[1]}, view.at(number, name, ZERO))

    def _clear(self, block: Block, view: View, loops: dict[str, Expr], start: Expr) -> None:
        """A row of a panel, in each step of the loops."""
        dtype, name = self.matmul.right.dtype, self.columns.variable
        axes = *loops.items(), (name, view.shape[2] * self.matmul.group)
        block.add_op(nest := ParallelOp.make(body=(), over=axes))
        zero, offset = Builder(nest.block).full(0, dtype), start + Expr.of(name) * dtype.size
        nest.block.add_op(StoreOp.make([view.buffer, zero.ssa], offset=offset))

    def _pack_panels(
        self, block: Block, view: View, number: Expr, count: Expr, loops: Mapping[str, Expr]
    ) -> None:
        """Packs the first `count` columns of the panel of that number, in each step of `loops`."""
        factor, terms = self.matmul.right, self.terms
        columns = replace(self.columns.shifted(number * self.blocks.width), length=count)
        found = load_in_runs(factor.ops, terms, columns)
        variables = absolute_indices(terms, columns)
        if factor.load and found and found[2] is terms and self.matmul.group == 1:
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
            offset = self.place(view, number, Expr.of(terms.variable), Expr.of(columns.variable))
            _pack(block, factor, axes, variables, view.buffer, offset)


def _lies_along(factor: Factor, *spans: Span) -> Span | None:
    """The one along which a load of a whole block reads neighbours; of two, the last."""
    for load in (op for op in factor.ops if isinstance(op, LoadOp)):
        if all(span.variable in load.offset.data.names for span in spans):
            if found := [span for span in spans if load.is_contiguous(span.variable)]:
                return found[-1]
    return None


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
