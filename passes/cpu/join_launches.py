"""A kernel that needs only its own run's results from the one before can share that one's loop.

Both then go through a run of rows while it is in the cache. That is how the sums and the squares of
columns, which `merge_moments.py` takes for each run, come from one pass over memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise, product

from xdsl.rewriter import Rewriter

from opc.dialects.base import ArrayOp
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    ForOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    accesses,
    is_write,
    launches,
    loops_around,
)
from opc.passes.analysis.dependences import apart_across
from opc.passes.base import FunctionPass
from opc.passes.loops.buffers import follows, name_launches

_MOST_OPERATIONS = 200


@dataclass(frozen=True)
class JoinLaunches(FunctionPass):
    """Runs two kernels that read the same runs of rows in one loop over those runs."""

    name = "join-launches"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        facts, every = func.facts(), launches(func)
        for before, launch in pairwise(every):
            first, second = _over_runs(before), _over_runs(launch)
            if first and second and follows(launch, before) and _gains(first, second):
                if _meet_only_in_step(first, second, facts):
                    ops = [first.block.detach_op(op) for op in list(first.block.ops)]
                    second.block.insert_ops_before(ops, next(iter(second.block.ops)))
                    Rewriter.erase_op(before)
        if len(launches(func)) < len(every):
            name_launches(func)


def _over_runs(launch: LaunchOp) -> ParallelOp | None:
    """Its only nest, if that holds plain loops over rows and columns."""
    if launch.inlined or launch.chunks:
        return None
    nest = launch.block.first_op
    if not isinstance(nest, ParallelOp) or nest.next_op or nest.slots:
        return None
    ops = list(nest.block.walk())
    is_plain = all(isinstance(op, ForOp | LoadOp | StoreOp | ArrayOp) for op in ops)
    is_plain &= len(ops) <= _MOST_OPERATIONS
    return nest if is_plain and any(isinstance(op, ForOp) for op in ops) else None


def _gains(first: ParallelOp, second: ParallelOp) -> bool:
    """Whether the second needs the first's results, and walks through an array in the same way."""
    results = {op.buffer for op in accesses(first) if is_write(op)}
    if first.over != second.over or results.isdisjoint(op.buffer for op in accesses(second)):
        return False
    a, b = (
        {
            (op.buffer, op.offset)
            for op in accesses(nest)
            if isinstance(op, LoadOp) and op.offset.data.names >= loops_around(op).keys()
        }
        for nest in (first, second)
    )
    return not a.isdisjoint(b)


def _meet_only_in_step(first: ParallelOp, second: ParallelOp, facts: Facts) -> bool:
    """Whether what one writes, the other touches only in the same iteration."""
    axes = list(first.extents.items())

    def within(op: AccessOp, depth: int) -> dict[str, Expr]:
        return dict(list(loops_around(op).items())[depth + 1 :])

    return all(
        apart_across(
            *axes[depth],
            (a.offset.data,),
            within(a, depth),
            (b.offset.data,),
            within(b, depth),
            facts.inside(dict(axes[:depth])),
        )
        for a, b in product(accesses(first), list(accesses(second)))
        if a.buffer is b.buffer and (is_write(a) or is_write(b))
        for depth in range(len(axes))
    )
