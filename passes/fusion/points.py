"""Where an operation that is computed at a point needs each of its operands.

It foresees for `planner.py` what `fold_views/elements.py` will do, but builds no loops.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from xdsl.ir import SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.builder import with_size
from opc.dialects.elementwise import broadcast_index
from opc.dialects.expr import Expr, Shape, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.indexed import GatherOp, ScatterOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.views import ConcatOp, UpdateSliceOp, ViewOp
from opc.passes.analysis import costs
from opc.passes.analysis.domain import Domain, Point, cut, factor, locate, reduced_range
from opc.passes.graph.split_reductions import accumulates

DATA = "<data>"
"""Stands for any index that a gather reads."""

_TILE, ROW, ALONG = "<tile>", "<row>", "<along>"
"""The loops in which a matmul reads an operand: once for each tile, by rows, and within a row."""


def operand_points(
    op: ArrayOp, point: Point, loops: Domain, taken: Container[str]
) -> Iterator[tuple[SSAValue, Point]]:
    """`loops` are the kernel's own, and `taken` holds the names that a new loop cannot have."""
    broadcast = list(op.operands)
    if isinstance(op, ConcatOp):
        bounds, axis = op.bounds(), op.axis.data
        for part, found in pieces_read(op, [point]):
            for k in found:
                start = part.domain.facts.simplify(part.index[axis] - bounds[k])
                yield op.operands[k], Point(part.domain, with_size(part.index, axis, start))
        return
    if isinstance(op, UpdateSliceOp):  # Its kernel walks the part.
        yield op.part, point
        return
    if isinstance(op, ViewOp):
        point = Point(point.domain, op.source_index(point.index, point.domain.facts))
        while factored := factor(point.domain, point.index, taken):
            point = point.within(factored)
        yield op.source, point
        return
    if isinstance(op, ReduceOp) and not accumulates(op):
        yield op.source, _in_sweep(op, point, loops)
        return
    if isinstance(op, MatmulOp):
        rows, columns = op.array.shape[-2:]
        yield op.left, _as_operand(op, op.inputs[0].shape, columns, loops.outside, taken)
        yield op.right, _as_operand(op, op.inputs[1].shape, rows, loops.outside, taken)
        return
    if isinstance(op, GatherOp):
        index = broadcast_index(point.index, op.inputs[0].shape)
        index = tuple(Expr.of(DATA) if k in op.axes.data else i for k, i in enumerate(index))
        domain = replace(point.domain, pinned=point.domain.pinned | {DATA})
        yield broadcast.pop(0), Point(domain, index)
    elif isinstance(op, ScatterOp):
        yield broadcast.pop(0), point
        point = Point.covering(op.walked, loops.outside, taken)
    for x in broadcast:
        yield x, Point(point.domain, broadcast_index(point.index, array_of(x).shape))


def _as_operand(
    op: MatmulOp, shape: Shape, across: Expr, facts: Facts, taken: Container[str]
) -> Point:
    """An operand is read again for each matrix of the batch, and each tile `across` it."""
    whole = Point.covering((*op.array.shape[:-2], *shape[-2:]), facts, taken)
    last = zip(whole.index[-2:], (ROW, ALONG), strict=True)
    names = {i.name: name for i, name in last if i.name}
    axes = [(names.get(name, name), extent) for name, extent in whole.domain.axes]
    axes.insert(0, (_TILE, ceil_div(across, costs.MATMUL_TILE)))
    index = tuple(i.substitute({k: Expr.of(v) for k, v in names.items()}) for i in whole.index)
    domain = Domain(tuple(axes), facts, pinned=frozenset(name for name, _ in axes))
    return Point(domain, broadcast_index(index, shape))


def _in_sweep(op: ReduceOp, point: Point, loops: Domain) -> Point:
    """A sweep as long as the kernel's own next loop takes its name, and shares its values."""
    depth, axis = len(point.domain.axes), op.axes.data[0]
    start, _ = reduced_range(op, point.index)
    length = op.inputs[0].shape[axis] if op.run is None else Expr.of(op.run)
    own = loops.axes[depth : depth + 1]
    is_own = own and own[0][1] == length and loops.shared_loops(point.domain) == depth
    name = own[0][0] if is_own else f"<sweep {depth}>"
    return Point(
        point.domain.around(name, length), with_size(point.index, axis, start + Expr.of(name))
    )


def is_operand(point: Point) -> bool:
    """Whether it is a matmul that reads there."""
    return _TILE in point.domain.pinned


def pieces_read(
    op: ConcatOp, points: Iterable[Point], *, may_cut: bool = True
) -> Iterator[tuple[Point, range]]:
    """The points, cut as far as possible, each with the pieces of the concat that it reads."""
    bounds = op.bounds()
    for whole in points:
        pending, cuts = [whole], len(bounds) if may_cut else 0
        while pending:
            point = pending.pop()
            index = point.index[op.axis.data]
            found = locate(point.domain, index, bounds)
            parts = cut(point.domain, index, bounds, found) if len(found) > 1 and cuts else None
            if parts is None:
                yield point, found
            else:
                pending += [point.within(part) for part in parts]
                cuts -= 1
