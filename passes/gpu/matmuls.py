"""The plan for a nest whose matmuls are left to multiply-adds, one thread at a time.

A block takes a tile of the result, and each of its threads keeps a smaller one in registers. The
block goes through the depth in steps. In each, it starts the loads for the next slice of both
factors, multiplies the slice that is in shared memory, and then computes the next into the other
half of that memory. So the loads have the whole multiplication to arrive, and one barrier serves.

Nothing is padded. What lies past the last row or column reaches only sums that are never stored,
and the last step stops at the depth's end.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Array
from opc.dialects.base import Op
from opc.dialects.expr import Condition, Expr, at_least, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.kernel import BarrierOp, ForOp, IfOp, MultiplyAddOp, ParallelOp, ScratchOp
from opc.passes.analysis.matmul_nests import Factor, Matmul, MatmulNest, copies
from opc.passes.gpu.plan import BLOCK, SHARED_BYTES, WIDEST, Variant
from opc.passes.gpu.register_tiles import SUM_BYTES, RegisterTile, Side, TilePlan
from opc.passes.gpu.scratch import guarded, load, scratch, store, unrolled
from opc.runtime.targets import Feature, Target
from opc.runtime.types.dtypes import DType

_SQUARE = 16
"""The threads of a block stand in a square of this side."""

_SLICE_BYTES = 32
"""Of registers, for a thread's share of a slice of one factor."""

_NEIGHBOURS = 4
"""Threads that load side by side along the depth. More would store into the same banks."""


def _pitch(side: Side, dtype: DType) -> int:
    """Of a slice in shared memory. The gap puts a column's elements in different banks."""
    return side.length + WIDEST // dtype.size


def _width(dtype: DType) -> int:
    """The bytes of registers that a value takes."""
    return max(dtype.size, 4)


