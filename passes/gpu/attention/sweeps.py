"""One loop over attention's keys."""

from __future__ import annotations

import math
from collections.abc import Iterable

from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Array, array_of
from opc.dialects.base import Op
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import CastOp, operation
from opc.dialects.expr import ZERO, Expr, at_least, ceil_div
from opc.dialects.kernel import (
    TILE,
    ApproximateExpOp,
    BranchOp,
    FenceOp,
    GroupMatmulOp,
    LoadOp,
    ReduceOp,
    ScratchOp,
    WarpMatmulOp,
    is_shared,
)
from opc.dialects.reductions import COMBINERS, identity
from opc.dialects.sources import FullOp
from opc.passes.analysis.attention_nests import Reduction
from opc.passes.analysis.online_softmax import Sweep
from opc.passes.gpu.attention.rows import Place, Rows
from opc.passes.gpu.attention.sizes import Slice, padded
from opc.passes.gpu.fragments import as_operand
from opc.passes.gpu.register_tiles import Side
from opc.passes.gpu.scratch import fill, unrolled
from opc.passes.gpu.staging import Span, Staging
from opc.runtime.targets import Feature
from opc.runtime.types.dtypes import BOOL, F16, F32

_LAG = 4.0
"""How far the maximum may rise above the shift. Scaling the sums at each rise would cost more."""


