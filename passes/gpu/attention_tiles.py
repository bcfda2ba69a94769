"""Builds the kernel that `attention.py` has sized.

A lane holds a few rows, and in each a share of the scores and of the features, as `fragments.py`
deals them. A row past the end repeats the last, and is not stored.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import Op
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import ZERO, Expr, at_least, ceil_div, equal
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    TILE,
    AccumulateOp,
    BarrierOp,
    ForOp,
    IfOp,
    LoadOp,
    ReduceOp,
    WarpMatmulOp,
)
from opc.dialects.reductions import COMBINERS, identity
from opc.passes.analysis.attention_nests import AttentionNest, Reduction
from opc.passes.analysis.masks import visible_keys
from opc.passes.analysis.online_softmax import Sweep
from opc.passes.base import simplified_copy
from opc.passes.gpu.attention import AttentionSizes, Slice, padded
from opc.passes.gpu.fragments import as_operand
from opc.passes.gpu.plan import Variant
from opc.passes.gpu.register_tiles import Side, VariantBuilder
from opc.passes.gpu.scratch import fill, guarded, load, matrix, store, unrolled
from opc.passes.gpu.staging import Span, Staging
from opc.runtime.types.dtypes import F32, DType

_Place = tuple[SSAValue, Expr]
"""An element of scratch."""


class AttentionPlan(AttentionSizes):
    def build(self, block: int, *, fast: bool) -> Variant:
        assert block == self.width, "a kernel with attention has no other nest"
        return _Rows(self, is_aligned=fast).variant()


class _Code:
    """Straight-line code for one of a lane's rows, or for a vector of elements in it."""

    def __init__(
        self, parts: AttentionNest, kept: dict[SSAValue, _Place], at: dict[str, Expr], facts: Facts
    ) -> None:
        self.parts, self.kept, self.at, self.facts = parts, kept, at, facts
        self.builder = Builder(Block())
        self.values: dict[SSAValue, SSAValue] = {}

    def copy(self, roots: Iterable[Operation]) -> None:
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
            self.copy([original.owner])  # type: ignore[list-item]
        return Value(self.builder, self.values[original])

    def as_dtype(self, original: SSAValue, dtype: DType) -> Value:
        """A factor that matrix cores take is needed as it was before it was widened."""
        is_widened = isinstance(op := original.owner, CastOp) and op.inputs[0].dtype is dtype
        return self.value(op.operands[0] if is_widened else original).promote(dtype)

    def load(self, place: _Place) -> Value:
        self.builder.insert(op := load(*place))
        return Value(self.builder, op.result)

    def store(self, place: _Place, value: Value, *, is_whole: bool = True) -> None:
        self.builder.insert(store(*place, value.ssa, aligned=is_whole))

    def add(self, op: Op) -> Value:
        self.builder.insert(op)
        return Value(self.builder, op.results[0])

    def ops(self) -> list[Op]:
        block = self.builder.block
        return [block.detach_op(op) for op in list(block.ops) if isinstance(op, Op)]


