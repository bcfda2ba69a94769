"""The plan for a nest whose matmuls have 16-bit factors, on a GPU with matrix cores.

A block takes a tile of the result, and each of its warps a part of that. In each step through the
depth, the block starts the loads for a later slice of both factors, and multiplies one that is in
shared memory already.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

from xdsl.ir import SSAValue

from opc.dialects.base import Op
from opc.dialects.expr import ZERO, Expr, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    PANEL,
    TILE,
    GroupMatmulOp,
    LoadOp,
    PairSumsOp,
    ParallelOp,
    ViewOp,
    WarpMatmulOp,
)
from opc.passes.analysis.matmul_nests import Factor, Matmul, MatmulNest
from opc.passes.gpu.fragments import GROUP, Fragments, as_operand, shared_budget, waves_for
from opc.passes.gpu.plan import BLOCK, WIDEST, Plan, Variant
from opc.passes.gpu.register_tiles import SUM_BYTES, RegisterTile, Side, TilePlan
from opc.passes.gpu.scratch import matrix, scratch, unrolled
from opc.passes.gpu.staging import Ring, Span, Staging, slice_size
from opc.runtime.targets import Feature, Target
from opc.runtime.types.dtypes import F32, DType

_LENGTHS = 128, 64, 32, 16
"""Of a tile's sides."""

_SUMS_PER_LOAD = 64
"""Sums that take a term in the time that it takes to load one element of a factor."""

_MOST_IN_GROUPS = 4
"""The matmuls of one kernel whose sums fit in a warp group's registers."""


