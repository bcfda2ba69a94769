"""The loops of a fusion with rows: a parallel loop, with a sequence of sweeps in each iteration.

A concat splits only the last loop, so that a row's work is done once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from xdsl.ir import Operation

from opc.dialects.attributes import Array
from opc.dialects.custom import identity_of
from opc.dialects.expr import Expr, apply, at_least
from opc.dialects.kernel import IfOp, ParallelOp
from opc.dialects.reductions import identity
from opc.dialects.signature import fresh_name
from opc.passes.analysis.domain import Point
from opc.passes.loops.fold_views.loop_builder import LONGEST_KEPT, LoopBuilder, Scope
from opc.passes.loops.fold_views.lowering import Lowering, Store, partial_index


def row_nests(lowering: Lowering, rows: int, has_scratch: bool) -> Iterator[Operation]:
    """If a row of unknown length is kept in scratch, a second nest takes those too long."""
    if lowering.whole.domain.outer(rows).is_empty:
        return

    def fits(length: Expr) -> bool:
        return length.is_constant and 0 < length.offset <= LONGEST_KEPT

    def may_fit(length: Expr) -> bool:
        is_unknown = not length.is_constant and length.names <= lowering.names
        return has_scratch and (is_unknown or fits(length))

    nest, kept = _rows(lowering, rows, may_fit)
    if unknown := [length for length in kept if not length.is_constant]:
        is_short = at_least(LONGEST_KEPT, apply("max", *unknown))
        yield IfOp.make(body=[nest], that=(is_short,))
        yield IfOp.make(body=[_rows(lowering, rows, fits)[0]], that=(is_short.negated(),))
    else:
        yield nest


def _rows(
    lowering: Lowering, rows: int, may_keep: Callable[[Expr], bool]
) -> tuple[ParallelOp, list[Expr]]:
    whole, accumulated = lowering.whole, [store for store in lowering.stores if store.reduction]
    extra = int(bool(accumulated))
    if accumulated:
        assert accumulated[0].reduction is not None
        whole = _in_runs(lowering, rows, accumulated[0].reduction.run or 1)
    axes = whole.domain.axes
    whole = Point(
        replace(whole.domain, pinned=frozenset(name for name, _ in axes[:-1])), whole.index
    )
    nest, builder, top = lowering.start(whole.domain.outer(rows), may_keep)
    builder.elements.add_loops(whole.domain)
    for store in accumulated:
        _clear(lowering, builder, top, store, whole, rows)

    innermost = [store for store in lowering.stores if store.rank + extra == len(axes)]
    groups = [[whole]]
    if len(axes) > rows and innermost:
        groups = [
            _own_loops(builder, g, len(axes) - 1) if g != [whole] else g
            for g in lowering.parts(whole, innermost, rows)
        ]
    roots = [s.element(p, lowering.walked) for group in groups for p in group for s in innermost]
    roots += [
        store.element(whole, lowering.walked) for store in lowering.stores if store not in innermost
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
                scope, (s.element(p, lowering.walked) for p in points for s in innermost)
            )
            scope = builder.loop(scope, points[0].domain.outer(depth))
        lowering.write(builder, scope, points, innermost)
    for scope in scopes:
        here = [
            s
            for s in lowering.stores
            if s not in innermost and s.rank + extra == len(scope.domain.axes)
        ]
        lowering.write(builder, scope, [whole], here)
    return nest, list(builder.kept)


def _own_loops(builder: LoopBuilder, points: list[Point], depth: int) -> list[Point]:
    """Gives a part's loops new variables, since what is known inside them holds only there."""
    domain = points[0].domain
    names = {name: builder.elements.fresh(name) for name, _ in domain.axes[depth:]}
    new = {old: Expr.of(name) for old, name in names.items()}
    axes = tuple((names.get(name, name), extent) for name, extent in domain.axes)
    domain = replace(domain, axes=axes, known=tuple(fact.substitute(new) for fact in domain.known))
    builder.elements.add_loops(domain, shared=False)
    return [Point(domain, tuple(i.substitute(new) for i in point.index)) for point in points]


def _in_runs(lowering: Lowering, rows: int, run: int) -> Point:
    """The whole domain, with its last parallel loop split into runs and the rows of a run."""
    axes = lowering.whole.domain.axes
    name, extent = axes[rows - 1]
    number = fresh_name(f"{name}_run", lowering.names)
    start = Expr.of(number) * run
    split = (
        (number, (extent + run - 1) // run),
        (name, apply("min", extent - start, Expr.of(run))),
    )
    domain = replace(lowering.whole.domain, axes=(*axes[: rows - 1], *split, *axes[rows:]))
    return Point(
        domain, tuple(i.substitute({name: start + Expr.of(name)}) for i in lowering.whole.index)
    )


def _clear(
    lowering: Lowering, builder: LoopBuilder, scope: Scope, store: Store, whole: Point, rows: int
) -> None:
    """Starts a run's row of partial results at the identity."""
    assert store.reduction is not None
    for name, extent in whole.domain.axes[rows + 1 :]:
        scope = builder.loop(scope, scope.domain.around(name, extent))
    dtype, index = store.reduction.array.dtype, store.element(whole, lowering.walked).index
    if dtype.is_custom:
        data = identity_of(lowering.fusion, store.reduction.kind.data, dtype)
        start = scope.builder.bits(data, Array(dtype))
    else:
        start = scope.builder.full(identity(store.reduction.kind.data, dtype), dtype)
    builder.store(
        scope, store.target, partial_index(store.reduction, index, builder.elements.base), start
    )
