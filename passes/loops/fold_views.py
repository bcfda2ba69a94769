"""Turns each fusion into loops in which no view is left, only byte offsets.

This file chooses the loops; `elements.py` finds what each computes, and `loop_builder.py` writes
it. A concat splits a loop, and parts of the same extents then share one loop, and so share their
values: the two halves of GLU's gradient compute each sigmoid once. A kernel with rows refines only
its last loop, so that a row's work is done once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.exceptions import PassFailedException

from opc.dialects import kernel
from opc.dialects.attributes import Array, array_of
from opc.dialects.base import OpaqueOp, statements
from opc.dialects.builder import Value, with_size
from opc.dialects.custom import CallOp, identity_of
from opc.dialects.elementwise import broadcast_index
from opc.dialects.expr import Expr, Index, Shape, apply, at_least, dense_strides, dot, product
from opc.dialects.fourier import FftOp
from opc.dialects.function import FuncOp, FusionOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.kernel import IfOp, LaunchOp, ParallelOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.order import OrderOp
from opc.dialects.reductions import COMBINERS, ReduceOp, ScanOp, identity
from opc.dialects.signature import fresh_name
from opc.dialects.sources import FullOp
from opc.dialects.views import UpdateSliceOp, ViewOp
from opc.passes.analysis.domain import (
    Domain,
    Point,
    in_matmul_order,
    matmul_order,
    sections,
    spread,
)
from opc.passes.analysis.overwrites import Update, has_statements
from opc.passes.base import FunctionPass
from opc.passes.graph.split_reductions import accumulates
from opc.passes.loops import refinement
from opc.passes.loops.attention import in_sink_order, matmul_of_rows
from opc.passes.loops.buffers import Strides, allocate, layouts, name_launches, parts_of
from opc.passes.loops.elements import Element, Elements, bounds_given
from opc.passes.loops.groups import write_groups
from opc.passes.loops.loop_builder import LONGEST_KEPT, LoopBuilder, Scope
from opc.passes.loops.sorts import sort_nest
from opc.passes.loops.statements import lower_statements

_FEW_PARTS = 12
"""Up to this many, it is worth looking for cuts that hold at every size."""


@dataclass(frozen=True)
class FoldViews(FunctionPass):
    """Lowers fusions to loops over buffers, with views and concats folded into strides."""

    name = "fold-views"
    stage = "fused"
    lowers_to = "kernel"

    scratch: bool = True
    """Whether a row's costly values are kept for later sweeps. A GPU's schedule keeps its own."""
    may_allocate: bool = True
    """A library may not, and so takes an `int` that limits a loop at its word."""

    def run(self, func: FuncOp) -> None:
        in_place, names = has_statements(func), {*func.names(), *func.inner_names()}
        outside = Domain((), func.facts())
        fusions = [op for op in statements(func.block) if isinstance(op, FusionOp)]
        allocations: dict[SSAValue, SSAValue] = {}
        for fusion in fusions:
            for result in fusion.results:
                allocations[result] = allocate(array_of(result), fusion)
                result.replace_all_uses_with(allocations[result])
        if in_place:
            lower_statements(func, names, may_allocate=self.may_allocate)
        strides = layouts(func)
        for value, output in zip(func.returns.operands, func.outputs(), strict=True):
            value.name_hint = output.name

        for fusion in fusions:
            targets = [allocations[result] for result in fusion.results]
            lowering = _Lowering(fusion, targets, strides, outside, names, self.scratch, in_place)
            notes = fusion.notes.data if fusion.notes else None
            made = [LaunchOp.make(body=x, title="", notes=notes) for x in lowering.kernels() if x]
            _erase_replaced(made)
            Rewriter.insert_op([*lowering.copies, *made], InsertPoint.before(fusion))
        for fusion in fusions:
            Rewriter.erase_op(fusion)
        name_launches(func)


def _erase_replaced(launches: Iterable[LaunchOp]) -> None:
    """A padded load leaves the plain one and the padding's constant unused."""
    for op in [op for launch in launches for op in launch.walk()]:
        if isinstance(op, kernel.LoadOp | FullOp) and not op.result.first_use:
            Rewriter.erase_op(op)


