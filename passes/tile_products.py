"""Cuts a CPU's matrix products into tiles. `product_sizes.py` chooses how large.

For each tile and each block of terms, the operands are packed unless they can be read where they
are, and `kernel.multiply` adds to the tile's sums. The epilogue then reads those. Packing and the
epilogue are ordinary nests, so they hold whatever was fused, and the schedule vectorises them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Block, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array, Size, array_of
from opc.dialects.base import Op
from opc.dialects.builder import Builder
from opc.dialects.expr import ZERO, Expr, apply, at_least, ceil_div, dense_strides
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import ForOp, IfOp, LoadOp, PanelsOp, ParallelOp, StoreOp
from opc.dialects.signature import fresh_name
from opc.dialects.sources import ConstantOp
from opc.passes.base import FunctionPass, erase_unused
from opc.passes.product_sizes import HEIGHT, Blocks, Sizes, constant_load, prefers_transposed
from opc.passes.products import Factor, Product, ProductNest, chunks_for, copies, has_products
from opc.runtime import targets
from opc.runtime.dtypes import DType
from opc.runtime.targets import Target

_RUNS_AHEAD = 8


@dataclass(frozen=True)
class TileProducts(FunctionPass):
    """Turns matrix products into packed tiles that suit a CPU's registers and caches."""

    name = "tile-products"
    stage = "kernel"

    target: str = "cpu"

    def run(self, func: FuncOp) -> None:
        target, facts, likely = targets.resolve(self.target), func.facts(), func.likely_values()
        for launch in kernel.launches(func):
            nests = [op for op in launch.walk() if isinstance(op, ParallelOp) and has_products(op)]
            if nests and launch.chunks is None:
                launch.chunks = chunks_for(nests, facts)
            for nest in nests:
                _Tiling(ProductNest(nest), launch, target, facts, likely).replace()
        erase_unused(func)
        _share_panels(func)


def _share_panels(func: FuncOp) -> None:
    first: dict[str, PanelsOp] = {}
    for op in [op for op in func.block.ops if isinstance(op, PanelsOp)]:
        if (same := first.setdefault(op.key, op)) is not op:
            op.result.replace_all_uses_with(same.result)
            func.block.erase_op(op)


@dataclass(frozen=True)
class _Span:
    """The part of an axis that one step of a loop over blocks covers."""

    variable: str
    start: Expr
    length: Expr
    most: int

    @property
    def position(self) -> Expr:
        """Where the variable is on the whole axis, now that it counts from `start`."""
        return self.start + Expr.of(self.variable)

    @property
    def axis(self) -> tuple[str, Expr]:
        return self.variable, self.length


@dataclass(frozen=True)
class _View:
    buffer: SSAValue
    offset: Expr
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]

    def emit(self, block: Block) -> SSAValue:
        array = Array(array_of(self.buffer).dtype, self.shape)
        block.add_op(
            op := kernel.ViewOp.make(
                [self.buffer], [array], offset=self.offset, strides=self.strides
            )
        )
        return op.result


def _pitch(elements: int, size: int) -> int:
    """The bytes of a row of scratch: an odd number of cache lines, so that rows do not collide."""
    return (math.ceil(elements * size / 64) | 1) * 64


