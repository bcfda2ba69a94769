"""Deals the rows of each Fourier transform to threads, and gives it tables and scratch.

`clib/fft/rows.h` plans as the program runs, so it takes any length. The tables are filled by a
launch of their own, outside of loops, and transforms of one length share them. A few long rows take
two launches, one for each half of the four-step algorithm.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Array, array_of
from opc.dialects.base import Op
from opc.dialects.expr import ONE, ZERO, Expr, Index, apply, ceil_div, dense_strides, dot, product
from opc.dialects.fourier import is_smooth
from opc.dialects.function import DEFAULT_HINT, FuncOp
from opc.dialects.kernel import AllocOp, FftOp, IfOp, LaunchOp, ParallelOp, RepeatOp, ViewOp
from opc.dialects.signature import fresh_name
from opc.passes.analysis.loop_costs import CHUNK, chunks
from opc.passes.base import TargetPass
from opc.passes.loops.buffers import name_launches
from opc.runtime.targets import Target
from opc.runtime.types.dtypes import U8, DType

_GROUP = 4
"""The most vectors of rows that the template takes at once."""

_IN_CACHE = 64 << 10
"""Bytes in a vector of rows. Past this, a row is faster by itself than in a lane."""

_LONGEST_COLUMN = 1 << 16
"""Rows that lie side by side take lanes up to this length, since one alone wastes its lines."""

_WORK = 80
"""Roughly, the vector instructions that transform a vector of elements."""

_WORTH_HALVES = 1 << 16
"""The shortest row that threads share, since each must then fetch what the others have stored."""

_MOST_SHARES = 32

_LEAST_TASK = 4096
"""Elements that are worth a call of the template."""


class Recipe(NamedTuple):
    """What the template's plan depends on."""

    dtype: DType
    lanes: int
    length: Expr
    short: int

    @property
    def any_length(self) -> bool:
        return not (self.length.is_constant and is_smooth(self.length.offset))

    @property
    def properties(self) -> dict[str, Any]:
        part = Array(self.dtype.real)
        return {"part": part, "lanes": self.lanes, "any_length": self.any_length or None}

    @property
    def _padded(self) -> Expr:
        """Bounds the length of a convolution."""
        return 3 * self.length if self.any_length else self.length

    @property
    def _side(self) -> Expr:
        """Bounds what a lane holds, with its padding: a short row, or 8 sqrt(n) of a long one."""
        margin = self.lanes + 8
        if not self.length.is_constant:  # A root lies below each of its tangents.
            root = apply("min", *(self._padded // k + 16 * k + 1 for k in (8, 128, 2048)))
            return root + apply("min", self.length, Expr.of(self.short)) + margin
        n = self._padded.offset
        is_short = n <= self.short and not self.any_length
        return Expr.of((n if is_short else min(n, 8 * math.isqrt(n) + 8)) + margin)

    @property
    def tables(self) -> Expr:
        """In bytes: a header, each side's roots and places, twiddles, a filter and a chirp."""
        twiddles = self._side * self.lanes + self._padded // self.lanes + self.lanes
        convolution = self._padded + self.length + self.lanes if self.any_length else ZERO
        return (32 + 4 * self._side + twiddles + convolution) * self.dtype.size

    def scratch(self, shares: int = 1) -> Expr:
        """In bytes: a long row as a matrix, each share's columns, and the row of a convolution."""
        rows = self._padded * (2 if self.any_length else 1)
        return ceil_div(rows + (2 + _GROUP * shares) * self.lanes * self._side, 8) * (
            8 * self.dtype.size
        )


class _Axis(NamedTuple):
    extent: Expr
    strides: tuple[Expr, ...]
    """In the source, and in the target."""


@dataclass(frozen=True)
class _Job:
    op: FftOp
    batch: list[_Axis]
    along: _Axis
    recipe: Recipe
    tables: SSAValue

    @property
    def rows(self) -> Expr:
        return product(axis.extent for axis in self.batch)

    def call(
        self, first: Sequence[Expr], count: Expr, scratch: ViewOp, half: Index | None = None
    ) -> list[Operation]:
        """For that many rows, from the one that has this index."""
        views = [_flat(self.tables, self.recipe.tables, written=False), scratch]
        for k, view in enumerate(self.op.views):
            array = Array(array_of(view.result).dtype, (count, self.along.extent))
            start = view.offset.data + dot(first, (axis.strides[k] for axis in self.batch))
            strides = self.batch[-1].strides[k], self.along.strides[k]
            views.append(ViewOp.make([view.buffer], [array], offset=start, strides=strides))
        call = FftOp.make(
            [view.result for view in views],
            at=self.op.location,
            axis=1,
            inverse=bool(self.op.inverse) or None,
            power=self.op.power.data,
            half=half,
            **self.recipe.properties,
        )
        return [*views, call]


@dataclass(frozen=True)
class ScheduleFourier(TargetPass):
    """Gives each Fourier transform its tables, its scratch and its threads."""

    name = "schedule-fourier"

    def run(self, func: FuncOp) -> None:
        lasts = (launch.block.last_op for launch in kernel.launches(func))
        if found := [op for op in lasts if isinstance(op, FftOp) and not op.lanes]:
            scheduler = _Scheduler(func, self.target)
            for op in found:
                scheduler.schedule(op)
            name_launches(func)


class _Scheduler:
    def __init__(self, func: FuncOp, target: Target) -> None:
        self.target, self.facts, self.likely = target, func.facts(), func.likely_values()
        self.planned: dict[tuple[Block | None, Recipe], SSAValue] = {}

    def _count(self, size: Expr) -> int:
        return size.evaluate(self.likely)

    def schedule(self, op: FftOp) -> None:
        launch, dtype = op.parent_op(), array_of(op.args[-1]).dtype
        assert isinstance(launch, LaunchOp)
        sizes = zip(op.views[0].shape, *(view.strides.data for view in op.views), strict=True)
        axes = [_Axis(extent, tuple(strides)) for extent, *strides in sizes]
        along, lanes = axes.pop(op.axis.data), self.target.vector_bytes // dtype.real.size
        batch = self._batch(axes, lanes)
        recipe = Recipe(dtype, lanes, along.extent, self._short(op, batch[-1], lanes))
        job = _Job(op, batch, along, recipe, self._tables(recipe, launch, op.location))
        is_shared = self._is_shared(job)
        nests = self._by_halves(job, launch) if is_shared else [self._by_rows(job, launch)]
        work = job.rows * along.extent * _WORK // (lanes * CHUNK * len(nests))
        if is_shared and job.rows == 1:  # A symbolic length may turn out too short to share.
            work *= self.facts.minimum(along.extent // _WORTH_HALVES, 1)
        made = [
            LaunchOp.make(
                body=[self._guarded(nest, *(axis.extent for axis in (*batch, along)))],
                title="",
                chunks=chunks(self.facts.minimum(work, _most_chunks(nest)), self.facts),
                notes=launch.notes.data if launch.notes else None,
            )
            for nest in nests
        ]
        Rewriter.replace_op(launch, made)

    def _is_shared(self, job: _Job) -> bool:
        """Whether threads divide each row. Each then has scratch, so there must be few for sure."""
        length, recipe = job.along.extent, job.recipe
        if recipe.short == _LONGEST_COLUMN or (recipe.any_length and length.is_constant):
            return False
        may_be_long = self._count(length) >= _WORTH_HALVES or any(
            self.likely[name] == DEFAULT_HINT for name in length.names
        )
        return may_be_long and self.facts.nonnegative(self.target.cores - 1 - job.rows)

    def _loops(self, extents: Iterable[Expr]) -> dict[str, Expr]:
        return {fresh_name(f"i{k}", self.likely): extent for k, extent in enumerate(extents)}

    def _by_rows(self, job: _Job, launch: LaunchOp) -> ParallelOp:
        """Each thread takes whole rows, and has scratch of its own."""
        *others, rows = (axis.extent for axis in job.batch)
        height = ONE if rows == 1 else self._height(job.recipe)
        loops = self._loops([*others, ceil_div(rows, height)])
        *index, task = map(Expr.of, loops)
        count = self.facts.inside(loops).minimum(rows - task * height, height)
        tasks = self.facts.maximum(product(loops.values()), 0)
        slot = fresh_name("slot", self.likely)
        slots, each = self.facts.minimum(tasks, 4 * self.target.cores), job.recipe.scratch()
        scratch = self._allocate(slots * each, launch, private=True)
        body = job.call((*index, task * height), count, _flat(scratch, each, Expr.of(slot)))
        return ParallelOp.make(body=body, over=tuple(loops.items()), slots=((slot, slots),))

    def _by_halves(self, job: _Job, launch: LaunchOp) -> list[ParallelOp]:
        """Threads share each row's columns, and then the rows of the matrix that those give."""
        shares, extents = min(2 * self.target.cores, _MOST_SHARES), [x.extent for x in job.batch]
        loops, each = self._loops([*extents, Expr.of(shares)]), job.recipe.scratch(shares)
        *index, share = map(Expr.of, loops)
        scratch = self._allocate(job.rows * each, launch)
        row = dot(index, dense_strides(tuple(extents), 1))
        halves = ((Expr.of(half), share, Expr.of(shares)) for half in range(2))
        bodies = (job.call(index, ONE, _flat(scratch, each, row), half) for half in halves)
        return [ParallelOp.make(body=body, over=tuple(loops.items())) for body in bodies]

    def _batch(self, axes: list[_Axis], lanes: int) -> list[_Axis]:
        """Merged where memory allows. The last has the rows that may share a vector."""
        merged: list[_Axis] = []
        for axis in (axis for axis in axes if axis.extent != 1):
            if merged and merged[-1].strides == tuple(x * axis.extent for x in axis.strides):
                axis = _Axis(merged.pop().extent * axis.extent, axis.strides)
            merged.append(axis)
        merged.sort(key=lambda axis: min(self._count(axis.extent), lanes))
        return merged or [_Axis(ONE, (ZERO, ZERO))]

    def _short(self, op: FftOp, rows: _Axis, lanes: int) -> int:
        """The longest row that takes a lane."""
        sizes = [array_of(view).dtype.size for view in op.args]
        if 2 * self._count(rows.extent) <= lanes:
            return 4 * lanes
        if any(self._count(x) == size for x, size in zip(rows.strides, sizes, strict=True)):
            return _LONGEST_COLUMN
        return _IN_CACHE // (lanes * sizes[-1])

    def _height(self, recipe: Recipe) -> Expr:
        """The rows in a task."""
        n, vectors = recipe.length, _GROUP
        if n.is_constant and recipe.any_length:
            return ONE
        if n.is_constant and recipe.short != _LONGEST_COLUMN:
            vectors = max(_LEAST_TASK // (n.offset * recipe.lanes), 1)
        is_short = self.facts.minimum(self.facts.maximum(recipe.short + 1 - n, 0), 1)
        return 1 + (vectors * recipe.lanes - 1) * is_short

    def _tables(self, recipe: Recipe, launch: LaunchOp, at: LocationAttr) -> SSAValue:
        place: Operation = launch
        while isinstance(loop := place.parent_op(), RepeatOp) and not _defines(loop, recipe.length):
            place = loop
        if (place.parent, recipe) not in self.planned:
            tables = self._allocate(recipe.tables, place)
            views = [_flat(tables, recipe.tables)]
            if recipe.any_length:
                scratch = self._allocate(recipe.scratch(), place, private=True)
                views.insert(0, _flat(scratch, recipe.scratch()))
            fill = kernel.FftPlanOp.make(
                [view.result for view in views],
                at=at,
                length=recipe.length,
                short=recipe.short,
                **recipe.properties,
            )
            nest = self._guarded(ParallelOp.make(body=[*views, fill], over=()), recipe.length)
            notes = ("it fills the tables of a Fourier transform",)
            planning = LaunchOp.make(body=[nest], title="", chunks=ONE, notes=notes)
            Rewriter.insert_op(planning, InsertPoint.before(place))
            self.planned[place.parent, recipe] = tables
        return self.planned[place.parent, recipe]

    def _allocate(self, size: Expr, before: Operation, private: bool | None = None) -> SSAValue:
        array = Array(U8, (self.facts.maximum(size, 0),))
        alloc = AllocOp.make(results=[array], at=before.location, private=private)
        Rewriter.insert_op(alloc, InsertPoint.before(before))
        return alloc.buffer

    def _guarded(self, nest: ParallelOp, *extents: Expr) -> Operation:
        conditions = kernel.nonempty(extents, self.facts)
        return IfOp.make(body=[nest], that=conditions) if conditions else nest


def _most_chunks(nest: ParallelOp) -> Expr:
    """One task wakes no other thread. A few long ones have chunks enough to count as long."""
    return 256 * (product(nest.extents.values()) - 1)


def _defines(loop: RepeatOp, size: Expr) -> bool:
    return any(
        x.name in size.names for op in loop.walk() if isinstance(op, Op) for x in op.ranges()
    )


def _flat(buffer: SSAValue, size: Expr, number: Expr = ZERO, *, written: bool = True) -> ViewOp:
    """One of the buffer's pieces of that size, whose layout is the template's own."""
    array, start = Array(U8, (size,)), number * size
    return ViewOp.make([buffer], [array], offset=start, strides=(ONE,), written=written or None)