@dataclass(frozen=True)
class _Store:
    value: SSAValue
    """What is written, or else accumulated, at each step."""
    target: SSAValue
    reduction: ReduceOp | None = None
    update: UpdateSliceOp | None = None
    part: int = 0
    start: Index = ()
    """Where its section starts, on the axes that are not of size 1, if it is only a section."""

    def element(self, point: Point, walked: Shape) -> Element:
        varying = [i for i, size in zip(point.index, walked, strict=True) if size != 1]
        if self.start:
            varying = [i + start for i, start in zip(varying, self.start, strict=True)]
        return Element(self.value, spread(varying, array_of(self.value).shape), part=self.part)

    @property
    def rank(self) -> int:
        return sum(size != 1 for size in array_of(self.value).shape)


def _store(value: SSAValue, target: SSAValue) -> _Store:
    if isinstance(op := value.owner, UpdateSliceOp):
        return _Store(op.part, target, update=op)
    if isinstance(op, ReduceOp) and accumulates(op):
        return _Store(op.source, target, op)
    return _Store(value, target)


def _in_parts(stores: Iterable[_Store]) -> list[_Store]:
    return [replace(store, part=part) for store in stores for part in parts_of(store.target)]


def _in_sections(store: _Store, walked: Shape) -> list[_Store]:
    own, section = (tuple(n for n in s if n != 1) for s in (array_of(store.value).shape, walked))
    return [replace(store, start=start) for start in sections(own, section)] or [store]


