"""Cuts a CPU's matmuls into tiles. `sizes.py` chooses how large.

For each tile and each block of terms, the operands are packed unless they can be read where they
are, and `kernel.multiply` adds to the tile's sums. The epilogue then reads those. Packing and the
epilogue are ordinary nests, so they hold whatever was fused, and the schedule vectorises them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Array
from opc.dialects.base import Op
from opc.dialects.expr import ZERO, Condition, Expr, at_least, ceil_div, equal, product, total
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import IfOp, LoadOp, ParallelOp, StoreOp
from opc.passes.analysis.domain import Domain
from opc.passes.analysis.matmul_nests import Matmul, MatmulNest, chunks_for, copies, has_matmuls
from opc.passes.base import TargetPass, erase_unused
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
from opc.passes.cpu.matmul.forms import Form, form_of
from opc.passes.cpu.matmul.one_row import OneRow, suits_one_row
from opc.passes.cpu.matmul.operands import Operands
from opc.passes.cpu.matmul.sizes import (
    HEIGHT,
    MOST_RUNS,
    Blocks,
    Sizes,
    balanced,
    prefers_transposed,
)
from opc.passes.cpu.matmul.symmetry import half_of_the_tiles, is_symmetric
from opc.passes.cpu.matmul.weights import Weights
from opc.passes.cpu.packing import share_panels
from opc.runtime.targets import Target

_Loops = Mapping[str, Expr]

_Step = tuple[Block, tuple[View | None, View, View, View]]
"""Where a `kernel.multiply` goes, and its views: one to prefetch, the operands and the sums."""


@dataclass(frozen=True)
class TileMatmuls(TargetPass):
    """Turns matmuls into packed tiles that suit a CPU's registers and caches."""

    name = "tile-products"

    def run(self, func: FuncOp) -> None:
        target, facts, likely = self.target, func.facts(), func.likely_values()
        for launch in kernel.launches(func):
            ops = [op for op in launch.walk() if isinstance(op, Op)]
            nests = [op for op in ops if isinstance(op, ParallelOp)]
            if not (with_matmuls := list(filter(has_matmuls, nests))):
                continue
            launch.chunks = launch.chunks or chunks_for(with_matmuls, facts)
            variables = dict.fromkeys((name for op in ops for name in op.variables()), 0)
            scope = LaunchScope(
                launch, {*likely, *variables, *(n for op in ops for n in op.defines())}
            )
            scope.home = None if nests[0] in with_matmuls else nests[0].block
            buffers = kernel.buffers(launch)
            for nest in with_matmuls:
                Rewriter.replace_op(nest, _variants(nest, scope, target, facts, variables | likely))
            _forget_drafts(buffers)
        erase_unused(func)
        share_panels(func)


def _variants(
    nest: ParallelOp, scope: LaunchScope, target: Target, facts: Facts, likely: dict[str, int]
) -> list[Operation]:
    tiling = _Tiling(nest, scope, target, facts, likely)
    tiles, rows = tiling.build(), nest.extents[tiling.parts.rows]
    if nest.parent is not scope.launch.block or not tiling.has_one_row_variant:
        return [tiles]
    one = OneRow(tiling.parts, LaunchScope(scope.launch, scope.taken), target, facts).build()
    return [
        IfOp.make(body=[tiles], that=(at_least(rows, 2),)),
        IfOp.make(body=[one], that=(equal(rows, 1),)),
    ]


def _forget_drafts(buffers: Iterable[SSAValue]) -> None:
    """A form's copies of loads are in no block, but would keep an unpacked constant in use."""
    for use in [use for buffer in buffers for use in buffer.uses if not use.operation.parent]:
        use.operation.drop_all_references()