class MatrixCorePlan(TilePlan):
    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int], dtype: DType
    ) -> None:
        super().__init__(nest, target, facts, likely)
        self.parts = parts = MatmulNest(nest)
        self.fragments = layout = self._fragments(dtype)
        lengths, axes = self._lengths(), (parts.rows, parts.columns)
        warps = self._warps(*lengths)
        self.width = math.prod(warps) * target.warp
        warp_names = [self.fresh(name) for name in ("warp_row", "warp_column")]
        lane_names = [self.fresh(name) for name in ("lane_row", "lane_column")]
        self.threads = dict(zip(warp_names, map(Expr.of, warps), strict=True))
        self.threads |= layout.lanes(*lane_names)
        self.tiles, self.sides = [self.fresh(f"{axis}_tile") for axis in axes], []
        for k, (members, lanes) in enumerate(((layout.rows, 1), (layout.columns, layout.run))):
            start, part = Expr.of(self.tiles[k]) * lengths[k], lengths[k] // warps[k]
            member, first = Expr.of(lane_names[k]), Expr.of(warp_names[k]) * part
            self.sides.append(
                Side(axes[k], start, lengths[k], part // members, lanes, member, members, first)
            )
        # Two columns from each of a row's lanes would store only half of a sector of 32 bytes.
        self.pairs_sums = target.has(Feature.MMA_SYNC)
        if self.pairs_sums:
            lane = self.sides[1].member
            self.sides[1] = replace(self.sides[1], lanes=4, member=lane % 2 * 2 + lane // 2)
        (self.deep, self.ring), self.waves = self._slices(), self._waves()
        self.shared = scratch("slices", dtype, self.ring.slots * self.ring.size, shared=True)
        self.common = [self.shared]

    def _fragments(self, dtype: DType) -> Fragments:
        return Fragments.of(self.target, dtype)

    def _waves(self) -> int | None:
        return waves_for(self.target)

    def _tiles(self) -> Iterable[tuple[int, int]]:
        """The rows and columns of those that give each warp some sums, and not too many."""
        least = TILE * TILE * BLOCK // self.target.warp
        most = max(BLOCK * SUM_BYTES // F32.size // len(self.parts.matmuls), least)
        return ((a, b) for a, b in itertools.product(_LENGTHS, _LENGTHS) if least <= a * b <= most)

    def _lengths(self) -> tuple[int, int]:
        """A larger tile reads less for each multiplication, but may leave processors idle."""
        *batch, rows, columns = map(self.length, self.extents.values())

        def cost(lengths: tuple[int, int]) -> float:
            down, across = lengths
            tiles = math.prod(batch) * math.ceil(rows / down) * math.ceil(columns / across)
            step = down * across / _SUMS_PER_LOAD + down + across
            return math.ceil(tiles / self.target.cores) * step

        return min(self._tiles(), key=cost)

    def _warps(self, rows: int, columns: int) -> tuple[int, int]:
        """Along each side. The squarest parts load the fewest fragments."""
        count = BLOCK // self.target.warp
        grids = ((down, count // down) for down in (1, 2, 4, 8) if down <= count)
        fitting = [(a, b) for a, b in grids if rows >= a * TILE and columns >= b * TILE]
        return min(fitting, key=lambda grid: rows // grid[0] + columns // grid[1])

    def _slices(self) -> tuple[int, Ring]:
        """The terms in a slice, and the shared memory for the slices."""
        layout, depth = self.fragments, max(self.length(x.depth) for x in self.parts.matmuls)

        def size(deep: int) -> int:
            return sum(slice_size(layout, side.length, deep) for side in self.sides)

        def fits_twice(deep: int) -> bool:
            return 2 * size(deep) * layout.dtype.size <= shared_budget(self.target)

        # A shallower slice would read only part of each cache line.
        deep = (
            TILE
            if depth <= TILE
            else 4 * TILE
            if depth > 2 * TILE and fits_twice(4 * TILE)
            else 2 * TILE
        )
        return deep, Ring(size(deep), slots=2 if fits_twice(deep) else 1)

    def build(self, block: int, *, fast: bool) -> Variant:
        assert block == self.width, "a kernel with matmuls has no other nest"
        return _Tile(self, is_aligned=fast).variant()


class WarpGroupPlan(MatrixCorePlan):
    """Each warp has one tile of rows, and all of the columns."""

    def _fragments(self, dtype: DType) -> Fragments:
        return super()._fragments(dtype).for_groups()

    def _tiles(self) -> Iterable[tuple[int, int]]:
        widths = (2 * PANEL, PANEL) if len(self.parts.matmuls) == 1 else (PANEL,)
        return itertools.product((2 * GROUP * TILE, GROUP * TILE), widths)

    def _warps(self, rows: int, columns: int) -> tuple[int, int]:
        return rows // TILE, 1

    def _slices(self) -> tuple[int, Ring]:
        """A copy has two steps in which to arrive."""
        size = sum(side.length for side in self.sides) * PANEL
        depths = [matmul.depth for matmul in self.parts.matmuls]
        steps = max(math.ceil(n.offset / PANEL) if n.is_constant else 3 for n in depths)
        return PANEL, Ring(size, slots=min(max(steps, 1), 3), lag=2)

    def _waves(self) -> int | None:
        """So that two of the largest blocks fit, and one multiplies as the other waits."""
        return 4 if len(self.parts.matmuls) <= 2 and self.width == BLOCK else None


def plan_for(
    nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int], dtype: DType
) -> MatrixCorePlan:
    """Warp groups are faster, if the matmuls fill their larger tiles and can feed them."""
    given = nest, target, facts, likely
    in_groups = target.has(Feature.WGMMA) and _suits_groups(Plan(*given), MatmulNest(nest))
    return (WarpGroupPlan if in_groups else MatrixCorePlan)(*given, dtype)


def _suits_groups(plan: Plan, parts: MatmulNest) -> bool:
    sizes = {axis: plan.extents[axis] for axis in (parts.rows, parts.columns)}
    lengths = map(plan.length, (*sizes.values(), *(x.depth for x in parts.matmuls)))
    if len(parts.matmuls) > _MOST_IN_GROUPS or min(lengths) <= PANEL // 2:
        return False
    axes = [*sizes, *(x.variable for x in parts.matmuls)]
    return any(_is_in_vectors(plan, f, axes) for x in parts.matmuls for f in (x.left, x.right))


def _is_in_vectors(plan: Plan, factor: Factor, axes: list[str]) -> bool:
    """Whether its lines are likely to be whole vectors apart."""
    loads = [op for op in factor.ops if isinstance(op, LoadOp)]
    strides = ((op.stride(axis), op.element.dtype.size) for op in loads for axis in axes)
    steps = ((abs(x.evaluate(plan.likely)), size) for x, size in strides if x is not None)
    return all(step == size or step % WIDEST == 0 for step, size in steps)


class _Tile(RegisterTile):
    plan: MatrixCorePlan

    def sum(self, matmul: Matmul, sums: SSAValue) -> list[Op]:
        plan, steps = self.plan, ceil_div(matmul.depth, self.deep)
        facts = self.facts.inside({str(self.step): steps})
        terms = Span(matmul.variable, self.step * self.deep, self.deep, matmul.depth)
        stagings, start = list[Staging](), 0
        for factor, side in zip((matmul.left, matmul.right), plan.sides, strict=True):
            spans = Span(side.axis, side.start, side.length, plan.extents[side.axis]), terms
            operand, place = as_operand(factor, plan.fragments.dtype), (plan.shared.buffer, start)
            stagings.append(Staging(self, plan.fragments, operand, spans, place, facts))
            start += slice_size(plan.fragments, side.length, self.deep)
        loop = plan.ring.loop(stagings, steps, self._multiply(matmul, stagings, sums))
        if not plan.pairs_sums:
            return [loop]
        return [loop, total := self._view(sums), PairSumsOp.make([total.result])]

    def _view(self, sums: SSAValue) -> ViewOp:
        return matrix(sums, ZERO, (self.rows.share, self.columns.share), (self.columns.share, 1))

    def _multiply(self, matmul: Matmul, stagings: list[Staging], sums: SSAValue) -> list[Op]:
        at, rows, columns = self.plan.ring.ready(self), self.rows, self.columns
        total = self._view(sums)
        if self.plan.fragments.in_groups:
            first = self.facts.floordiv(rows.first, GROUP * TILE) * GROUP * TILE
            left = stagings[0].panels(rows.axis, at, first, GROUP * TILE)
            views = [left, stagings[1].panels(columns.axis, at, ZERO, columns.length), total]
            return [*views, GroupMatmulOp.make([x.result for x in views], at=matmul.location)]
        views = [
            staging.tiles(side.axis, at, side.first, side.share * side.members, self.trip * TILE)
            for staging, side in zip(stagings, (rows, columns), strict=True)
        ]
        added = WarpMatmulOp.make([x.result for x in (*views, total)], at=matmul.location)
        return [unrolled({str(self.trip): Expr.of(self.deep // TILE)}, [*views, total, added])]