class _Lowering:
    def __init__(
        self,
        fusion: FusionOp,
        targets: Sequence[SSAValue],
        strides: Strides,
        outside: Domain,
        names: set[str],
        has_scratch: bool,
        in_place: bool,
    ) -> None:
        self.fusion, self.strides, self.outside, self.names = fusion, strides, outside, names
        self.walked, self.has_scratch = fusion.walked, has_scratch
        self.whole, self.bounds = self._covering(self.walked), cache(bounds_given)
        self.in_place = in_place
        stores = _in_parts(map(_store, fusion.yielded, targets))
        self.stores = [each for store in stores for each in _in_sections(store, self.walked)]
        self.copies = [
            kernel.CopyOp.make([op.operands[0], target], at=op.location)
            for value, target in zip(fusion.yielded, targets, strict=True)
            if in_place and isinstance(op := value.owner, Update)
        ]
        """What an update starts from."""

    def _covering(self, shape: Shape) -> Point:
        return Point.covering(shape, self.outside.outside, self.names)

    def kernels(self) -> Iterator[list[Operation]]:
        op, target = self.fusion.yielded[0].owner, self.stores[0].target
        if isinstance(op, CallOp):
            yield self._call(op, target)
        elif isinstance(op, FftOp):
            yield self._fft(op, target)
        elif isinstance(op, ScatterOp):  # Even into an empty array, its indices are checked.
            self.stores = _in_parts([_Store(op.operands[0], target)])
            yield [] if self.whole.domain.is_empty or self.in_place else self._flat_nests()
            yield [self._grouped_scatter(op, target) if op.grouped else self._scatter(op, target)]
        elif self.whole.domain.is_empty and self.fusion.rows is None:
            return
        elif isinstance(op, OrderOp):
            yield [sort_nest(op, self._views(op, target), self.outside.outside, self.names)]
        elif isinstance(op, ScanOp):
            yield [self._scan(op, target)]
        elif self.fusion.rows is None:
            has_matmuls = any(isinstance(op, MatmulOp) for op in self.fusion.block.ops)
            yield self._nests([[self._in_matmul_order()]]) if has_matmuls else self._flat_nests()
        elif sink := matmul_of_rows(self.fusion):
            yield [] if self.whole.domain.is_empty else [self._attention(sink)]
        else:
            yield list(self._row_nests(self.fusion.rows.data))

    def _start(
        self, base: Domain, may_keep: Callable[[Expr], bool] = lambda _: False
    ) -> tuple[ParallelOp, LoopBuilder, Scope]:
        nest = ParallelOp.make(body=(), over=base.axes)
        builder = LoopBuilder(
            Elements(self.fusion, base, self.names, self.bounds(base.outside)),
            self.strides,
            may_keep,
            keeps_indices=self.in_place,
        )
        return nest, builder, builder.top(nest.block)

    def _parts(
        self,
        whole: Point,
        stores: Sequence[_Store],
        rows: int | None = None,
        budget: int | None = None,
    ) -> list[list[Point]]:
        def roots(point: Point) -> list[Element]:
            return [store.element(point, self.walked) for store in stores]

        return refinement.parts(self.fusion, whole, roots, self.names, rows, budget)

    def _write(
        self, builder: LoopBuilder, scope: Scope, points: Sequence[Point], stores: Sequence[_Store]
    ) -> None:
        """Stores come last, which is what lets a result take the place of an argument."""
        pairs = [(store, store.element(point, self.walked)) for point in points for store in stores]
        builder.compute(scope, (element for _, element in pairs))
        for store, element in pairs:
            value, index = scope.values[element], element.index
            if store.reduction:
                index = _partial_index(store.reduction, index, builder.elements.base)
                scope.builder.location = store.reduction.location
                value = builder.load(scope, store.target, index).apply(
                    COMBINERS[store.reduction.kind.data], value
                )
            if store.update:
                index = store.update.target_index(index, scope.domain.facts)
                scope.builder.location = store.update.location
            builder.store(scope, store.target, index, value, store.part)

    def _flat_nests(self) -> list[Operation]:
        """Cuts near both ends of an axis, as in a stencil, are in a known order only if it is long.

        If so, the clean loops are for long axes, and short ones get a single loop with masks.
        """
        if (are_long := refinement.long_enough(self.fusion, self.outside.outside)) is None:
            return self._nests(self._parts(self.whole, self.stores))
        facts = self.outside.outside.given(*are_long)
        clean = self._parts(Point.covering(self.walked, facts, self.names), self.stores)
        count = sum(map(len, clean))
        if count <= _FEW_PARTS:
            general = self._parts(self.whole, self.stores, budget=2 * count)
            if sum(map(len, general)) <= count:
                return self._nests(general)
        is_short = at_least(apply("min", *(each.slack for each in are_long)), 0).negated()
        masked = self._parts(self.whole, self.stores, budget=0)
        return [
            IfOp.make(body=self._nests(clean), that=are_long),
            IfOp.make(body=self._nests(masked), that=(is_short,)),
        ]

    def _nests(self, groups: list[list[Point]]) -> list[Operation]:
        nests: list[Operation] = []
        for points in groups:
            nest, builder, scope = self._start(points[0].domain)
            self._write(builder, scope, points, self.stores)
            nests.append(nest)
        return nests

    def _in_matmul_order(self) -> Point:
        """The whole domain, as the batch, the rows and the columns of the fusion's matmuls."""
        elements = Elements(self.fusion, self.whole.domain, self.names)

        def is_matmul(element: Element) -> bool:
            return isinstance(elements.producer(element), MatmulOp)

        roots = (store.element(self.whole, self.walked) for store in self.stores)
        orders = {
            matmul_order(Point(self.whole.domain, x.index), array_of(x.value).shape)
            for x in filter(is_matmul, elements.walk(roots, is_matmul))
        }
        if len(orders) != 1 or (order := orders.pop()) is None:
            raise PassFailedException(
                "a fusion must use each element of its matmuls once, and in step"
            )
        return in_matmul_order(self.whole, order, elements.fresh("row"))

    def _attention(self, sink: MatmulOp) -> ParallelOp:
        """Parallel rows, each with its reductions, and then a loop over the sink's columns."""
        size = product(self.walked)
        stores = [store for store in self.stores if array_of(store.value).size == size]

        def roots(point: Point) -> list[Element]:
            return [store.element(point, self.walked) for store in stores]

        whole = in_sink_order(self.fusion, sink, self.whole, roots, self.names)
        nest, builder, top = self._start(whole.domain.outer(len(whole.domain.axes) - 1))
        builder.elements.add_loops(whole.domain, shared=False)
        builder.compute(top, roots(whole))
        self._write(builder, builder.loop(top, whole.domain), [whole], stores)
        of_row = {element.value: element for element in top.values if element.bound is None}
        for store in (store for store in self.stores if store not in stores):
            element = of_row[store.value]
            builder.store(top, store.target, element.index, top.values[element])
        return nest

    # Rows

    def _row_nests(self, rows: int) -> Iterator[Operation]:
        """If a row of unknown length is kept in scratch, a second nest takes those too long."""
        if self.whole.domain.outer(rows).is_empty:
            return

        def fits(length: Expr) -> bool:
            return length.is_constant and 0 < length.offset <= LONGEST_KEPT

        def may_fit(length: Expr) -> bool:
            is_unknown = not length.is_constant and length.names <= self.names
            return self.has_scratch and (is_unknown or fits(length))

        nest, kept = self._rows(rows, may_fit)
        if unknown := [length for length in kept if not length.is_constant]:
            is_short = at_least(LONGEST_KEPT, apply("max", *unknown))
            yield IfOp.make(body=[nest], that=(is_short,))
            yield IfOp.make(body=[self._rows(rows, fits)[0]], that=(is_short.negated(),))
        else:
            yield nest

    def _rows(self, rows: int, may_keep: Callable[[Expr], bool]) -> tuple[ParallelOp, list[Expr]]:
        whole, accumulated = self.whole, [store for store in self.stores if store.reduction]
        extra = int(bool(accumulated))
        if accumulated:
            assert accumulated[0].reduction is not None
            whole = self._in_runs(rows, accumulated[0].reduction.run or 1)
        axes = whole.domain.axes
        whole = Point(
            replace(whole.domain, pinned=frozenset(name for name, _ in axes[:-1])), whole.index
        )
        nest, builder, top = self._start(whole.domain.outer(rows), may_keep)
        builder.elements.add_loops(whole.domain)
        for store in accumulated:
            self._clear(builder, top, store, whole, rows)

        innermost = [store for store in self.stores if store.rank + extra == len(axes)]
        groups = [[whole]]
        if len(axes) > rows and innermost:
            groups = [
                self._own_loops(builder, g, len(axes) - 1) if g != [whole] else g
                for g in self._parts(whole, innermost, rows)
            ]
        roots = [s.element(p, self.walked) for group in groups for p in group for s in innermost]
        roots += [
            store.element(whole, self.walked) for store in self.stores if store not in innermost
        ]

        scopes = [top]
        for depth in range(rows + 1, len(axes)):
            builder.compute(scopes[-1], roots)
            scopes.append(builder.loop(scopes[-1], whole.domain.outer(depth)))
        builder.compute(scopes[-1], roots)
        for points in groups if innermost else ():
            scope = scopes[-1]
            for depth in range(len(scope.domain.axes) + 1, len(points[0].domain.axes) + 1):
                builder.compute(
                    scope, (s.element(p, self.walked) for p in points for s in innermost)
                )
                scope = builder.loop(scope, points[0].domain.outer(depth))
            self._write(builder, scope, points, innermost)
        for scope in scopes:
            here = [
                s
                for s in self.stores
                if s not in innermost and s.rank + extra == len(scope.domain.axes)
            ]
            self._write(builder, scope, [whole], here)
        return nest, list(builder.kept)

    def _own_loops(self, builder: LoopBuilder, points: list[Point], depth: int) -> list[Point]:
        """Gives a part's loops new variables, since what is known inside them holds only there."""
        domain = points[0].domain
        names = {name: builder.elements.fresh(name) for name, _ in domain.axes[depth:]}
        new = {old: Expr.of(name) for old, name in names.items()}
        axes = tuple((names.get(name, name), extent) for name, extent in domain.axes)
        domain = replace(
            domain, axes=axes, known=tuple(fact.substitute(new) for fact in domain.known)
        )
        builder.elements.add_loops(domain, shared=False)
        return [Point(domain, tuple(i.substitute(new) for i in point.index)) for point in points]

    def _in_runs(self, rows: int, run: int) -> Point:
        """The whole domain, with its last parallel loop split into runs and the rows of a run."""
        axes = self.whole.domain.axes
        name, extent = axes[rows - 1]
        number = fresh_name(f"{name}_run", self.names)
        start = Expr.of(number) * run
        split = (
            (number, (extent + run - 1) // run),
            (name, apply("min", extent - start, Expr.of(run))),
        )
        domain = replace(self.whole.domain, axes=(*axes[: rows - 1], *split, *axes[rows:]))
        return Point(
            domain, tuple(i.substitute({name: start + Expr.of(name)}) for i in self.whole.index)
        )

    def _clear(
        self, builder: LoopBuilder, scope: Scope, store: _Store, whole: Point, rows: int
    ) -> None:
        """Starts a run's row of partial results at the identity."""
        assert store.reduction is not None
        for name, extent in whole.domain.axes[rows + 1 :]:
            scope = builder.loop(scope, scope.domain.around(name, extent))
        dtype, index = store.reduction.array.dtype, store.element(whole, self.walked).index
        if dtype.is_custom:
            data = identity_of(self.fusion, store.reduction.kind.data, dtype)
            start = scope.builder.bits(data, Array(dtype))
        else:
            start = scope.builder.full(identity(store.reduction.kind.data, dtype), dtype)
        builder.store(
            scope,
            store.target,
            _partial_index(store.reduction, index, builder.elements.base),
            start,
        )

    def _views(self, op: OpaqueOp, target: SSAValue) -> list[kernel.ViewOp]:
        """The fusion holds nothing else but views, which become offsets and strides."""
        views, facts = [], self.outside.outside
        for value in (*op.operands, target):
            shape = op.array.shape if isinstance(op, CallOp) else array_of(value).shape
            axes = [f"<axis {k}>" for k in range(len(shape))]
            index = broadcast_index(tuple(map(Expr.of, axes)), array_of(value).shape)
            while isinstance(view := value.owner, ViewOp):
                value, index = view.source, view.source_index(index, facts)
            array = array_of(value)
            own = self.strides.get(value) or dense_strides(array.shape, array.dtype.size)
            origin = dict.fromkeys(axes, 0)
            start = (offset := dot(index, own)).substitute(origin)
            strides = tuple(offset.substitute(origin | {axis: 1}) - start for axis in axes)
            views.append(
                kernel.ViewOp.make(
                    [value], [Array(array.dtype, shape)], offset=start, strides=strides
                )
            )
        return views

    def _call(self, op: CallOp, target: SSAValue) -> list[Operation]:
        views = self._views(op, target)
        operands = [view.result for view in views]
        return [*views, kernel.CallOp.make(operands, at=op.location, named=op.named.data)]

    def _fft(self, op: FftOp, target: SSAValue) -> list[Operation]:
        views = self._views(op, target)
        call = kernel.FftOp.make([view.result for view in views], at=op.location)
        call.properties.update(op.properties)
        return [*views, call]

    # Loops whose order matters

    def _scan(self, op: ScanOp, target: SSAValue) -> ParallelOp:
        axis, shape = op.axis.data, op.array.shape
        others = self._covering(with_size(shape, axis, Expr.of(1)))
        nest, builder, scope = self._start(others.domain)
        loop = builder.elements.loop(others.domain, shape[axis])
        index = with_size(others.index, axis, Expr.of(loop.axes[-1][0]))
        builder.compute(scope, [source := Element(op.source, index)])
        scope.builder.location = op.location
        _, body, running = builder.reduce(scope, loop, op.kind.data, source, Array(op.array.dtype))
        builder.store(body, target, index, running)
        return nest

    def _scatter(self, op: ScatterOp, target: SSAValue) -> ParallelOp:
        """In order, wherever two values may go to the same place."""
        whole, rows = self._covering(op.walked), sum(n != 1 for n in op.walked[: op.independent])
        nest, builder, scope = self._start(whole.domain.outer(rows))
        builder.elements.add_loops(whole.domain)
        indices, index = builder.elements.looked_up(op, whole.index)
        sources = [Element(op.operands[1], whole.index, part=part) for part in parts_of(target)]
        roots = [*indices, *sources]
        builder.compute(scope, roots)
        for depth in range(rows + 1, len(whole.domain.axes) + 1):
            scope = builder.loop(scope, whole.domain.outer(depth))
            builder.compute(scope, roots)
        in_range = tuple(at_least(op.array.shape[axis] - 1, index[axis]) for axis in op.axes.data)
        scope.builder.insert(check := IfOp.make(body=(), that=in_range))
        scope = builder.inside(scope, scope.domain, check.block)
        scope.builder.location = op.location
        for source in sources:
            value = Value(scope.builder, scope.values[source].ssa)
            if combiner := COMBINERS.get(op.kind.data):
                value = builder.load(scope, target, index, part=source.part).apply(combiner, value)
            builder.store(scope, target, index, value, source.part)
        return nest

    def _grouped_scatter(self, op: ScatterOp, target: SSAValue) -> ParallelOp:
        whole = self._covering(op.walked)
        nest, builder, scope = self._start(whole.domain)
        write_groups(op, target, builder, scope, whole.index)
        return nest


def _partial_index(reduction: ReduceOp, index: Index, parallel: Domain) -> Index:
    """Where a row is accumulated: at its run's number, which is the last parallel variable."""
    return with_size(index, reduction.axes.data[0], Expr.of(parallel.axes[-1][0]))