class _Rows(VariantBuilder):
    """Builds one variant."""

    plan: AttentionPlan

    def __init__(self, plan: AttentionPlan, *, is_aligned: bool) -> None:
        self.parts, self.layout = parts, layout = plan.parts, plan.fragments
        tile, warp, lane_row, self.lane = (
            plan.fresh(x) for x in (f"{parts.row}_tile", "warp", "lane_row", "lane_column")
        )
        self.end, length = plan.extents[parts.row], plan.warps * plan.warp_rows
        axes = {name: plan.extents[name] for name in parts.batch}
        axes[tile] = ceil_div(self.end, length)
        threads = {warp: Expr.of(plan.warps)} | layout.lanes(lane_row, self.lane)
        super().__init__(plan, axes, threads, is_aligned=is_aligned)
        self.share = plan.warp_rows // layout.rows
        self.bands = {str(self.band): Expr.of(self.share)}
        first = Expr.of(warp) * plan.warp_rows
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
        self.kept: dict[SSAValue, _Place] = {}
        """The values that are in scratch."""
        self.queries: dict[tuple[SSAValue, Expr], SSAValue] = {}

    def variant(self) -> Variant:
        body = [op for sweep in self.plan.sweeps for op in _Sweep(self, sweep).ops()]
        exists = at_least(self.end - 1, self.row)
        for width, stores in self.parts.stores.items():
            if width is None:
                code = self.code(self.facts.inside(self.bands).given(exists))
                code.copy(stores)
                once = guarded(code.facts, [equal(Expr.of(self.lane), 0)], code.ops())
                body.append(
                    unrolled(self.bands, guarded(self.facts.inside(self.bands), [exists], once))
                )
            else:
                side = self.features(width)
                vectors = self.vectors(side, width, lambda code, _, x=stores: code.copy(x))
                body.append(
                    unrolled(
                        self.bands, guarded(self.facts.inside(self.bands), [exists], [vectors])
                    )
                )
        return self.finish(body)

    # A lane's elements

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

    def tile(self, name: str, dtype: DType, side: Side) -> _Place:
        """Registers for the lane's share of its warp's rows, by that side."""
        own = self.band * side.share + self.group * side.lanes + Expr.of(side.axis)
        return self.registers(name, dtype, self.share * side.share), own

    def per_row(self, name: str, dtype: DType) -> _Place:
        return self.registers(name, dtype, self.share), self.band

    def filled(self, place: _Place, side: Side, value: float = 0) -> Op:
        return unrolled(self.bands, [self.each_vector(side, fill(*place, value))])

    def view(self, place: _Place, side: Side, *, by_tile: bool = False) -> Op:
        """All of such registers, or the tile of terms that `trip` counts."""
        own = TILE // self.layout.columns
        start, length = (self.trip * own, own) if by_tile else (ZERO, side.share)
        return matrix(place[0], start, (self.share, length), (side.share, 1))

    def code(self, facts: Facts, **at: Expr) -> _Code:
        row = facts.minimum(self.row, self.end - 1)
        return _Code(self.parts, self.kept, {self.parts.row: row, **at}, facts)

    def each_row(self, build: Callable[[_Code], object]) -> Op:
        build(code := self.code(self.facts.inside(self.bands)))
        return unrolled(self.bands, code.ops())

    def vectors(self, side: Side, end: Expr, build: Callable[[_Code, bool], object]) -> Op:
        """A loop over a row's elements up to `end`. `build` is told if its vectors are whole."""
        groups = {str(self.group): Expr.of(side.vectors)}
        facts = self.facts.inside(self.bands | groups | {side.axis: Expr.of(side.lanes)})
        first = side.start + side.index(self.group, ZERO)
        is_whole = facts.mod(end, side.lanes) == 0
        build(code := self.code(facts, **{side.axis: first + Expr.of(side.axis)}), is_whole)
        body = code.ops()
        outside = (op for op in body if not any(x.owner in self.scratch for x in op.operands))
        self.align_freely(list(outside), side.axis, side.lanes)
        count = Expr.of(side.lanes) if is_whole else facts.minimum(end - first, side.lanes)
        vector: list[Op] = [ForOp.make(body=body, over=((side.axis, count),), lanes=side.lanes)]
        if is_whole and facts.mod(end, side.length) != 0:
            vector = guarded(facts, [at_least(end - 1, first)], vector)
        return unrolled(groups, vector)

    def produce(
        self, side: Side, end: Expr, outputs: Sequence[tuple[_Place, SSAValue, float]]
    ) -> list[Op]:
        """Computes values into tiles. Past the end, each has the number that is given with it."""

        def build(code: _Code, is_whole: bool) -> None:
            for place, value, _ in outputs:
                code.store(place, code.as_dtype(value, array_of(place[0]).dtype), is_whole=is_whole)

        is_ragged = self.facts.mod(end, side.length) != 0
        fills = [self.filled(place, side, number) for place, _, number in outputs if is_ragged]
        return [*fills, unrolled(self.bands, [self.vectors(side, end, build)])]

    def across_row(self, kind: str, place: _Place, side: Side | None, *, team: bool) -> Op:
        """Reduces a row of a tile; or with no side, one value. With `team`, other lanes' too."""
        over = ((str(self.group), Expr.of(side.vectors if side else 1)),)
        over += ((side.axis, Expr.of(side.lanes)),) if side else ()
        term, layout = load(*place), self.layout
        step = AccumulateOp.make([term.result], [array_of(term.result)], kind=kind)
        return ReduceOp.make(
            results=[array_of(term.result)],
            body=[term, step],
            over=over,
            lanes=side.lanes if side else None,
            unroll=side.vectors if side else None,
            team=layout.columns if team else None,
            spacing=layout.rows if team and layout.rows == TILE else None,
        )

    def visible(self, sweep: Sweep) -> tuple[Expr, Expr]:
        terms = {x.operands[0]: identity(x.kind, array_of(x.result).dtype) for x in sweep.members}
        ops = self.parts.needed_by(x.owner for x in terms)
        rows = self.parts.row, self.rows.start, self.rows.start + self.rows.length - 1
        return visible_keys(ops, terms, (self.parts.key, sweep.extent), rows, self.facts)