class _Tiling:
    def __init__(
        self,
        parts: ProductNest,
        launch: kernel.LaunchOp,
        target: Target,
        facts: Facts,
        likely: dict[str, int],
    ) -> None:
        self.parts, self.launch, self.products = parts, launch, parts.products
        around = kernel.loops_around(parts.nest)
        self.taken = {
            *likely,
            *(n for op in launch.walk() if isinstance(op, Op) for n in op.variables()),
        }
        self.likely = dict.fromkeys(self.taken, 0) | likely
        self.facts, self.axes = facts.inside(around), parts.nest.extents
        if prefers_transposed(self.products, self.axes, self.likely):
            order = (*parts.batch, parts.columns, parts.rows)
            self.axes = {name: self.axes[name] for name in order}
            self.products = [replace(p, left=p.right, right=p.left) for p in self.products]
        self.sizes = Sizes(self.products, self.axes, target, self.likely, is_parallel=not around)

        *batch, row, column = self.axes
        loops = {name: self.axes[name] for name in batch}
        self.rows = self._span(row, self.axes[row], self.sizes.height, loops)
        self.columns = self._span(column, self.axes[column], self.sizes.breadth, loops)
        self.tiles = ParallelOp.make(body=(), over=tuple(loops.items()))
        self._scratch: dict[tuple[str, DType], SSAValue] = {}

    def _fresh(self, wanted: str) -> str:
        self.taken.add(name := fresh_name(wanted, self.taken))
        return name

    def _span(self, variable: str, extent: Expr, most: int, loops: dict[str, Expr]) -> _Span:
        """Adds the loop over blocks to `loops`, unless one block is enough."""
        if self.facts.nonnegative(most - extent):
            return _Span(variable, ZERO, extent, most)
        loops[name := self._fresh(f"{variable}_block")] = ceil_div(extent, most)
        start = Expr.of(name) * most
        is_even = extent % most == 0
        return _Span(
            variable,
            start,
            Expr.of(most) if is_even else apply("min", extent - start, Expr.of(most)),
            most,
        )

    def scratch(self, purpose: str, dtype: DType, size: int) -> SSAValue:
        """At least that many bytes. One product after another uses the same for one purpose."""
        array = Array(dtype, (Expr.of(size // dtype.size),))
        old = self._scratch.get((purpose, dtype))
        if old is None or array_of(old).bytes.offset < size:
            new = kernel.ScratchOp.make(results=[array])
            Builder(self.tiles.block, self.tiles.block.first_op).insert(new)
            if old is not None and isinstance(smaller := old.owner, kernel.ScratchOp):
                old.replace_all_uses_with(new.buffer)
                self.tiles.block.erase_op(smaller)
            self._scratch[purpose, dtype] = new.buffer
        return self._scratch[purpose, dtype]

    def replace(self) -> None:
        nest, direct = self.parts.nest, self._destination()
        epilogue = ParallelOp.make(
            body=(), over=tuple(s.axis for s in sorted(self._spans(), key=self._stored_last))
        )
        values: dict[SSAValue, SSAValue] = {}
        for number, product in enumerate(self.products):
            sums = direct or self._sums(product, number)
            self._multiply(product, self.sizes.blocks[number], sums)
            offset = sum(
                (Expr.of(s.variable) * n for s, n in zip(self._spans(), sums.strides, strict=True)),
                ZERO,
            )
            epilogue.block.add_op(
                load := LoadOp.make([sums.buffer], [Array(product.dtype)], offset=offset)
            )
            values[product.result] = load.result
        if direct:
            epilogue.erase()
        else:
            epilogue.block.add_ops(copies(self.parts.epilogue, values, self._positions()))
            self.tiles.block.add_op(epilogue)
        conditions = kernel.nonempty(nest.extents.values(), self.facts)
        Builder.replacing(nest).insert(
            IfOp.make(body=[self.tiles], that=conditions) if conditions else self.tiles
        )
        assert nest.parent is not None
        nest.parent.erase_op(nest)

    def _spans(self) -> tuple[_Span, _Span]:
        return self.rows, self.columns

    def _stored_last(self, span: _Span) -> bool:
        return span.variable == self.parts.columns

    def _positions(self, *more: _Span) -> dict[str, Expr]:
        return {span.variable: span.position for span in (*self._spans(), *more)}

    def _view(self, access: kernel.AccessOp, *spans: _Span) -> _View:
        """The block that an access covers, which must have a stride along each of the spans."""
        offset = access.offset.data.substitute({span.variable: span.start for span in spans})
        strides = tuple(access.stride(span.variable) or ZERO for span in spans)
        return _View(access.buffer, offset, tuple(span.length for span in spans), strides)

    # Sums

    def _sums(self, product: Product, number: int) -> _View:
        size = product.dtype.size
        pitch = _pitch(self.columns.most, size)
        buffer = self.scratch(f"sums {number}", product.dtype, self.rows.most * pitch)
        shape = self.rows.length, self.columns.length
        return _View(buffer, ZERO, shape, (Expr.of(pitch), Expr.of(size)))

    def _destination(self) -> _View | None:
        """Where the sums can go at once, if all that follows is a store into padded rows."""
        store, *others = self.parts.epilogue
        if others or not isinstance(store, StoreOp) or not kernel.is_private(store.buffer):
            return None
        width, size = self.sizes.blocks[0].width, store.element.dtype.size
        needed = ceil_div(self.axes[self.columns.variable], width) * width * size
        pitch = store.stride(self.rows.variable)
        if pitch is None or store.stride(self.columns.variable) != size:
            return None
        return self._view(store, *self._spans()) if self.facts.nonnegative(pitch - needed) else None

    def _multiply(self, product: Product, blocks: Blocks, sums: _View) -> None:
        loops: dict[str, Expr] = {}
        terms = self._span(product.variable, product.depth, blocks.depth, loops)
        adds = tuple(at_least(Expr.of(name), 1) for name in loops) or None
        # With no terms, the one block still clears the sums.
        loops = {name: self.facts.maximum(count, 1) for name, count in loops.items()}
        if loops and not product.depth.is_constant:
            length = apply("min", product.depth - terms.start, Expr.of(terms.most))
            terms = replace(terms, length=length)
        columns, panel = self.columns, {}
        if blocks.right == "constant":
            # One panel at a time is in the order of memory, and stays in L1 for all of the rows.
            panel = {self._fresh("panel"): ceil_div(columns.length, blocks.width)}
            shift = Expr.of(*panel) * blocks.width
            columns = _Span(
                columns.variable, columns.start + shift, Expr.of(blocks.width), blocks.width
            )
            offset = sums.offset + shift * product.dtype.size
            sums = replace(sums, offset=offset, shape=(self.rows.length, columns.length))
        if blocks.right == "constant" and blocks.left == "in place":
            block = self._inside(self.tiles.block, panel | loops)
            left = self._left(block, product, blocks, terms)
        else:
            block = self._inside(self.tiles.block, loops)
            left = self._left(block, product, blocks, terms)
            block = self._inside(block, panel)
        if blocks.right == "constant":
            right = self._constant(product, blocks, terms, columns)
            step = right.strides[1]
            is_next_below = blocks.left == "in place" or not loops
            offset = right.offset + (terms.length * step if is_next_below else right.strides[0])
            run = Expr.of(1), Expr.of(blocks.width) * terms.length
            ahead: _View | None = _View(right.buffer, offset, run, (ZERO, right.strides[2]))
        else:
            right = self._right(block, product, blocks, terms)
            ahead = self._ahead(product, blocks, terms, loops)
        views = [view.emit(block) for view in (ahead, left, right, sums) if view]
        at = product.result.owner.location  # type: ignore[union-attr]
        block.add_op(kernel.MultiplyOp.make(views, at=at, lanes=blocks.lanes, adds=adds))

    def _inside(self, block: Block, loops: Mapping[str, Expr]) -> Block:
        if not loops:
            return block
        block.add_op(loop := ForOp.make(body=(), over=tuple(loops.items())))
        return loop.block

    # Operands

    def _main_load(self, factor: Factor, *spans: _Span) -> tuple[LoadOp, list[_Span]] | None:
        """A load that covers a block in runs, and the spans with that of a run last."""
        for load in (op for op in factor.ops if isinstance(op, LoadOp)):
            strides = [load.stride(span.variable) for span in spans]
            is_plain = load.offset.data.names <= self.likely.keys() and not load.mask
            if is_plain and all(stride is not None and stride != 0 for stride in strides):
                for order in (spans, spans[::-1]):
                    if load.stride(order[-1].variable) == load.element.dtype.size:
                        return load, list(order)
        return None

    def _pack(
        self,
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

    def _left(self, block: Block, product: Product, blocks: Blocks, terms: _Span) -> _View:
        if blocks.left == "in place":
            assert product.left.load is not None
            return self._view(product.left.load, self.rows, terms)
        # It is packed the way that it lies, since either suits the product.
        found, size = self._main_load(product.left, self.rows, terms), product.dtype.size
        outer, inner = found[1] if found else (self.rows, terms)
        pitch = _pitch(inner.most, size)
        buffer = self.scratch("left", product.dtype, outer.most * pitch)
        offset = Expr.of(outer.variable) * pitch + Expr.of(inner.variable) * size
        self._pack(
            block, product.left, (outer.axis, inner.axis), self._positions(terms), buffer, offset
        )
        strides = tuple(Expr.of(pitch if span is outer else size) for span in (self.rows, terms))
        return _View(buffer, ZERO, (self.rows.length, terms.length), strides)

    def _right(self, block: Block, product: Product, blocks: Blocks, terms: _Span) -> _View:
        size, width, columns = product.dtype.size, blocks.width, self.columns
        shape = ceil_div(columns.length, width), terms.length, Expr.of(width)
        if blocks.right == "in place":
            assert product.right.load is not None
            view = self._view(product.right.load, terms, columns)
            return replace(view, shape=shape, strides=(Expr.of(width * size), *view.strides))
        # A transposed block may overhang its last row by a vector.
        pitch = _pitch(math.ceil(terms.most / 16) * 16 * width, size)
        buffer = self.scratch("right", product.dtype, columns.most // width * pitch)
        row = Expr.of(terms.variable) * width * size + Expr.of(columns.variable) * size
        whole = columns.length // width
        if (rest := columns.length - whole * width) != 0:
            # What the last panel has to spare could be slow to multiply, as subnormals are.
            edge = block if rest.is_constant else self._only_if(block, rest)
            edge.add_op(
                clear := ParallelOp.make(
                    body=(), over=(terms.axis, (columns.variable, Expr.of(width)))
                )
            )
            zero = Builder(clear.block).full(0, product.dtype)
            clear.block.add_op(StoreOp.make([buffer, zero.ssa], offset=whole * pitch + row))
            self._pack_panels(edge, product, blocks, terms, None, whole, rest, buffer, pitch)
        if whole != 0:
            panel = self._fresh("panel"), whole
            self._pack_panels(
                block,
                product,
                blocks,
                terms,
                panel,
                Expr.of(panel[0]),
                Expr.of(width),
                buffer,
                pitch,
            )
        return _View(buffer, ZERO, shape, tuple(map(Expr.of, (pitch, width * size, size))))

    def _only_if(self, block: Block, positive: Expr) -> Block:
        block.add_op(check := IfOp.make(body=(), that=(at_least(positive, 1),)))
        return check.block

    def _pack_panels(
        self,
        block: Block,
        product: Product,
        blocks: Blocks,
        terms: _Span,
        loop: tuple[str, Expr] | None,
        number: Expr,
        count: Expr,
        buffer: SSAValue,
        pitch: int,
    ) -> None:
        """Packs the first `count` columns of the panel of that number, for each step of `loop`."""
        size, factor, loops = product.dtype.size, product.right, dict([loop] if loop else [])
        columns = replace(
            self.columns, start=self.columns.start + number * blocks.width, length=count
        )
        variables = self._positions(terms, columns)
        found = self._main_load(factor, terms, columns)
        if found and found[1][-1] is terms and factor.load:
            block = self._inside(block, loops)
            block.add_op(
                kernel.TransposeOp.make(
                    [factor.load.buffer, buffer],
                    offset=factor.load.offset.data.substitute(variables),
                    over=(terms.axis, columns.axis),
                    lanes=min(blocks.lanes, 16),
                    into=(number * pitch, Expr.of(blocks.width * size)),
                )
            )
            return
        axes = [terms.axis, *loops.items(), columns.axis]
        offset = (
            number * pitch
            + (Expr.of(terms.variable) * blocks.width + Expr.of(columns.variable)) * size
        )
        self._pack(block, factor, axes, variables, buffer, offset)

    def _constant(self, product: Product, blocks: Blocks, terms: _Span, columns: _Span) -> _View:
        """One panel of the constant, which is packed when the program is loaded."""
        load = constant_load(product.right, self.axes, product)
        assert load is not None and isinstance(load.buffer.owner, ConstantOp)
        batch = [name for name in self.parts.batch if name in load.offset.data.names]
        names = (*batch, terms.variable, columns.variable)
        extents = *(self.axes[name] for name in batch), product.depth, self.axes[columns.variable]
        shape = (
            *extents[:-2],
            ceil_div(extents[-1], blocks.width),
            product.depth,
            Expr.of(blocks.width),
        )
        op = PanelsOp.make(
            results=[Array(product.dtype, shape)],
            source=load.buffer.owner.key.data,
            offset=load.offset.data.offset,
            shape=tuple(extent.offset for extent in extents),
            strides=tuple((load.stride(name) or ZERO).offset for name in names),
        )
        Builder.replacing(self.launch).insert(op)
        *outer, pitch, step, size = dense_strides(shape, product.dtype.size)
        offset = sum((Expr.of(name) * n for name, n in zip(batch, outer, strict=True)), ZERO)
        offset += columns.start // blocks.width * pitch + terms.start * step
        return _View(op.result, offset, (Expr.of(1), terms.length, shape[-1]), (pitch, step, size))

    def _ahead(
        self, product: Product, blocks: Blocks, terms: _Span, loops: Mapping[str, Expr]
    ) -> _View | None:
        """What to fetch meanwhile: the next block on the right, or else the rows to come."""
        if blocks.left == "in place" and self.columns.most < self.rows.most // 4:
            found = self._main_load(
                product.left, replace(self.rows, start=self.rows.start + HEIGHT), terms
            )
        elif blocks.right == "in place" or not self.sizes.is_low:
            return None
        else:
            # After the last block of terms comes the first of the next tile.
            wraps = next(
                ((Expr.of(name) + 1) // count for name, count in loops.items()), Expr.of(1)
            )
            below = (terms.start + terms.most) * (1 - wraps)
            beside = self.columns.start + wraps * self.columns.most
            spans = replace(terms, start=below), replace(self.columns, start=beside)
            found = self._main_load(product.right, *spans)
        return self._view(found[0], *found[1]) if found else None