class SweepLoop:
    """Builds one loop over the keys, and what comes before and after it."""

    def __init__(self, rows: Rows, sweep: Sweep) -> None:
        self.rows, self.sweep, self.plan, self.parts = rows, sweep, rows.plan, rows.parts
        facts, keys, (start, end) = rows.facts, rows.tiling.keys, rows.visible(sweep)
        self.first = facts.floordiv(start, keys)
        self.steps = facts.maximum(facts.simplify(ceil_div(end, keys)) - self.first, 0)
        self.keys = rows.side(self.parts.key, (self.first + rows.step - 1) * keys, keys)
        """Those that a step multiplies. It fetches the next."""
        self.ring = self.plan.ring(rows.tiling)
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
        if rows.layout.dtype.is_half:
            _approximate(step)
        rows.kept.clear()
        rows.kept.update(outside)
        loop = self.ring.loop(list(dict.fromkeys(stagings.values())), self.steps, step)
        return [*before, loop, *self._finish()]

    # Before the loop

    def _prepare(self) -> list[Op]:
        rows, made = self.rows, list[Op]()
        for score in self.plan.scores_in(self.sweep):
            if (key := (score.operands[0], score.extent)) not in rows.queries:
                side = self._features(score)
                # A warp group cannot keep a factor in registers: `warp_groups.h` says why.
                keep = rows.panels if rows.layout.in_groups else rows.tile
                place = keep("queries", rows.layout.dtype, side)
                made.append(rows.produce(side, score.extent, [(place, key[0], 0)]))
                rows.queries[key] = place[0]
        for value in self._row_values():
            place = rows.per_row("row", array_of(value).dtype)
            code = rows.code(rows.facts.inside(rows.bands))
            code.store(place, code.value(value))
            made.append(unrolled(rows.bands, code.ops()))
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
        keys = Span(
            parts.key, self.keys.start + self.keys.length, self.keys.length, self.sweep.extent
        )
        made, start = dict[Slice, Staging](), 0
        for each in dict.fromkeys(slices.values()):
            spans = keys, Span(parts.feature, ZERO, padded(each.features), each.features)
            factor = as_operand(parts.factor(each.value), rows.layout.dtype)
            spans = spans[::-1] if each.is_transposed else spans
            made[each] = Staging(
                rows, rows.layout, factor, spans, (plan.shared.buffer, start), rows.facts
            )
            start += each.size(rows.tiling)
        return {matmul: made[each] for matmul, each in slices.items()}

    # A step

    def _multiply(
        self,
        matmul: Reduction,
        left: tuple[Place, Side],
        right: Staging,
        sums: tuple[Place, Side],
    ) -> list[Op]:
        rows, terms, columns, at = self.rows, left[1], sums[1], self.ring.ready(self.rows)
        if rows.layout.in_groups:
            panels = right.panels(columns.axis, at, ZERO, columns.length)
            (buffer, _), side = left
            factor = rows.view_of_panels(buffer, side) if is_shared(buffer) else rows.view(*left)
            views = [factor, panels, rows.view(*sums)]
            return [*views, GroupMatmulOp.make([x.results[0] for x in views], at=matmul.location)]
        views = [
            rows.view(*left, by_tile=True),
            right.tiles(columns.axis, at, ZERO, columns.length, rows.trip * TILE),
            rows.view(*sums),
        ]
        added = WarpMatmulOp.make([view.results[0] for view in views], at=matmul.location)
        return [unrolled({str(rows.trip): Expr.of(terms.length // TILE)}, [*views, added])]

    def _scores(self, stagings: dict[Reduction, Staging]) -> list[Op]:
        rows, made = self.rows, list[Op]()
        for score in self.plan.scores_in(self.sweep):
            rows.kept[score.result] = place = rows.tile("scores", F32, self.keys)
            queries = (rows.queries[score.operands[0], score.extent], ZERO), self._features(score)
            made.append(rows.filled(place, self.keys))
            made += self._multiply(score, queries, stagings[score], (place, self.keys))
            made += self._fence()
        return made

    def _fence(self) -> list[Op]:
        """With the smallest tile RDNA's registers are short, and overlapping work would spill."""
        has_wmma = self.plan.target.features & (Feature.WMMA_GFX11 | Feature.WMMA_GFX12)
        return [FenceOp.make()] if has_wmma and self.keys.length == TILE else []

    def _follow_peak(self) -> list[Op]:
        """Raises the maximum so far. If that leaves the shift far behind, the shift follows."""
        rows, peak, shift = self.rows, self.sweep.peak, self.shift
        if peak is None or shift is None:
            return []
        (term,), dtype = peak.operands, array_of(peak.result).dtype
        logits = rows.tile("logits", dtype, self.keys)
        made = rows.produce(self.keys, self.sweep.extent, [(logits, term, -math.inf)])
        rows.kept |= {term: logits} | dict.fromkeys(self.sweep.shifts.values(), shift)

        code = rows.code(rows.facts)
        old, lagging = code.load(self.totals[peak]), code.load(shift)
        new = old.apply("maximum", code.add(rows.across_row("max", logits, self.keys, team=True)))
        code.store(self.totals[peak], new)
        is_first = old.apply("equal", -math.inf)
        moves = code.add(ScratchOp.make(results=[Array(BOOL)])).ssa
        code.store((moves, ZERO), is_first | new.apply("greater", lagging + self._lag()))
        tested = code.ops()

        # An infinite shift would give NaN, though a later key may yet be visible.
        finite = new.unless(new.apply("isinf"), 0)
        code.store(shift, finite)
        scale = (lagging - finite).apply("exp").unless(is_first, 1)
        branch = BranchOp.make([moves], body=[*code.ops(), *self._scaled(self.sweep.shifts, scale)])
        branch.add_region(Region(Block()))
        return [made, unrolled(rows.bands, [*tested, branch])]

    def _lag(self) -> float:
        """It is 0 if float16 weights have another factor, which may leave them no room to grow."""
        weights = (x.operands[0] for x in self.outputs if x in self.sweep.shifts)
        return _LAG if all(map(self._has_room, weights)) else 0.0

    def _has_room(self, weights: SSAValue) -> bool:
        ops = self.parts.needed_by([weights.owner])
        is_float16 = any(isinstance(op, CastOp) and op.array.dtype is F16 for op in ops)
        return not is_float16 or _is_exponential(weights)

    def _scaled(self, members: Iterable[Reduction], scale: Value) -> list[Op]:
        """Multiplies one row of their totals."""
        rows, made = self.rows, list[Op]()
        for member in members:
            code, total = rows.code(rows.facts), self.totals[member]
            code.store(total, code.load(total) * scale)
            is_tile = member in self.outputs
            made += (
                [rows.each_vector(self._features(member), code.ops())] if is_tile else code.ops()
            )
        return made

    def _terms(self, stagings: dict[Reduction, Staging]) -> list[Op]:
        rows, keys, outputs = self.rows, self.keys, {}
        for x in self.statistics:
            if x is not self.sweep.peak:
                dtype = array_of(x.result).dtype
                outputs[x] = rows.tile("terms", dtype, keys), x.operands[0], identity(x.kind, dtype)
        for x in self.outputs:
            weights = rows.tile("weights", rows.layout.dtype, keys)
            outputs[x] = weights, x.operands[0], 0
        made = [rows.produce(keys, self.sweep.extent, outputs.values())]
        for x, (place, *_) in outputs.items():
            if x in self.outputs:
                sums = self.totals[x], self._features(x)
                made += self._fence()
                made += self._multiply(x, (place, keys), stagings[x], sums)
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
            code = rows.code(rows.facts.inside(rows.bands))
            assert self.shift is not None and self.sweep.peak is not None
            # From the shift that was used, to the one that the formula asks for. A row of only
            # -inf took 0, from which the factor could overflow and turn its zeros into NaN.
            is_blind = code.load(self.totals[self.sweep.peak]).apply("equal", -math.inf)
            used = code.load(self.shift).unless(is_blind, -math.inf)
            factor = (used - code.value(shift)).apply("exp")
            if not rows.facts.decide(at_least(self.sweep.extent, 1)):
                factor = factor.unless(code.builder.size(self.sweep.extent).apply("equal", 0), 1)
            members = (x for x, own in self.sweep.shifts.items() if own is shift)
            made.append(unrolled(rows.bands, [*code.ops(), *self._scaled(members, factor)]))
        return made


def _is_exponential(value: SSAValue) -> bool:
    while isinstance(op := value.owner, CastOp):
        value = op.args[0]
    return isinstance(op, operation("exp"))


def _approximate(ops: Iterable[Op]) -> None:
    """For weights that round to 16 bits. Exact arithmetic would take longer than the matmuls."""
    for op in [inner for outer in ops for inner in outer.walk()]:
        if isinstance(op, operation("exp")) and op.array.dtype is F32:
            Rewriter.replace_op(op, ApproximateExpOp.make(op.operands, [op.array], at=op.location))
        elif isinstance(op, operation("divide")) and op.array.dtype is F32:
            x, divisor = Value(Builder.replacing(op), op.args[0]), op.args[1].owner
            if (
                isinstance(divisor, FullOp)
                and 1e-30 < abs(number := divisor.scalar().item()) < 1e30
            ):
                Rewriter.replace_op(op, (), [(x * (1 / number)).ssa])