class MatmulPlan(TilePlan):
    width = BLOCK

    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
    ) -> None:
        super().__init__(nest, target, facts, likely)
        self.parts = parts = MatmulNest(nest)
        self.dtypes = list(dict.fromkeys(matmul.dtype for matmul in parts.matmuls))
        self.vector = WIDEST // max(map(_width, self.dtypes))
        # Shared memory serves two threads at once if they are 1 or 2 apart and read the same.
        names = [self.fresh(name) for name in ("down", "across", "lower", "right")]
        shape = tuple(map(Expr.of, (_SQUARE // 2, _SQUARE // 2, 2, 2)))
        self.threads = dict(zip(names, shape, strict=True))
        down, across, lower, right = map(Expr.of, names)
        members = down * 2 + lower, across * 2 + right
        axes = parts.rows, parts.columns
        self.tiles, self.sides = [self.fresh(f"{axis}_tile") for axis in axes], []
        for axis, tile, share, member in zip(
            axes, self.tiles, self._shares(), members, strict=True
        ):
            length, lanes = share * _SQUARE, min(share, self.vector)
            start = Expr.of(tile) * length
            self.sides.append(Side(axis, start, length, share, lanes, member, _SQUARE))
        self.deep = self._slice_depth()
        self.slices = {
            dtype: [
                scratch(name, dtype, 2 * self.deep * _pitch(side, dtype), shared=True)
                for name, side in zip(("lefts", "rights"), self.sides, strict=True)
            ]
            for dtype in self.dtypes
        }
        self.common = [op for pair in self.slices.values() for op in pair]

    def _shares(self) -> tuple[int, int]:
        """A larger tile reads less for each multiplication, but may leave processors idle."""
        *batch, rows, columns = map(self.length, self.extents.values())
        each = sum(_width(matmul.dtype) for matmul in self.parts.matmuls)
        most, processors = SUM_BYTES // each, self.target.cores

        def cost(shares: tuple[int, int]) -> int:
            down, across = shares
            tiles = math.ceil(rows / down / _SQUARE) * math.ceil(columns / across / _SQUARE)
            rounds = math.ceil(math.prod(batch) * tiles / processors)
            return rounds * (down * across + 2 * (down + across))

        sizes = 1, 2, 4, 8
        return min(((a, b) for b in sizes[::-1] for a in sizes if a * b <= most), key=cost)

    def _slice_depth(self) -> int:
        longest = max(side.length for side in self.sides)
        by_registers = _SLICE_BYTES * BLOCK * self.vector // WIDEST // longest
        layer = sum(2 * _pitch(side, t) * t.size for side in self.sides for t in self.dtypes)
        depth = max(self.length(matmul.depth) for matmul in self.parts.matmuls)
        fitting = [n for n in (1, 2, 4, 8, 16, 32) if n <= min(by_registers, SHARED_BYTES // layer)]
        return next((n for n in fitting if n >= depth), fitting[-1])

    def build(self, block: int, *, fast: bool) -> Variant:
        assert block == BLOCK, "a kernel with matmuls has no other nest"
        return _Tile(self, is_aligned=fast).variant()


class _Tile(RegisterTile):
    plan: MatmulPlan

    def sum(self, matmul: Matmul, sums: SSAValue) -> list[Op]:
        step, steps = self.step, ceil_div(matmul.depth, self.deep)
        factors = zip(
            (matmul.left, matmul.right),
            self.plan.sides,
            self.plan.slices[matmul.dtype],
            strict=True,
        )
        early, late = zip(*(self._fill(matmul, *factor) for factor in factors), strict=True)

        has_next, has_last = at_least(steps - 1, step), at_least(step, 1)
        left = matmul.depth - (step - 1) * self.deep
        multiplying: list[tuple[tuple[Condition, ...], Expr]] = [((has_last,), Expr.of(self.deep))]
        if self.facts.mod(matmul.depth, self.deep) != 0:
            multiplying = [
                ((has_last, at_least(left, self.deep)), Expr.of(self.deep)),
                ((has_last, at_least(self.deep - 1, left)), left),
            ]
        body = [
            IfOp.make(body=[op for ops in early for op in ops], that=(has_next,)),
            *(
                IfOp.make(body=[self._multiply(matmul, sums, n)], that=that)
                for that, n in multiplying
            ),
            IfOp.make(body=late, that=(has_next,)),
            BarrierOp.make(width=BLOCK),
        ]
        return [ForOp.make(body=body, over=((str(step), steps + 1),))]

    def _layer(self, step: Expr, depth: Expr) -> Expr:
        """Which line of shared memory has this depth of this step's slice."""
        return self.facts.mod(step, 2) * self.deep + depth

    def _multiply(self, matmul: Matmul, sums: SSAValue, depth: Expr) -> Op:
        layer, dtype = self._layer(self.step + 1, Expr.of(matmul.variable)), matmul.dtype
        body, factors = list[Operation](), []
        for side, shared, own in zip(
            self.plan.sides, self.plan.slices[dtype], (self.row, self.column), strict=True
        ):
            kept, lane = self.registers("factors", dtype, side.share), Expr.of(side.axis)
            each = load(shared.buffer, layer * _pitch(side, dtype) + side.index(self.group, lane))
            put = store(kept, self.group * side.lanes + lane, each.result)
            body.append(self.each_vector(side, [each, put]))
            factors.append(load(kept, own))
        operands = [*factors, load(sums, self.own)]
        added = MultiplyAddOp.make([x.result for x in operands], [Array(dtype)], at=matmul.location)
        body.append(self.each_sum([*operands, added, store(sums, self.own, added.result)]))
        # Given more to reorder, AMD's compiler starts every load first, and runs out of registers.
        most = 2 if self.plan.target.has(Feature.HIP) else self.deep
        unroll = min(depth.offset, most) if depth.is_constant else None
        return ForOp.make(body=body, over=((matmul.variable, depth),), unroll=unroll)

    def _fill(
        self, matmul: Matmul, factor: Factor, side: Side, shared: ScratchOp
    ) -> tuple[list[Op], Op]:
        """The loads for a slice of the factor, and the work that puts it in shared memory."""
        plan, k = self.plan, matmul.variable
        lengths = {k: self.deep, side.axis: side.length}
        across, along = sorted(lengths, key=lambda axis: plan.traffic(axis, factor.ops))
        elements = self.deep * side.length
        lanes = min(plan.vector, lengths[along], max(elements // BLOCK, 1))
        rounds = math.ceil(elements / lanes / BLOCK)
        iterations = {str(self.trip): Expr.of(rounds)}
        facts = self.facts.inside({str(self.step): ceil_div(matmul.depth, self.deep), **iterations})

        number, slots = self.trip * BLOCK + self.thread, lengths[along] // lanes
        near = min(slots, _NEIGHBOURS) if along == k else slots
        line = facts.floordiv(number, near)
        slot = facts.floordiv(line, lengths[across]) * near + facts.mod(number, near)
        local = {along: slot * lanes + Expr.of(along), across: facts.mod(line, lengths[across])}
        place = {k: self.step * self.deep + local[k], side.axis: side.start + local[side.axis]}
        ends = {k: matmul.depth, side.axis: plan.extents[side.axis]}

        def over_slice(body: Sequence[Operation]) -> Op:
            count = facts.minimum(ends[along] - place[along] + Expr.of(along), lanes)
            exists = (
                at_least(ends[across] - 1, place[across]),
                at_least(elements // lanes - 1, number),
            )
            vector = ForOp.make(body=body, over=((along, count),), lanes=lanes)
            return unrolled(iterations, guarded(facts, exists, [vector]))

        own, reloads = self.trip * lanes + Expr.of(along), {}
        loads: list[Operation] = []
        made: dict[Operation, Operation] = {}
        for each in self.early_loads(factor, {along, across}):
            kept = self.registers("next", each.element.dtype, rounds * lanes)
            (made[each],) = copies([each], {}, place)
            loads += made[each], store(kept, own, made[each].results[0])
            reloads[each.result] = load(kept, own)
        values: dict[SSAValue, SSAValue] = {x: each.result for x, each in reloads.items()}
        rest = [op for op in factor.ops if op not in made]
        computed = copies(rest, values, place)
        self.align(made | dict(zip(rest, computed, strict=True)), along, lanes)
        at = self._layer(self.step, local[k]) * _pitch(side, matmul.dtype) + local[side.axis]
        put = store(shared.buffer, at, values[factor.value], aligned=along != k)
        return [over_slice(loads)] if loads else [], over_slice([*reloads.values(), *computed, put])