class _Sweep:
    """Builds one loop over the keys, and what comes before and after it."""

    def __init__(self, rows: _Rows, sweep: Sweep) -> None:
        self.rows, self.sweep, self.plan, self.parts = rows, sweep, rows.plan, rows.parts
        facts, keys, (start, end) = rows.facts, rows.plan.keys, rows.visible(sweep)
        self.first = facts.floordiv(start, keys)
        self.steps = facts.maximum(facts.simplify(ceil_div(end, keys)) - self.first, 0)
        self.keys = rows.side(self.parts.key, (self.first + rows.step - 1) * keys, keys)
        """Those that a step multiplies. It fetches the next."""
        self.outputs = [x for x in sweep.members if x in self.parts.widths]
        self.statistics = [x for x in sweep.members if x not in self.parts.widths]
        self.totals = {x: rows.per_row(x.kind, array_of(x.result).dtype) for x in self.statistics}
        """A statistic's is of the lane's own keys, except that the peak's is of all."""
        self.totals |= {x: rows.tile("sums", F32, self._features(x)) for x in self.outputs}
        self.shift = (
            rows.per_row("shift", array_of(sweep.peak.result).dtype) if sweep.peak else None
        )

    def _features(self, matmul: Reduction) -> Side:
        return self.rows.features(self.plan.features[matmul])

    def ops(self) -> list[Op]:
        rows, before, stagings = self.rows, self._prepare(), self._stagings()
        outside = dict(rows.kept)
        step = [*self._scores(stagings), *self._follow_peak(), *self._terms(stagings)]
        rows.kept.clear()
        rows.kept.update(outside)
        staged = list(dict.fromkeys(stagings.values()))
        has_next = (at_least(self.steps - 1, rows.step),)
        body = [
            IfOp.make(body=[op for x in staged for op in x.fetch()], that=has_next),
            IfOp.make(body=step, that=(at_least(rows.step, 1),)),
            BarrierOp.make(width=self.plan.width),
            IfOp.make(body=[op for x in staged for op in x.put(ZERO)], that=has_next),
            BarrierOp.make(width=self.plan.width),
        ]
        loop = ForOp.make(body=body, over=((str(rows.step), self.steps + 1),), unroll=1)
        return [*before, loop, *self._finish()]

    # Before the loop

    def _prepare(self) -> list[Op]:
        rows, made = self.rows, list[Op]()
        for score in self.plan.scores_in(self.sweep):
            if (key := (score.operands[0], score.extent)) not in rows.queries:
                side = self._features(score)
                place = rows.tile("queries", rows.layout.dtype, side)
                made += rows.produce(side, score.extent, [(place, key[0], 0)])
                rows.queries[key] = place[0]
        for value in self._row_values():
            place = rows.per_row("row", array_of(value).dtype)
            made.append(
                rows.each_row(lambda code, x=value, at=place: code.store(at, code.value(x)))
            )
            rows.kept[value] = place
        for x in self.statistics:
            nothing = identity(x.kind, array_of(x.result).dtype)
            made.append(unrolled(rows.bands, fill(*self.totals[x], nothing)))
        made += [unrolled(rows.bands, fill(*self.shift))] if self.shift else []
        return made + [rows.filled(self.totals[x], self._features(x)) for x in self.outputs]

    def _row_values(self) -> list[SSAValue]:
        """What the terms read from memory, or compute from statistics, once for the whole row."""
        parts, kept = self.parts, self.rows.kept
        given = {*kept, *self.sweep.shifts.values(), *(x.result for x in parts.scores)}
        ops = parts.needed_by((x.operands[0].owner for x in self.sweep.members), given)
        read = dict.fromkeys(x for op in ops if parts.key in parts.names[op] for x in op.operands)
        steady = (x for x in read if x.owner in ops and parts.key not in parts.names_of(x))
        return [
            x
            for x in steady
            if array_of(x).dtype.fits_lane
            if any(isinstance(op, LoadOp | ReduceOp) for op in parts.needed_by([x.owner]))
        ]

    def _stagings(self) -> dict[Reduction, Staging]:
        rows, plan, parts, slices = (
            self.rows,
            self.plan,
            self.parts,
            self.plan.slices_in(self.sweep),
        )
        keys = Span(parts.key, self.keys.start + plan.keys, plan.keys, self.sweep.extent)
        made, start = dict[Slice, Staging](), 0
        for each in dict.fromkeys(slices.values()):
            spans = keys, Span(parts.feature, ZERO, padded(each.features), each.features)
            factor = as_operand(parts.factor(each.value), rows.layout.dtype)
            spans = spans[::-1] if each.is_transposed else spans
            made[each] = Staging(
                rows, rows.layout, factor, spans, (plan.shared.buffer, start), rows.facts
            )
            start += plan.size_of(each, plan.keys)
        return {matmul: made[each] for matmul, each in slices.items()}

    # A step

    def _multiply(
        self,
        matmul: Reduction,
        left: tuple[_Place, Side],
        right: Staging,
        sums: tuple[_Place, Side],
    ) -> Op:
        rows, terms, columns = self.rows, left[1], sums[1]
        views = [
            rows.view(*left, by_tile=True),
            right.tiles(columns.axis, ZERO, ZERO, columns.length, rows.trip * TILE),
            rows.view(*sums),
        ]
        added = WarpMatmulOp.make([view.results[0] for view in views], at=matmul.location)
        return unrolled({str(rows.trip): Expr.of(terms.length // TILE)}, [*views, added])

    def _scores(self, stagings: dict[Reduction, Staging]) -> list[Op]:
        rows, made = self.rows, list[Op]()
        for score in self.plan.scores_in(self.sweep):
            rows.kept[score.result] = place = rows.tile("scores", F32, self.keys)
            queries = (rows.queries[score.operands[0], score.extent], ZERO), self._features(score)
            made.append(rows.filled(place, self.keys))
            made.append(self._multiply(score, queries, stagings[score], (place, self.keys)))
        return made

    def _follow_peak(self) -> list[Op]:
        """Raises the maximum so far, and scales what has been summed under the old one."""
        rows, peak, shift = self.rows, self.sweep.peak, self.shift
        if peak is None or shift is None:
            return []
        (term,), dtype = peak.operands, array_of(peak.result).dtype
        logits, scale = rows.tile("logits", dtype, self.keys), rows.per_row("scale", dtype)
        made = rows.produce(self.keys, self.sweep.extent, [(logits, term, -math.inf)])
        rows.kept |= {term: logits} | dict.fromkeys(self.sweep.shifts.values(), shift)

        def raise_peak(code: _Code) -> None:
            old = code.load(self.totals[peak])
            new = old.apply(
                "maximum", code.add(rows.across_row("max", logits, self.keys, team=True))
            )
            # An infinite shift would give NaN, though a later key may yet be visible.
            finite = new.unless(new.apply("isinf"), 0)
            code.store(self.totals[peak], new)
            code.store(shift, finite)
            code.store(scale, (old.unless(old.apply("equal", math.inf), 0) - finite).apply("exp"))

        return [
            *made,
            rows.each_row(raise_peak),
            *(self._scaled(x, scale) for x in self.sweep.shifts),
        ]

    def _scaled(self, member: Reduction, scale: _Place) -> Op:
        rows, total = self.rows, self.totals[member]
        code = rows.code(rows.facts)
        code.store(total, code.load(total) * code.load(scale))
        is_tile = member in self.outputs
        ops = [rows.each_vector(self._features(member), code.ops())] if is_tile else code.ops()
        return unrolled(rows.bands, ops)

    def _terms(self, stagings: dict[Reduction, Staging]) -> list[Op]:
        rows, keys, outputs = self.rows, self.keys, {}
        for x in self.statistics:
            if x is not self.sweep.peak:
                dtype = array_of(x.result).dtype
                outputs[x] = rows.tile("terms", dtype, keys), x.operands[0], identity(x.kind, dtype)
        for x in self.outputs:
            weights = rows.tile("weights", rows.layout.dtype, keys)
            outputs[x] = weights, x.operands[0], 0
        made = rows.produce(keys, self.sweep.extent, list(outputs.values()))
        for x, (place, *_) in outputs.items():
            if x in self.outputs:
                sums = self.totals[x], self._features(x)
                made.append(self._multiply(x, (place, keys), stagings[x], sums))
            else:
                code = rows.code(rows.facts)
                part = code.add(rows.across_row(x.kind, place, keys, team=False))
                code.store(self.totals[x], code.load(self.totals[x]).apply(COMBINERS[x.kind], part))
                made.append(unrolled(rows.bands, code.ops()))
        return made

    # After the loop

    def _finish(self) -> list[Op]:
        rows, made = self.rows, list[Op]()
        for x in self.statistics:
            if x is not self.sweep.peak:
                code = rows.code(rows.facts)
                total = code.add(rows.across_row(x.kind, self.totals[x], None, team=True))
                code.store(self.totals[x], total)
                made.append(unrolled(rows.bands, code.ops()))
        rows.kept |= {x.result: total for x, total in self.totals.items()}
        for shift in dict.fromkeys(self.sweep.shifts.values()):
            scale = rows.per_row("scale", array_of(shift).dtype)
            code = rows.code(rows.facts.inside(rows.bands))
            assert self.shift is not None
            # It is 1, unless the row's own shift is not its maximum, or is infinite.
            factor = (code.load(self.shift) - code.value(shift)).apply("exp")
            if not rows.facts.decide(at_least(self.sweep.extent, 1)):
                factor = factor.unless(code.builder.size(self.sweep.extent).apply("equal", 0), 1)
            code.store(scale, factor)
            made.append(unrolled(rows.bands, code.ops()))
            made += [self._scaled(x, scale) for x, own in self.sweep.shifts.items() if own is shift]
        return made
