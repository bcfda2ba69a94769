"""A lane's rows of attention, and the loops over its elements in them.

A lane holds a few rows, and in each a share of the scores and of the features, as `fragments.py`
deals them. A row past the end repeats the last, and is not stored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.attributes import Array, array_of
from opc.dialects.base import Op
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import ZERO, Expr, at_least, ceil_div, equal
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    PANEL,
    TILE,
    AccumulateOp,
    BarrierOp,
    ForOp,
    LoadOp,
    ReduceOp,
    is_shared,
)
from opc.dialects.reductions import identity
from opc.dialects.sources import SizeOp
from opc.passes.analysis.attention_nests import AttentionNest
from opc.passes.analysis.masks import visible_keys
from opc.passes.analysis.online_softmax import Sweep
from opc.passes.base import simplified_copy
from opc.passes.gpu.attention.sizes import AttentionSizes, Tiling, padded
from opc.passes.gpu.register_tiles import Side, VariantBuilder
from opc.passes.gpu.scratch import fill, guarded, load, matrix, scratch, store, unrolled
from opc.runtime.types.dtypes import I32, DType

Place = tuple[SSAValue, Expr]
"""An element of scratch."""


class Code:
    """Straight-line code for one of a lane's rows, or for a vector of elements in it."""

    def __init__(
        self, parts: AttentionNest, kept: dict[SSAValue, Place], at: dict[str, Expr], facts: Facts
    ) -> None:
        self.parts, self.kept, self.at, self.facts = parts, kept, at, facts
        self.builder = Builder(Block())
        self.values: dict[SSAValue, SSAValue] = {}

    def copy(self, roots: Iterable[object]) -> None:
        """Those of the nest's operations, and all that they need which is not kept in scratch."""
        for op in self.parts.needed_by(roots, self.kept.keys() | self.values.keys()):
            if op not in self._indices:
                for x in filter(self.kept.__contains__, op.operands):
                    self.value(x)
                self.builder.insert(simplified_copy(op, self.values, self.at, self.facts))

    @property
    def _indices(self) -> set[Operation]:
        defined = {x for op in self.builder.block.ops if isinstance(op, Op) for x in op.defines()}
        return {self.parts.indices[name] for name in defined}

    def value(self, original: SSAValue) -> Value:
        if original in self.kept and original not in self.values:
            self.values[original] = self.load(self.kept[original]).ssa
        if original not in self.values:
            self.copy([original.owner])
        return Value(self.builder, self.values[original])

    def as_dtype(self, original: SSAValue, dtype: DType) -> Value:
        """A factor that matrix cores take is needed as it was before it was widened."""
        if isinstance(op := original.owner, CastOp) and op.inputs[0].dtype is dtype:
            original = op.args[0]
        return self.value(original).promote(dtype)

    def load(self, place: Place) -> Value:
        self.builder.insert(op := load(*place))
        return Value(self.builder, op.result)

    def store(self, place: Place, value: Value) -> None:
        self.builder.insert(store(*place, value.ssa, swizzled=is_shared(place[0])))

    def add(self, op: Op) -> Value:
        self.builder.insert(op)
        return Value(self.builder, op.results[0])

    def ops(self) -> list[Op]:
        """Takes out those that have been built so far."""
        built = [op for op in self.builder.block.ops if isinstance(op, Op)]
        for op in built:
            self.builder.block.detach_op(op)
        return built