class _Tiling:
    def __init__(
        self,
        nest: ParallelOp,
        scope: LaunchScope,
        target: Target,
        facts: Facts,
        likely: dict[str, int],
    ) -> None:
        self.parts, self.scope, around = MatmulNest(nest), scope, kernel.loops_around(nest)
        self.axes, self.facts = nest.extents, facts.inside(around)
        self.matmuls = self._forms(self.parts.matmuls)
        self.has_one_row_variant = suits_one_row(self.parts, self.matmuls)
        row, column, (first, *others) = self.parts.rows, self.parts.columns, self.parts.matmuls
        is_square = self.axes[row] == self.axes[column] and not (others or around)
        side = None
        if is_square and is_symmetric(first, row, column):
            side = Sizes(self.matmuls, self.axes, target, likely, is_parallel=True).square_side()
        self.is_mirrored = side is not None
        if not side and prefers_transposed(self.matmuls, self.axes, likely):
            order = *self.parts.batch, self.parts.columns, self.parts.rows
            self.axes = {name: self.axes[name] for name in order}
            swapped = (replace(m, left=m.right, right=m.left) for m in self.parts.matmuls)
            self.matmuls = self._forms(swapped)
        self.sizes = sizes = Sizes(self.matmuls, self.axes, target, likely, is_parallel=not around)
        self.rows, down = scope.cut(
            sizes.row,
            sizes.rows,
            side or sizes.height,
            self.facts,
            evenly=not (side or sizes.is_streamed),
        )
        self.columns, across = scope.cut(
            sizes.column, sizes.columns, side or sizes.breadth, self.facts
        )
        grid = down | across
        if side:
            self.rows, self.columns, grid = half_of_the_tiles(
                self.rows, self.columns, grid, scope.fresh("pair")
            )
        loops = {name: self.axes[name] for name in sizes.batch} | grid
        self.tiles = ParallelOp.make(body=(), over=tuple(loops.items()))
        scope.home = scope.home or self.tiles.block

    def _forms(self, matmuls: Iterable[Matmul]) -> list[Form]:
        domain = Domain(tuple(self.axes.items()), self.facts)
        return [form_of(matmul, domain, self.scope) for matmul in matmuls]

    def build(self) -> Operation:
        rows, columns, block = self.rows, self.columns, self.tiles.block
        if not self.is_mirrored and (destination := self._destination()):
            self._multiply(self.matmuls[0], self.sizes.blocks[0], destination)
        else:
            sums = list(map(self._sums, range(len(self.matmuls))))
            for each in zip(self.matmuls, self.sizes.blocks, sums, strict=True):
                self._multiply(*each)
            block.add_op(self._epilogue(sums, rows, columns))
            if self.is_mirrored:
                pair = Expr.of(self.tiles.over.data[-1][0])
                is_off_diagonal = at_least(pair, ceil_div(self.sizes.rows, rows.most))
                down = replace(rows, variable=columns.variable)
                across = replace(columns, variable=rows.variable)
                self._where(block, is_off_diagonal).add_op(self._epilogue(sums, down, across))
        conditions = kernel.nonempty(self.axes.values(), self.facts)
        return IfOp.make(body=[self.tiles], that=conditions) if conditions else self.tiles

    def _epilogue(self, sums: list[View], down: Span, across: Span) -> ParallelOp:
        """For the part of the result that has these spans where the sums have rows and columns."""
        loads = [
            LoadOp.make([x.buffer], [Array(m.dtype)], offset=x.at(down.variable, across.variable))
            for m, x in zip(self.matmuls, sums, strict=True)
        ]
        values: dict[SSAValue, SSAValue] = {
            matmul.result: load.result for matmul, load in zip(self.matmuls, loads, strict=True)
        }
        epilogue = copies(self.parts.epilogue, values, absolute_indices(down, across))
        axes = dict((down.axis, across.axis))
        over = tuple((name, axes[name]) for name in (self.parts.rows, self.parts.columns))
        return ParallelOp.make(body=[*loads, *epilogue], over=over)

    def _sums(self, number: int) -> View:
        dtype = self.matmuls[number].dtype
        row = pitch(self.columns.most, dtype)
        buffer = self.scope.scratch(f"sums{number or ''}", dtype, self.rows.most * row)
        shape = self.rows.length, self.columns.length
        return View(buffer, ZERO, shape, (Expr.of(row), Expr.of(dtype.size)))

    def _destination(self) -> View | None:
        """Where the sums can go at once, if all that follows is a store into padded rows."""
        store, *others = self.parts.epilogue
        if others or not isinstance(store, StoreOp) or not kernel.is_private(store.buffer):
            return None
        width, size = self.sizes.blocks[0].width, store.element.dtype.size
        row, needed = store.stride(self.rows.variable), ceil_div(self.sizes.columns, width) * width
        if row is None or store.stride(self.columns.variable) != size:
            return None
        room = self.facts.floordiv(row, width * size) * width
        is_padded = any(
            map(self.facts.nonnegative, (row - needed * size, room - self.sizes.columns))
        )
        return View.of(store, self.rows, self.columns) if is_padded else None

    def _terms(self, matmul: Form, blocks: Blocks) -> tuple[Terms, dict[str, Expr]]:
        """A block of them, and the loops over those."""
        cut, name, runs = self.scope.cut, matmul.variable, matmul.runs
        if runs is None or blocks.left == "in place":
            flat, deeper = cut(name, matmul.depth, blocks.depth, self.facts)
            return Terms(flat), deeper
        length, count = runs.length, runs.count
        if self.sizes.is_streamed:
            numbers, within = (
                Span(runs.variable, ZERO, count, count.offset),
                Span(name, ZERO, length, length.offset),
            )
            return Terms(Span(name, ZERO, matmul.depth, matmul.depth.offset), numbers, within), {}
        unit = 1 if length % matmul.group == 0 else matmul.group  # Blocks start with whole groups.
        is_short = length.is_constant and length.offset * unit <= blocks.depth
        if not is_short and unit > 1:
            return self._terms(replace(matmul, runs=None), blocks)
        fitting = min(blocks.depth // max(length.offset, 1), MOST_RUNS)
        numbers, outer = cut(
            runs.variable, count, balanced(count, fitting, unit) if is_short else 1, self.facts
        )
        most = max(length.offset, 1) if is_short else balanced(length, blocks.depth, 8)
        within, inner = cut(name, length, most, self.facts)
        start, terms = numbers.start * length + within.start, numbers.length * within.length
        return Terms(Span(name, start, terms, numbers.most * most), numbers, within), outer | inner

    def _multiply(self, matmul: Form, blocks: Blocks, sums: View) -> None:
        terms, deeper = self._terms(matmul, blocks)
        operands = Operands(matmul, blocks, self.scope, self.rows, terms, self.columns)
        block = self.tiles.block
        if matmul.packed and not matmul.packed.plain and matmul.group == 1:
            # Decoding into scratch would take longer than one row's use of it.
            if (is_one := self.facts.decide(test := at_least(1, self.sizes.rows))) is not False:
                row, panel = self._each_panel(self._where(block, test), blocks)
                weights = self._weights(operands, panel)
                weights.decode_in_registers(row, self._of_panel(sums, panel, blocks))
            if is_one:
                return
            block = self._where(block, test.negated())
        # With no terms, one block still clears the sums.
        loops = {name: self.facts.maximum(count, 1) for name, count in deeper.items()}
        order = self._streamed if self.sizes.is_streamed else self._by_panels
        block, views = (order if matmul.packed else self._by_blocks)(block, operands, sums, loops)
        kinds = matmul.left.dtype.name, matmul.right.dtype.name
        block.add_op(
            kernel.MultiplyOp.make(
                [view.add_to(block) for view in views if view],
                at=matmul.location,
                lanes=blocks.lanes,
                adds=(at_least(total(map(Expr.of, loops)), 1),) if loops else None,
                run=terms.spans[-1].length // matmul.group if blocks.left == "indirect" else None,
                bytes=kinds if matmul.group > 1 else None,
            )
        )

    def _by_blocks(self, block: Block, operands: Operands, sums: View, deeper: _Loops) -> _Step:
        left = operands.left(block := looped(block, deeper))
        right = operands.right(block)
        return block, (self._ahead(operands, deeper), left, right, sums)

    def _streamed(self, block: Block, operands: Operands, sums: View, deeper: _Loops) -> _Step:
        assert not deeper
        left, count = operands.left(block), ceil_div(self.columns.length, operands.blocks.width)
        return block, (None, left, self._weights(operands, ZERO).view(block, count), sums)

    def _by_panels(self, block: Block, operands: Operands, sums: View, deeper: _Loops) -> _Step:
        """One panel at a time is the order of memory, and stays in the cache for all the rows."""
        if operands.blocks.left == "in place":
            block, panel = self._each_panel(block, operands.blocks)
            left = operands.left(block := looped(block, deeper))
        else:
            left = operands.left(block := looped(block, deeper))
            block, panel = self._each_panel(block, operands.blocks)
        weights, sums = self._weights(operands, panel), self._of_panel(sums, panel, operands.blocks)
        return block, (self._next_block(weights, panel, deeper), left, weights.view(block), sums)

    def _where(self, block: Block, condition: Condition) -> Block:
        if self.facts.decide(condition):
            return block
        block.add_op(test := IfOp.make(body=(), that=(condition,)))
        return test.block

    def _each_panel(self, block: Block, blocks: Blocks) -> tuple[Block, Expr]:
        """The body of a loop over the tile's panels, and its variable."""
        name, count = self.scope.fresh("panel"), ceil_div(self.columns.length, blocks.width)
        return (block, ZERO) if count == 1 else (looped(block, {name: count}), Expr.of(name))

    def _of_panel(self, sums: View, panel: Expr, blocks: Blocks) -> View:
        shape = self.rows.length, Expr.of(blocks.width)
        return replace(sums, offset=sums.at(ZERO, panel * blocks.width), shape=shape)

    def _weights(self, operands: Operands, panel: Expr) -> Weights:
        assert operands.matmul.packed is not None
        columns = self.columns.shifted(panel * operands.blocks.width)
        return Weights(replace(operands, columns=columns), operands.matmul.packed)

    def _next_block(self, weights: Weights, panel: Expr, deeper: _Loops) -> View | None:
        """Of the panels, to fetch meanwhile."""
        blocks, terms = weights.operands.blocks, weights.operands.terms
        if blocks.left == "in place" or not deeper:
            ahead = weights.following(ZERO, terms.length)
        else:
            count = ceil_div(self.columns.length, blocks.width)
            goes_back = (panel + 1) // count * (1 - _is_last(deeper))
            goes_on = (panel + 1) // count * _is_last(deeper)
            down = goes_back * terms.length - goes_on * terms.start
            ahead = weights.following(1 - goes_back * count, down)
        if not weights.packed.plain:
            return ahead
        # A few rows read the panels as fast as they come, and prefetches get in their way.
        runs = self.facts.minimum(self.facts.maximum(self.sizes.rows - HEIGHT, 0), 1)
        return None if runs == 0 else replace(ahead, shape=(runs, ahead.shape[1]))

    def _ahead(self, operands: Operands, deeper: _Loops) -> View | None:
        """What to fetch meanwhile, where one operand is used too briefly to hide its reading."""
        matmul, blocks, terms = operands.matmul, operands.blocks, operands.terms
        if self.sizes.is_narrow and blocks.left == "in place":
            found = load_in_runs(matmul.left.ops, self.rows.shifted(HEIGHT), terms)
        elif self.sizes.is_low and blocks.right == "packed":
            # After the last block of terms comes the first of the next tile.
            wraps = _is_last(deeper)
            below = replace(terms, start=(terms.start + terms.most) * (1 - wraps))
            found = load_in_runs(
                matmul.right.ops, below, self.columns.shifted(wraps * self.columns.most)
            )
        else:
            return None
        return found and View.of(*found)


def _is_last(loops: _Loops) -> Expr:
    """1 in their last iteration, and else 0."""
    return product((Expr.of(name) + 1) // count for name, count in loops.items())
