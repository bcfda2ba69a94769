"""What every kind of nest needs: the values that a fusion stores, and how to write them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from xdsl.ir import SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.builder import with_size
from opc.dialects.expr import Expr, Index, Shape
from opc.dialects.facts import Facts
from opc.dialects.function import FusionOp
from opc.dialects.kernel import ParallelOp
from opc.dialects.reductions import COMBINERS, ReduceOp
from opc.dialects.views import UpdateSliceOp
from opc.passes.analysis.domain import Domain, Point, sections, spread
from opc.passes.graph.split_reductions import accumulates
from opc.passes.loops.buffers import Strides, parts_of
from opc.passes.loops.fold_views import refinement
from opc.passes.loops.fold_views.elements import Element, Elements, bounds_given
from opc.passes.loops.fold_views.loop_builder import LoopBuilder, Scope


@dataclass(frozen=True)
class Store:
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


def _store(value: SSAValue, target: SSAValue) -> Store:
    if isinstance(op := value.owner, UpdateSliceOp):
        return Store(op.part, target, update=op)
    if isinstance(op, ReduceOp) and accumulates(op):
        return Store(op.source, target, op)
    return Store(value, target)


def in_parts(stores: Iterable[Store]) -> list[Store]:
    return [replace(store, part=part) for store in stores for part in parts_of(store.target)]


def _in_sections(store: Store, walked: Shape) -> list[Store]:
    own, section = (tuple(n for n in s if n != 1) for s in (array_of(store.value).shape, walked))
    return [replace(store, start=start) for start in sections(own, section)] or [store]


class Lowering:
    """One fusion on its way to loops."""

    def __init__(
        self,
        fusion: FusionOp,
        targets: Sequence[SSAValue],
        strides: Strides,
        facts: Facts,
        names: set[str],
        in_place: bool,
    ) -> None:
        self.fusion, self.strides, self.facts, self.names = fusion, strides, facts, names
        self.walked, self.in_place = fusion.walked, in_place
        self.whole, self.bounds = self.covering(self.walked), cache(bounds_given)
        stores = in_parts(map(_store, fusion.yielded, targets))
        self.stores = [each for store in stores for each in _in_sections(store, self.walked)]

    def covering(self, shape: Shape) -> Point:
        return Point.covering(shape, self.facts, self.names)

    def start(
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

    def parts(
        self,
        whole: Point,
        stores: Sequence[Store],
        rows: int | None = None,
        budget: int | None = None,
    ) -> list[list[Point]]:
        def roots(point: Point) -> list[Element]:
            return [store.element(point, self.walked) for store in stores]

        return refinement.parts(self.fusion, whole, roots, self.names, rows, budget)

    def write(
        self, builder: LoopBuilder, scope: Scope, points: Sequence[Point], stores: Sequence[Store]
    ) -> None:
        """Stores come last, which is what lets a result take the place of an argument."""
        pairs = [(store, store.element(point, self.walked)) for point in points for store in stores]
        builder.compute(scope, (element for _, element in pairs))
        for store, element in pairs:
            value, index = scope.values[element], element.index
            if store.reduction:
                index = partial_index(store.reduction, index, builder.elements.base)
                scope.builder.location = store.reduction.location
                value = builder.load(scope, store.target, index).apply(
                    COMBINERS[store.reduction.kind.data], value
                )
            if store.update:
                index = store.update.target_index(index, scope.domain.facts)
                scope.builder.location = store.update.location
            builder.store(scope, store.target, index, value, store.part)


def partial_index(reduction: ReduceOp, index: Index, parallel: Domain) -> Index:
    """Where a row is accumulated: at its run's number, which is the last parallel variable."""
    return with_size(index, reduction.axes.data[0], Expr.of(parallel.axes[-1][0]))
