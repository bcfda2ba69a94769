"""What the plans for matmuls share: a block takes a tile of the result, and each of its threads
keeps some of the sums in registers, from which it computes the epilogue."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from opc.dialects.base import Op
from opc.dialects.expr import ZERO, Expr, at_least, ceil_div, dense_strides, dot
from opc.dialects.kernel import ForOp, LoadOp, ParallelOp, ScratchOp
from opc.passes.analysis.matmul_nests import Factor, Matmul, MatmulNest, copies
from opc.passes.gpu.plan import Plan, Variant, arithmetic
from opc.passes.gpu.scratch import fill, guarded, load, scratch, store, unrolled
from opc.runtime.types.dtypes import DType

SUM_BYTES = 256
"""Of registers, for a thread's sums."""

_SHORT_EPILOGUE = 8
"""With more arithmetic, a thread's rows share one copy of the code, which compiles far sooner."""

_EARLY = 2
"""The most loads of one factor that start a step ahead."""


@dataclass(frozen=True)
class Side:
    """The rows or the columns of a block's tile. Threads take a vector of them each, in turn."""

    axis: str
    start: Expr
    length: int
    share: int
    """How many of them each thread has."""
    lanes: int
    member: Expr
    """The thread's place among the `members` that take turns."""
    members: int
    first: Expr = ZERO
    """Where their part of the tile begins."""

    @property
    def vectors(self) -> int:
        return self.share // self.lanes

    def index(self, group: Expr, lane: Expr) -> Expr:
        """Within the tile."""
        return self.first + (group * self.members + self.member) * self.lanes + lane


class VariantBuilder:
    """Builds one variant of a nest, with these `axes` and then the plan's `threads`."""

    def __init__(
        self, plan: Plan, axes: dict[str, Expr], threads: dict[str, Expr], *, is_aligned: bool
    ) -> None:
        self.plan, self.is_aligned, self.axes = plan, is_aligned, axes | threads
        self.facts = plan.outside.inside(self.axes)
        self.thread = dot(map(Expr.of, threads), dense_strides(tuple(threads.values()), 1))
        self.step, self.trip, self.group, self.band = (
            Expr.of(plan.fresh(name)) for name in ("stage", "trip", "group", "band")
        )
        plan.variables.update(self.axes, map(str, (self.step, self.trip, self.group, self.band)))
        self.scratch: list[ScratchOp] = []
        self.needs: list[tuple[Expr, ...]] = []
        """For the loops that have aligned accesses, what that rests on."""

    def finish(self, body: Sequence[Operation]) -> Variant:
        nest = ParallelOp.make(body=[*self.scratch, *body], over=tuple(self.axes.items()))
        needs = tuple(dict.fromkeys(size for sizes in self.needs for size in sizes))
        return Variant(nest, needs if self.needs else None)

    def registers(self, name: str, dtype: DType, count: int) -> SSAValue:
        self.scratch.append(scratch(name, dtype, count))
        return self.scratch[-1].buffer

    def align(self, made: Mapping[Operation, Operation], axis: str, lanes: int) -> None:
        runs = dict.fromkeys(self.plan.along(axis, made), axis)
        if self.is_aligned and (needs := self.plan.align(runs, lanes, made)) is not None:
            self.needs.append(needs)

    def align_freely(self, ops: Sequence[Operation], axis: str, lanes: int) -> None:
        """Only the accesses that ask nothing of the sizes."""
        for op in self.plan.along(axis, ops) if self.is_aligned else ():
            if self.plan.alignment_needs(op, axis, lanes) == []:
                self.align({op: op}, axis, lanes)

    def each_vector(self, side: Side, body: Sequence[Operation]) -> Op:
        """Loops over `group`, and over the side's axis as the lanes."""
        over = (str(self.group), Expr.of(side.vectors)), (side.axis, Expr.of(side.lanes))
        return ForOp.make(body=body, over=over, lanes=side.lanes, unroll=side.vectors)

    def early_loads(self, factor: Factor, axes: set[str]) -> list[LoadOp]:
        """Some that are new in each slice, and whose places rest on no other load."""

        def all_of_them() -> Iterator[LoadOp]:
            for op in factor.ops:
                if isinstance(op, LoadOp) and op.element.dtype.fits_lane:
                    names = {name for expr in op.expressions() for name in expr.names}
                    if axes <= names and names.isdisjoint(self.plan.data_indices):
                        yield op

        return list(all_of_them())[:_EARLY]


