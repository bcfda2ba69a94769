"""Gives each lane of a vector its own iteration of a loop that has loops and branches inside.

Each variable becomes a vector. Where lanes part ways, all follow both ways under a mask, and a loop
goes on until its last lane has left. Every lane does just what its iteration would have done.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.custom import needs
from opc.dialects.expr import Expr, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.kernel import AccessOp, Axes, ForOp, LoopOp, ParallelOp, RepeatOp, StoreOp
from opc.dialects.signature import fresh_name
from opc.passes.analysis.iterations import at_line, likely_count
from opc.passes.analysis.loop_costs import inside
from opc.passes.base import substitute
from opc.passes.loops.nests import serialize
from opc.runtime.targets import Target

_DIVERGENCE = 1.5
"""How much more work a vector does, since its lanes wait for each other."""


def put_in_lanes(nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]) -> bool:
    """Whether that is possible, and pays."""
    ops = inside(nest)
    kinds = (array_of(x).dtype for op in ops for x in op.results)
    lanes = target.vector_bytes // max((max(kind.size, 4) for kind in kinds), default=4)
    costs = {
        axis: _cost(nest.block.ops, axis, lanes, likely) / min(lanes, _length(extent, likely))
        for axis, extent in reversed(nest.over.data)
        if lanes > 1 and obstacle_to_lanes(nest, axis) is None
    }
    axis = min(costs, key=costs.__getitem__, default=None)
    if axis is None or costs[axis] * _DIVERGENCE > _cost(nest.block.ops, "", lanes, likely):
        return False
    for inner in reversed([op for op in ops if isinstance(op, ParallelOp)]):
        serialize(inner)
    _prefetch_rows(nest, axis, lanes)
    extent, tile = nest.extents[axis], fresh_name(f"{axis}_tile", likely)
    tiles, start = ceil_div(extent, lanes), Expr.of(tile) * lanes
    count = facts.inside({tile: tiles}).minimum(extent - start, lanes)
    substitute(inside(nest), {axis: start + Expr.of(axis)})
    body = [nest.block.detach_op(op) for op in list(nest.block.ops)]
    predicated = None if count == lanes else True
    nest.block.add_op(
        ForOp.make(body=body, over=((axis, count),), lanes=lanes, predicated=predicated)
    )
    nest.over = Axes(
        tuple((tile, tiles) if name == axis else (name, n) for name, n in nest.over.data)
    )
    return True


def _prefetch_rows(nest: ParallelOp, axis: str, lanes: int) -> None:
    """Lanes that walk rows side by side make more streams than the hardware can follow.

    But the next vector's rows are one block, of which each step can ask for its share.
    """
    for loop in [op for op in nest.block.ops if isinstance(op, RepeatOp) and op.count]:
        seen: set[SSAValue] = set()
        for op in [op for op in loop.block.ops if isinstance(op, AccessOp)]:
            pitch, step = op.stride(axis), op.stride(name := loop.index.data)
            size = op.element.dtype.size
            if pitch in (None, 0, size) or step not in (size, -size) or op.buffer in seen:
                continue
            assert pitch is not None and step is not None
            seen.add(op.buffer)
            start = op.offset.data.substitute({name: 0}) + pitch * (
                lanes if step == size else 2 * lanes - 1
            )
            ahead = kernel.PrefetchOp.make([op.buffer], offset=start + step * lanes * Expr.of(name))
            Rewriter.insert_op(ahead, InsertPoint.before(op))


def _length(extent: Expr, likely: Mapping[str, int]) -> int:
    return max(extent.evaluate(dict.fromkeys(extent.names, 0) | dict(likely)), 1)


def obstacle_to_lanes(nest: ParallelOp, axis: str) -> str | None:
    """Why iterations along the axis cannot go in step."""
    if nest.slots:
        return "each iteration has arrays of its own"
    may_raise = any(isinstance(op, kernel.RaiseOp) for op in inside(nest))
    for op in inside(nest):
        if may_raise and isinstance(op, RepeatOp) and not op.count:
            return f"an error could wait for ever for the loop{at_line(op)}"
        if _is_own_array(op, axis):
            return "each iteration has arrays of its own"
        if isinstance(op, kernel.CallOp):
            return f"it calls a routine{at_line(op)}"
        if isinstance(op, kernel.BindOp | kernel.IndexOp):
            return f"data gives it an index{at_line(op)}"
        if isinstance(op, ArrayOp) and (needs(op) or op.array.dtype.is_custom):
            return f"it calls a user's own body{at_line(op)}"
        if isinstance(op, AccessOp) and op.element.dtype.is_custom:
            return "it has a custom dtype"
        if op.regions and any(axis in expr.names for expr in op.expressions()):
            return f"a loop or a test{at_line(op)} depends on the iteration"
        if isinstance(op, kernel.ReduceOp) and any(x.is_search for x in op.accumulators):
            return f"it searches{at_line(op)}"
    return None


def _is_own_array(op: Operation, axis: str) -> bool:
    """A large one is in the workspace, where a thread has only one for all of its iterations."""
    if isinstance(op, StoreOp) and kernel.is_private(op.buffer):
        return axis not in op.offset.data.names
    return isinstance(op, kernel.ScratchOp) and not kernel.is_variable(op.buffer)


def _cost(ops: Iterable[Operation], axis: str, lanes: int, likely: dict[str, int]) -> float:
    """Of one vector along the axis; or with none, of one iteration whose own nests have vectors."""
    total = 0.0
    for op in ops:
        inner = sum(_cost(region.ops, axis, lanes, likely) for region in op.regions)
        if isinstance(op, LoopOp | RepeatOp):
            count = likely_count(op, likely)
            is_vector = (
                not axis
                and isinstance(op, LoopOp)
                and op.extents
                and not any(x.regions for x in op.block.ops)
            )
            total += (-(-count // lanes) + 4 if is_vector else count) * (inner + 1)
        elif isinstance(op, AccessOp) and not kernel.is_variable(op.buffer):
            stride = op.stride(axis)
            is_next = (
                stride is not None and _length(stride, likely) <= array_of(op.buffer).dtype.size
            )
            total += 2 if is_next else lanes * (1.5 if isinstance(op, StoreOp) else 1)
        else:
            total += inner + (op.cost if isinstance(op, ArrayOp) else 0)
    return total
