"""The plan for a nest that holds matmuls.

A block takes a tile of the result, and each of its threads keeps a smaller one in registers. The
block goes through the depth in steps. In each, it starts the loads for the next slice of both
factors, multiplies the slice that is in shared memory, and then computes the next into the other
half of that memory. So the loads have the whole multiplication to arrive, and one barrier serves.

Nothing is padded. What lies past the last row or column reaches only sums that are never stored,
and the last step stops at the depth's end.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Array, Number, array_of
from opc.dialects.base import Op
from opc.dialects.expr import ZERO, Condition, Expr, at_least, ceil_div, dense_strides, dot
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    BarrierOp,
    ForOp,
    IfOp,
    LoadOp,
    MultiplyAddOp,
    ParallelOp,
    ScratchOp,
    StoreOp,
)
from opc.dialects.sources import FullOp
from opc.passes.analysis.matmul_nests import Factor, Matmul, MatmulNest, copies
from opc.passes.gpu.plan import BLOCK, SHARED_BYTES, WIDEST, Plan, Variant, arithmetic
from opc.runtime.targets import Feature, Target
from opc.runtime.types.dtypes import DType

_SQUARE = 16
"""The threads of a block stand in a square of this side."""

_SUM_BYTES = 256
"""Of registers, for a thread's sums."""

_SLICE_BYTES = 32
"""Of registers, for a thread's share of a slice of one factor."""

_SHORT_EPILOGUE = 8
"""With more arithmetic, a thread's rows share one copy of the code, which compiles far sooner."""

_EARLY = 2
"""The most loads of one factor that start a step ahead."""

_NEIGHBOURS = 4
"""Threads that load side by side along the depth. More would store into the same banks."""


@dataclass(frozen=True)
class _Side:
    """The rows or the columns of a tile."""

    axis: str
    share: int
    """How many of them each thread has."""
    lanes: int
    member: Expr
    """The thread's place in the square."""
    tile: str

    @property
    def length(self) -> int:
        return self.share * _SQUARE

    @property
    def vectors(self) -> int:
        return self.share // self.lanes

    @property
    def start(self) -> Expr:
        return Expr.of(self.tile) * self.length

    def index(self, group: Expr, lane: Expr) -> Expr:
        """Within the tile. Threads take a vector each in turn, so neighbours read neighbours."""
        return (group * _SQUARE + self.member) * self.lanes + lane

    def pitch(self, dtype: DType) -> int:
        """Of a slice in shared memory. The gap puts a column's elements in different banks."""
        return self.length + WIDEST // dtype.size


def _width(dtype: DType) -> int:
    """The bytes of registers that a value takes."""
    return max(dtype.size, 4)