class TilePlan(Plan):
    parts: MatmulNest
    sides: list[Side]
    tiles: list[str]
    """The axes that count the tiles along each side."""
    threads: dict[str, Expr]
    deep: int
    """The terms in a slice."""


class RegisterTile(VariantBuilder):
    def __init__(self, plan: TilePlan, *, is_aligned: bool) -> None:
        self.parts, self.deep, (self.rows, self.columns) = plan.parts, plan.deep, plan.sides
        axes = {name: plan.extents[name] for name in plan.parts.batch}
        tiles = zip(plan.tiles, plan.sides, strict=True)
        counts = [(tile, ceil_div(plan.extents[side.axis], side.length)) for tile, side in tiles]
        # Neighbouring blocks go along the shorter side, so that the longer factor is read once.
        axes.update(sorted(counts, key=lambda count: -plan.length(count[1])))
        super().__init__(plan, axes, plan.threads, is_aligned=is_aligned)

    def sum(self, matmul: Matmul, sums: SSAValue) -> list[Op]:
        """Adds all of the terms to the thread's sums."""
        raise NotImplementedError

    def variant(self) -> Variant:
        count, body = self.rows.share * self.columns.share, list[Operation]()
        sums = {m.result: self.registers("sums", m.dtype, count) for m in self.parts.matmuls}
        for matmul in self.parts.matmuls:
            own = sums[matmul.result]
            body += self.each_sum(fill(own, self.own)), *self.sum(matmul, own)
        return self.finish([*body, self._epilogue(sums)])

    def each_sum(self, body: Sequence[Operation]) -> Op:
        """Loops over `row` and `column`."""
        return unrolled(self._bands, [self.each_vector(self.columns, body)])

    @property
    def _bands(self) -> dict[str, Expr]:
        return {
            str(self.band): Expr.of(self.rows.vectors),
            self.rows.axis: Expr.of(self.rows.lanes),
        }

    @property
    def row(self) -> Expr:
        return self.band * self.rows.lanes + Expr.of(self.rows.axis)

    @property
    def column(self) -> Expr:
        return self.group * self.columns.lanes + Expr.of(self.columns.axis)

    @property
    def own(self) -> Expr:
        return self.row * self.columns.share + self.column

    def _epilogue(self, sums: Mapping[SSAValue, SSAValue]) -> Op:
        rows, columns, ops = self.rows, self.columns, self.parts.epilogue
        is_rolled = rows.share > 1 and arithmetic(ops) > _SHORT_EPILOGUE
        row = rows.start + rows.index(self.band, Expr.of(rows.axis))
        first = columns.start + columns.index(self.group, ZERO)
        loads = {x: load(kept, self.column if is_rolled else self.own) for x, kept in sums.items()}
        place = {rows.axis: row, columns.axis: first + Expr.of(columns.axis)}
        made = copies(ops, {x: op.result for x, op in loads.items()}, place)
        self.align(dict(zip(ops, made, strict=True)), columns.axis, columns.lanes)

        groups = {str(self.group): Expr.of(columns.vectors)}
        facts = self.facts.inside(self._bands | groups)
        count = facts.minimum(self.plan.extents[columns.axis] - first, columns.lanes)
        over = (*groups.items(), (columns.axis, count))
        body = [*loads.values(), *made]
        vectors = ForOp.make(body=body, over=over, lanes=columns.lanes, unroll=columns.vectors)
        stored = guarded(facts, [at_least(self.plan.extents[rows.axis] - 1, row)], [vectors])
        if not is_rolled:
            return unrolled(self._bands, stored)
        shifts = map(self._shift, sums.values())
        return ForOp.make(body=[*stored, *shifts], over=tuple(self._bands.items()), unroll=1)

    def _shift(self, sums: SSAValue) -> Op:
        """Brings the next row to the front, since a variable cannot choose among registers."""
        at = self.trip * self.columns.share + self.column
        next_row = load(sums, at + self.columns.share)
        moves = self.each_vector(self.columns, [next_row, store(sums, at, next_row.result)])
        return unrolled({str(self.trip): Expr.of(self.rows.share - 1)}, [moves])