class Rows(VariantBuilder):
    """Builds one variant, but for its sweeps."""

    plan: AttentionSizes

    def __init__(self, plan: AttentionSizes, tiling: Tiling, *, is_aligned: bool) -> None:
        self.parts, self.layout = parts, layout = plan.parts, tiling.fragments
        tile, warp, lane_row, self.lane = (
            plan.fresh(x) for x in (f"{parts.row}_tile", "warp", "lane_row", "lane_column")
        )
        self.end, length = plan.extents[parts.row], tiling.warps * tiling.warp_rows
        axes = {name: plan.extents[name] for name in parts.batch}
        axes[tile] = ceil_div(self.end, length)
        threads = {warp: Expr.of(tiling.warps)} | layout.lanes(lane_row, self.lane)
        super().__init__(plan, axes, threads, is_aligned=is_aligned)
        self.tiling = tiling
        self.share = tiling.warp_rows // layout.rows
        self.bands = {str(self.band): Expr.of(self.share)}
        first = Expr.of(warp) * tiling.warp_rows
        self.rows = Side(
            parts.row,
            Expr.of(tile) * length,
            length,
            self.share,
            1,
            Expr.of(lane_row),
            layout.rows,
            first,
        )
        # The blocks that have the most keys to see start first, so that none is left to run alone.
        if any(tile in self.visible(sweep)[1].names for sweep in plan.sweeps):
            self.rows = replace(self.rows, start=(axes[tile] - 1 - Expr.of(tile)) * length)
        self.row = self.rows.start + self.rows.index(self.band, ZERO)
        self.kept: dict[SSAValue, Place] = {}
        """The values that are in scratch."""
        self.queries: dict[tuple[SSAValue, Expr], SSAValue] = {}

    def stores(self) -> Iterator[Op]:
        exists, facts = at_least(self.end - 1, self.row), self.facts.inside(self.bands)
        for width, stores in self.parts.stores.items():
            if width is not None:
                body = [self._store_features(width, stores)]
                yield unrolled(self.bands, guarded(facts, [exists], body))
        if stores := self.parts.stores.get(None, []):
            # A row's lanes agree, so all may store. Over an old value one does, once all have it.
            loaded = {op.buffer for op in self.parts.ops if isinstance(op, LoadOp)}
            if overwrites := any(op.buffer in loaded for op in stores):
                yield BarrierOp.make(width=self.plan.target.warp)
            (code := self.code(facts.given(exists))).copy(stores)
            tests = [exists, *[equal(Expr.of(self.lane), 0)] * overwrites]
            yield unrolled(self.bands, guarded(facts, tests, code.ops()))

    def side(self, axis: str, start: Expr, length: int) -> Side:
        layout = self.layout
        return Side(
            axis,
            start,
            length,
            length // layout.columns,
            layout.run,
            Expr.of(self.lane),
            layout.columns,
        )

    def features(self, count: Expr) -> Side:
        return self.side(self.parts.feature, ZERO, padded(count))

    def tile(self, name: str, dtype: DType, side: Side) -> Place:
        """Registers for the lane's share of its warp's rows, by that side."""
        own = self.band * side.share + self.group * side.lanes + Expr.of(side.axis)
        return self.registers(name, dtype, self.share * side.share), own

    def panels(self, name: str, dtype: DType, side: Side) -> Place:
        """The same in shared memory, for all of the block's rows, as a warp group reads them."""
        count = self.rows.length * side.length
        self.scratch.append(shared := scratch(name, dtype, count, shared=True))
        facts = self.facts.inside({str(self.group): Expr.of(side.vectors)})
        row, first = self.rows.index(self.band, ZERO), side.index(self.group, ZERO)
        line = facts.floordiv(first, PANEL) * self.rows.length + row
        return shared.buffer, line * PANEL + facts.mod(first, PANEL) + Expr.of(side.axis)

    def view_of_panels(self, buffer: SSAValue, side: Side) -> Op:
        return matrix(buffer, ZERO, (self.rows.length, side.length), (PANEL, 1))

    def per_row(self, name: str, dtype: DType) -> Place:
        return self.registers(name, dtype, self.share), self.band

    def filled(self, place: Place, side: Side, value: float = 0) -> Op:
        return unrolled(self.bands, [self.each_vector(side, fill(*place, value))])

    def view(self, place: Place, side: Side, *, by_tile: bool = False) -> Op:
        """All of such registers, or the tile of terms that `trip` counts."""
        own = TILE // self.layout.columns
        start, length = (self.trip * own, own) if by_tile else (ZERO, side.share)
        return matrix(place[0], start, (self.share, length), (side.share, 1))

    def code(self, facts: Facts, **at: Expr) -> Code:
        row = facts.minimum(self.row, self.end - 1)
        return Code(self.parts, self.kept, {self.parts.row: row, **at}, facts)

    def _vector_code(self, side: Side, index: Callable[[Facts, Expr], Expr]) -> tuple[Code, Expr]:
        """For one vector of a row, and where that starts. `index` says what its lanes read."""
        vectors = {str(self.group): Expr.of(side.vectors), side.axis: Expr.of(side.lanes)}
        facts, first = (
            self.facts.inside(self.bands | vectors),
            side.start + side.index(self.group, ZERO),
        )
        return self.code(facts, **{side.axis: index(facts, first)}), first

    def _aligned(self, code: Code, side: Side) -> list[Op]:
        ops = code.ops()
        outside = [op for op in ops if not any(x.owner in self.scratch for x in op.operands)]
        self.align_freely(outside, side.axis, side.lanes)
        return ops

    def _store_features(self, width: Expr, stores: Iterable[Op]) -> Op:
        side = self.features(width)
        code, first = self._vector_code(side, lambda _, first: first + Expr.of(side.axis))
        code.copy(stores)
        over = (
            (str(self.group), Expr.of(side.vectors)),
            (side.axis, code.facts.minimum(width - first, side.lanes)),
        )
        return ForOp.make(
            body=self._aligned(code, side), over=over, lanes=side.lanes, unroll=side.vectors
        )

    def produce(
        self, side: Side, end: Expr, outputs: Iterable[tuple[Place, SSAValue, float]]
    ) -> Op:
        """Computes values into tiles. Past the end, each has the number that is given with it.

        Lanes there repeat an earlier one's work, since branches would cost more registers.
        """
        lane, is_ragged = Expr.of(side.axis), self.facts.mod(end, side.length) != 0

        def index(facts: Facts, first: Expr) -> Expr:
            if facts.mod(end, side.lanes) != 0:
                return facts.minimum(first + lane, end - 1)
            return (facts.minimum(first, end - side.lanes) if is_ragged else first) + lane

        code, first = self._vector_code(side, index)
        for place, original, number in outputs:
            value = code.as_dtype(original, array_of(place[0]).dtype)
            if is_ragged:
                beyond = code.builder.make(SizeOp, (), Array(I32), value=first + lane - end)
                value = beyond.apply("less", 0).where(value, code.builder.full(number, value.dtype))
            code.store(place, value)
        return unrolled(self.bands, [self.each_vector(side, self._aligned(code, side))])

    def across_row(self, kind: str, place: Place, side: Side | None, *, team: bool) -> Op:
        """Reduces a row of a tile; or with no side, one value. With `team`, other lanes' too."""
        over = (
            {str(self.group): side.vectors, side.axis: side.lanes} if side else {str(self.group): 1}
        )
        term, layout = load(*place), self.layout
        step = AccumulateOp.make([term.result], [array_of(term.result)], kind=kind)
        return ReduceOp.make(
            results=[array_of(term.result)],
            body=[term, step],
            over=tuple((name, Expr.of(count)) for name, count in over.items()),
            lanes=side.lanes if side else None,
            unroll=side.vectors if side else None,
            team=layout.columns if team else None,
            spacing=layout.rows if team and layout.rows == TILE else None,
        )

    def visible(self, sweep: Sweep) -> tuple[Expr, Expr]:
        pairs = {(x.operands[0], identity(x.kind, array_of(x.result).dtype)) for x in sweep.members}
        if len(terms := dict(pairs)) < len(pairs):  # No value is the identity of two kinds.
            return ZERO, sweep.extent
        ops = self.parts.needed_by(x.owner for x in terms)
        rows = self.parts.row, self.rows.start, self.rows.start + self.rows.length - 1
        return visible_keys(ops, terms, (self.parts.key, sweep.extent), rows, self.facts)