class MatmulPlan(Plan):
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
        down, across, lower, right = index = tuple(map(Expr.of, names))
        self.thread = dot(index, dense_strides(shape, 1))
        members = down * 2 + lower, across * 2 + right
        sides = zip((parts.rows, parts.columns), self._shares(), members, strict=True)
        self.sides = [
            _Side(axis, share, min(share, self.vector), member, self.fresh(f"{axis}_tile"))
            for axis, share, member in sides
        ]
        self.deep = self._slice_depth()
        self.slices = {
            dtype: [
                _scratch(name, dtype, 2 * self.deep * side.pitch(dtype), shared=True)
                for name, side in zip(("lefts", "rights"), self.sides, strict=True)
            ]
            for dtype in self.dtypes
        }
        self.common = [op for pair in self.slices.values() for op in pair]

    def _shares(self) -> tuple[int, int]:
        """A larger tile reads less for each multiplication, but may leave processors idle."""
        *batch, rows, columns = map(self.length, self.extents.values())
        each = sum(_width(matmul.dtype) for matmul in self.parts.matmuls)
        most, processors = _SUM_BYTES // each, self.target.cores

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
        layer = sum(2 * side.pitch(t) * t.size for side in self.sides for t in self.dtypes)
        depth = max(self.length(matmul.depth) for matmul in self.parts.matmuls)
        fitting = [n for n in (1, 2, 4, 8, 16, 32) if n <= min(by_registers, SHARED_BYTES // layer)]
        return next((n for n in fitting if n >= depth), fitting[-1])

    def build(self, block: int, *, fast: bool) -> Variant:
        assert block == BLOCK, "a kernel with matmuls has no other nest"
        return _Tile(self, is_aligned=fast).variant()


class _Tile:
    """Builds one variant."""

    def __init__(self, plan: MatmulPlan, *, is_aligned: bool) -> None:
        self.plan, self.is_aligned, self.deep = plan, is_aligned, plan.deep
        self.rows, self.columns = plan.sides
        self.axes = {name: plan.extents[name] for name in plan.parts.batch}
        self.axes |= {s.tile: ceil_div(plan.extents[s.axis], s.length) for s in plan.sides}
        self.axes |= plan.threads
        self.facts = plan.outside.inside(self.axes)
        self.step, self.trip, self.group, self.band = (
            Expr.of(plan.fresh(name)) for name in ("stage", "trip", "group", "band")
        )
        self.registers: list[ScratchOp] = []
        self.needs: list[tuple[Expr, ...]] = []
        """For the loops that have aligned accesses, what that rests on."""

    def variant(self) -> Variant:
        count, body = self.rows.share * self.columns.share, list[Operation]()
        sums = {m.result: self._registers("sums", m.dtype, count) for m in self.plan.parts.matmuls}
        for matmul in self.plan.parts.matmuls:
            body += self._clear(sums[matmul.result]), self._sum(matmul, sums[matmul.result])
        body.append(self._epilogue(sums))
        nest = ParallelOp.make(body=[*self.registers, *body], over=tuple(self.axes.items()))
        needs = tuple(dict.fromkeys(size for sizes in self.needs for size in sizes))
        return Variant(nest, needs if self.needs else None)

    def _registers(self, name: str, dtype: DType, count: int) -> SSAValue:
        self.registers.append(_scratch(name, dtype, count))
        return self.registers[-1].buffer

    def _align(self, made: Mapping[Operation, Operation], axis: str, lanes: int) -> None:
        runs = dict.fromkeys(self.plan.along(axis, made), axis)
        if self.is_aligned and (needs := self.plan.align(runs, lanes, made)) is not None:
            self.needs.append(needs)

    # A thread's sums

    def _each_sum(self, body: Sequence[Operation]) -> Op:
        """Loops over `_row` and `_column`."""
        return _unrolled(self._bands, [self._each_vector(self.columns, body)])

    def _each_vector(self, side: _Side, body: Sequence[Operation]) -> Op:
        over = (str(self.group), Expr.of(side.vectors)), (side.axis, Expr.of(side.lanes))
        return ForOp.make(body=body, over=over, lanes=side.lanes, unroll=side.vectors)

    @property
    def _bands(self) -> dict[str, Expr]:
        return {
            str(self.band): Expr.of(self.rows.vectors),
            self.rows.axis: Expr.of(self.rows.lanes),
        }

    @property
    def _row(self) -> Expr:
        return self.band * self.rows.lanes + Expr.of(self.rows.axis)

    @property
    def _column(self) -> Expr:
        return self.group * self.columns.lanes + Expr.of(self.columns.axis)

    @property
    def _own(self) -> Expr:
        return self._row * self.columns.share + self._column

    def _clear(self, sums: SSAValue) -> Op:
        dtype = array_of(sums).dtype
        nothing = Number.spell(0.0 if dtype.kind == "f" else 0)
        zero = FullOp.make(results=[Array(dtype)], value=nothing)
        return self._each_sum([zero, _store(sums, self._own, zero.result)])

    def _epilogue(self, sums: Mapping[SSAValue, SSAValue]) -> Op:
        rows, columns, ops = self.rows, self.columns, self.plan.parts.epilogue
        is_rolled = rows.share > 1 and arithmetic(ops) > _SHORT_EPILOGUE
        row = rows.start + rows.index(self.band, Expr.of(rows.axis))
        first = columns.start + columns.index(self.group, ZERO)
        loads = {
            x: _load(kept, self._column if is_rolled else self._own) for x, kept in sums.items()
        }
        place = {rows.axis: row, columns.axis: first + Expr.of(columns.axis)}
        made = copies(ops, {x: load.result for x, load in loads.items()}, place)
        self._align(dict(zip(ops, made, strict=True)), columns.axis, columns.lanes)

        groups = {str(self.group): Expr.of(columns.vectors)}
        facts = self.facts.inside(self._bands | groups)
        count = facts.minimum(self.plan.extents[columns.axis] - first, columns.lanes)
        over = (*groups.items(), (columns.axis, count))
        body = [*loads.values(), *made]
        vectors = ForOp.make(body=body, over=over, lanes=columns.lanes, unroll=columns.vectors)
        stored = _guarded(facts, [at_least(self.plan.extents[rows.axis] - 1, row)], [vectors])
        if not is_rolled:
            return _unrolled(self._bands, stored)
        shifts = map(self._shift, sums.values())
        return ForOp.make(body=[*stored, *shifts], over=tuple(self._bands.items()), unroll=1)

    def _shift(self, sums: SSAValue) -> Op:
        """Brings the next row to the front, since a variable cannot choose among registers."""
        at = self.trip * self.columns.share + self._column
        load = _load(sums, at + self.columns.share)
        moves = self._each_vector(self.columns, [load, _store(sums, at, load.result)])
        return _unrolled({str(self.trip): Expr.of(self.rows.share - 1)}, [moves])

    # The depth

    def _sum(self, matmul: Matmul, sums: SSAValue) -> Op:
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
        return ForOp.make(body=body, over=((str(step), steps + 1),))

    def _layer(self, step: Expr, depth: Expr) -> Expr:
        """Which line of shared memory has this depth of this step's slice."""
        return self.facts.mod(step, 2) * self.deep + depth

    def _multiply(self, matmul: Matmul, sums: SSAValue, depth: Expr) -> Op:
        layer, dtype = self._layer(self.step + 1, Expr.of(matmul.variable)), matmul.dtype
        body, factors = list[Operation](), []
        for side, shared, own in zip(
            self.plan.sides, self.plan.slices[dtype], (self._row, self._column), strict=True
        ):
            kept, lane = self._registers("factors", dtype, side.share), Expr.of(side.axis)
            load = _load(shared.buffer, layer * side.pitch(dtype) + side.index(self.group, lane))
            store = _store(kept, self.group * side.lanes + lane, load.result)
            body.append(self._each_vector(side, [load, store]))
            factors.append(_load(kept, own))
        operands = [*factors, _load(sums, self._own)]
        added = MultiplyAddOp.make([x.result for x in operands], [Array(dtype)], at=matmul.location)
        body.append(self._each_sum([*operands, added, _store(sums, self._own, added.result)]))
        # Given more to reorder, AMD's compiler starts every load first, and runs out of registers.
        most = 2 if self.plan.target.has(Feature.HIP) else self.deep
        unroll = min(depth.offset, most) if depth.is_constant else None
        return ForOp.make(body=body, over=((matmul.variable, depth),), unroll=unroll)

    def _fill(
        self, matmul: Matmul, factor: Factor, side: _Side, shared: ScratchOp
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

        number, slots = self.trip * BLOCK + plan.thread, lengths[along] // lanes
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
            return _unrolled(iterations, _guarded(facts, exists, [vector]))

        own, reloads = self.trip * lanes + Expr.of(along), {}
        loads: list[Operation] = []
        made: dict[Operation, Operation] = {}
        for load in list(self._early(factor, {along, across}))[:_EARLY]:
            kept = self._registers("next", load.element.dtype, rounds * lanes)
            (made[load],) = copies([load], {}, place)
            loads += made[load], _store(kept, own, made[load].results[0])
            reloads[load.result] = _load(kept, own)
        values: dict[SSAValue, SSAValue] = {x: load.result for x, load in reloads.items()}
        rest = [op for op in factor.ops if op not in made]
        computed = copies(rest, values, place)
        self._align(made | dict(zip(rest, computed, strict=True)), along, lanes)
        at = self._layer(self.step, local[k]) * side.pitch(matmul.dtype) + local[side.axis]
        put = _store(shared.buffer, at, values[factor.value], aligned=along != k)
        return [over_slice(loads)] if loads else [], over_slice([*reloads.values(), *computed, put])

    def _early(self, factor: Factor, axes: set[str]) -> Iterator[LoadOp]:
        """The loads that are new in each slice, and whose places rest on no other load."""
        for op in factor.ops:
            if isinstance(op, LoadOp) and op.element.dtype.fits_lane and axes <= self.plan.uses[op]:
                if not any(self.plan.data_indices.keys() & e.names for e in op.expressions()):
                    yield op


def _scratch(name: str, dtype: DType, count: int, *, shared: bool = False) -> ScratchOp:
    op = ScratchOp.make(results=[Array(dtype, (Expr.of(count),))], shared=shared or None)
    op.buffer.name_hint = name
    return op


def _load(scratch: SSAValue, at: Expr) -> LoadOp:
    dtype = array_of(scratch).dtype
    return LoadOp.make([scratch], [Array(dtype)], offset=at * dtype.size, aligned=True)


def _store(scratch: SSAValue, at: Expr, value: SSAValue, *, aligned: bool = True) -> StoreOp:
    offset = at * array_of(scratch).dtype.size
    return StoreOp.make([scratch, value], offset=offset, aligned=aligned or None)


def _unrolled(counts: Mapping[str, Expr], body: Sequence[Operation]) -> Op:
    most = max(count.offset for count in counts.values())
    return ForOp.make(body=body, over=tuple(counts.items()), unroll=most)


def _guarded(facts: Facts, conditions: Sequence[Condition], body: list[Op]) -> list[Op]:
    unsure = tuple(condition for condition in conditions if not facts.decide(condition))
    return [IfOp.make(body=body, that=unsure)] if unsure else body
