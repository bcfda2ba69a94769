"""The planner's rules for attention, whose scores each kernel that reads them computes again.

Such a kernel has one matmul that contracts the scores, or none, and any reductions along the same
rows. Each of those sweeps over the row by itself, and a schedule may then merge the sweeps.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.elementwise import PointwiseOp, broadcast_index
from opc.dialects.expr import Expr, Shape
from opc.dialects.indexed import GatherOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reverse.activity import reachable
from opc.dialects.views import ViewOp
from opc.passes.analysis.domain import Domain, Point, matmul_order
from opc.passes.analysis.scores import Attention, elementwise_sources, following
from opc.passes.fusion.points import DATA


class Sweeps:
    def __init__(self, block: Block, found: Iterable[Attention]) -> None:
        self.sinks: dict[Operation, Attention] = {}
        self.heads: dict[Operation, Operation] = {}
        """Each sink, by the operation that a kernel takes it with: itself, or its normalisation."""
        self.recomputed: set[SSAValue] = set()
        """The scores, and the masks and biases that would be as large."""
        for attention in found:
            self.sinks |= dict.fromkeys(attention.sinks, attention)
            self.heads |= {_head(op, attention): op for op in attention.matmuls}
            self.heads |= {op: op for op in attention.statistics}
            self.recomputed |= attention.values | _masks(attention, block)
        self.order: dict[Operation | None, int] = {
            op: k for k, op in enumerate(block.ops) if op in self.sinks
        }


class Blocks:
    """On a CPU, which chains the kernels around the scores. None of those may wait for another."""

    def __init__(self, block: Block, found: Iterable[Attention]) -> None:
        self.masks: set[SSAValue] = set()
        self.later: dict[Operation, set[Operation]] = {}
        """For each of several matmuls that read the same scores, what follows from the others."""
        self.sinks: set[Operation] = set()
        for attention in found:
            self.masks |= _masks(attention, block) - attention.values
            self.sinks.update(attention.sinks)
            if len(attention.matmuls) > 1:
                for op in attention.matmuls:
                    self.later[op] = following(set(attention.matmuls) - {op})


def _head(matmul: MatmulOp, attention: Attention) -> Operation:
    user = matmul.result.get_user_of_unique_use()
    if not isinstance(user, PointwiseOp) or user.array.shape != matmul.array.shape:
        return matmul
    sources = reachable((x for x in user.operands if x is not matmul.result), elementwise_sources)
    return user if any(op.result in sources for op in attention.statistics) else matmul


def _masks(attention: Attention, block: Block) -> set[SSAValue]:
    """What the scores are combined with, as far back as it varies along both of their axes."""

    def is_mask(value: SSAValue) -> bool:
        op, shape = value.owner, array_of(value).shape
        is_elementwise = isinstance(op, PointwiseOp | ViewOp | GatherOp) and op.parent is block
        return is_elementwise and len(shape) > 1 and 1 not in shape[-2:]

    operands = [x for op in attention.scores if not isinstance(op, MatmulOp) for x in op.operands]
    masks = reachable(filter(is_mask, operands), lambda x: filter(is_mask, elementwise_sources(x)))
    return masks | _indices(x for mask in masks for x in elementwise_sources(mask))


def _indices(values: Iterable[SSAValue]) -> set[SSAValue]:
    """Those that come from sizes alone. A schedule can tell what a mask of them hides."""
    found: set[SSAValue] = set()
    for value in values:
        sources = reachable([value], elementwise_sources)
        leaves = (x.owner for x in sources if not elementwise_sources(x))
        if all(isinstance(op, ArrayOp) and not op.operands for op in leaves):
            found.update(x for x in sources if array_of(x).dtype.kind != "f")
    return found


def columns_last(point: Point, shape: Shape) -> Point | None:
    """The same point with a matmul's columns as the last loop, if it takes each element once."""
    groups = matmul_order(point, shape)
    if groups is None or len(groups[-1]) != 1 or not groups[-2]:
        return None
    extents: Mapping[str, Expr] = point.domain.extents
    axes = tuple(sorted(extents.items(), key=lambda axis: axis[0] in groups[-1]))
    return Point(replace(point.domain, axes=axes, pinned=frozenset(extents)), point.index)


def swept(op: MatmulOp, point: Point) -> Point:
    """Where a sink reads its scores: in one sweep for the row, whatever the column."""
    depth = len(point.domain.axes) - 1
    domain = point.domain.outer(depth).around(name := f"<sweep {depth}>", op.depth)
    return Point(domain, broadcast_index((*point.index[:-1], Expr.of(name)), op.inputs[0].shape))


def is_once_for_each(row: Domain, op: ArrayOp, points: Iterable[Point]) -> bool:
    """Whether the rows need one element each, and all of them between them."""
    point, *others = points
    used = {name for i in point.index for name in i.names}
    is_plain = not others and point.domain == row and DATA not in used
    return is_plain and used >= row.extents.keys() and row.size == op.array.size
