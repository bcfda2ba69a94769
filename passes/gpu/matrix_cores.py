"""The plan for a nest whose matmuls have 16-bit factors, on a GPU with matrix cores.

A block takes a tile of the result, and each of its warps a part of that. In each step through the
depth, the block starts the loads for the next slice of both factors, multiplies the slice that is
in shared memory, and then puts the next there: beside the last, if there is room for both.
"""

from __future__ import annotations

import itertools
import math

from xdsl.ir import SSAValue

from opc.dialects.base import Op
from opc.dialects.expr import ZERO, Expr, at_least, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.kernel import TILE, BarrierOp, ForOp, IfOp, ParallelOp, WarpMatmulOp
from opc.passes.analysis.matmul_nests import Matmul, MatmulNest
from opc.passes.gpu.fragments import Fragments, as_operand, shared_budget, waves_for
from opc.passes.gpu.plan import BLOCK, Variant
from opc.passes.gpu.register_tiles import SUM_BYTES, RegisterTile, Side, TilePlan
from opc.passes.gpu.scratch import matrix, scratch, unrolled
from opc.passes.gpu.staging import Span, Staging, slice_size
from opc.runtime.targets import Target
from opc.runtime.types.dtypes import F32, DType

_LENGTHS = 128, 64, 32, 16
"""Of a tile's sides."""

_SUMS_PER_LOAD = 64
"""Sums that take a term in the time that it takes to load one element of a factor."""


class MatrixCorePlan(TilePlan):
    width = BLOCK

    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int], dtype: DType
    ) -> None:
        super().__init__(nest, target, facts, likely)
        self.parts = parts = MatmulNest(nest)
        self.fragments = layout = Fragments.of(target, dtype)
        lengths, axes = self._lengths(), (parts.rows, parts.columns)
        warps = self._warps(*lengths)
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
        self.deep, self.buffers = self._slices()
        self.waves = waves_for(target)
        self.sizes = [slice_size(layout, length, self.deep) for length in lengths]
        self.common = self.slices = [
            scratch(name, dtype, self.buffers * size, shared=True)
            for name, size in zip(("lefts", "rights"), self.sizes, strict=True)
        ]

    def _lengths(self) -> tuple[int, int]:
        """A larger tile reads less for each multiplication, but may leave processors idle."""
        *batch, rows, columns = map(self.length, self.extents.values())
        least = TILE * TILE * BLOCK // self.target.warp
        most = max(BLOCK * SUM_BYTES // F32.size // len(self.parts.matmuls), least)

        def cost(lengths: tuple[int, int]) -> float:
            down, across = lengths
            tiles = math.prod(batch) * math.ceil(rows / down) * math.ceil(columns / across)
            step = down * across / _SUMS_PER_LOAD + down + across
            return math.ceil(tiles / self.target.cores) * step

        pairs = itertools.product(_LENGTHS, _LENGTHS)
        return min(((a, b) for a, b in pairs if least <= a * b <= most), key=cost)

    def _warps(self, rows: int, columns: int) -> tuple[int, int]:
        """Along each side. The squarest parts load the fewest fragments."""
        count = BLOCK // self.target.warp
        grids = ((down, count // down) for down in (1, 2, 4, 8) if down <= count)
        fitting = [(a, b) for a, b in grids if rows >= a * TILE and columns >= b * TILE]
        return min(fitting, key=lambda grid: rows // grid[0] + columns // grid[1])

    def _slices(self) -> tuple[int, int]:
        """The terms in a slice, and how many slices shared memory holds."""
        layout, depth = self.fragments, max(self.length(x.depth) for x in self.parts.matmuls)

        def fits(deep: int, count: int) -> bool:
            size = sum(slice_size(layout, side.length, deep) for side in self.sides)
            return count * size * layout.dtype.size <= shared_budget(self.target)

        # A shallower slice would read only part of each cache line.
        deep = (
            TILE
            if depth <= TILE
            else 4 * TILE
            if depth > 2 * TILE and fits(4 * TILE, 2)
            else 2 * TILE
        )
        return deep, 2 if fits(deep, 2) else 1

    def build(self, block: int, *, fast: bool) -> Variant:
        assert block == BLOCK, "a kernel with matmuls has no other nest"
        return _Tile(self, is_aligned=fast).variant()


class _Tile(RegisterTile):
    plan: MatrixCorePlan

    def sum(self, matmul: Matmul, sums: SSAValue) -> Op:
        plan, step, steps = self.plan, self.step, ceil_div(matmul.depth, self.deep)
        facts = self.facts.inside({str(step): steps})
        terms = Span(matmul.variable, step * self.deep, self.deep, matmul.depth)
        fetches, views, puts = list[Op](), list[Op](), list[Op]()
        for factor, side, shared, size in zip(
            (matmul.left, matmul.right), plan.sides, plan.slices, plan.sizes, strict=True
        ):
            spans = Span(side.axis, side.start, side.length, plan.extents[side.axis]), terms
            operand = as_operand(factor, plan.fragments.dtype)
            staging = Staging(self, plan.fragments, operand, spans, (shared.buffer, 0), facts)
            fetches += staging.fetch()
            puts += staging.put(facts.mod(step, plan.buffers) * size)
            half, part = self.facts.mod(step + 1, plan.buffers) * size, side.share * side.members
            views.append(staging.tiles(side.axis, half, side.first, part, self.trip * TILE))

        shape = self.rows.share, self.columns.share
        views.append(matrix(sums, ZERO, shape, (shape[1], 1)))
        added = WarpMatmulOp.make([view.results[0] for view in views], at=matmul.location)
        multiply = unrolled({str(self.trip): Expr.of(self.deep // TILE)}, [*views, added])
        has_next = (at_least(steps - 1, step),)
        body = [
            IfOp.make(body=fetches, that=has_next),
            IfOp.make(body=[multiply], that=(at_least(step, 1),)),
            *[BarrierOp.make(width=BLOCK)] * (plan.buffers == 1),
            IfOp.make(body=puts, that=has_next),
            BarrierOp.make(width=BLOCK),
        ]
        # AMD's compiler would unroll a short loop whole, and keep every fragment in registers.
        return ForOp.make(body=body, over=((str(step), steps + 1),), unroll=1)
