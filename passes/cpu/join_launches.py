"""A kernel that needs only its own run's results from the one before can share that one's loop.

Both then go through a run of rows while it is in the cache. That is how the sums and the squares of
columns, which `merge_moments.py` takes for each run, come from one pass over memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Texts
from opc.dialects.base import ArrayOp
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    AllocOp,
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


@dataclass(frozen=True)
class JoinLaunches(FunctionPass):
    """Runs two kernels that read the same runs of rows in one loop over those runs."""

    name = "join-launches"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        facts = func.facts()
        for launch in launches(func):
            before = launch.prev_op
            while isinstance(before, AllocOp):
                before = before.prev_op
            first, second = _over_runs(before), _over_runs(launch)
            if first and second and first.over == second.over and _read_alike(first, second):
                if _meet_only_in_step(first, second, facts):
                    assert isinstance(before, LaunchOp)
                    ops = [first.block.detach_op(op) for op in list(first.block.ops)]
                    second.block.insert_ops_before(ops, next(iter(second.block.ops)))
                    notes = tuple(x for op in (before, launch) if op.notes for x in op.notes.data)
                    launch.notes = Texts(tuple(dict.fromkeys(notes))) if notes else None
                    Rewriter.erase_op(before)


def _over_runs(launch: Operation | None) -> ParallelOp | None:
    """Its only nest, if that holds plain loops over rows and columns."""
    if not isinstance(launch, LaunchOp) or launch.inlined or launch.chunks:
        return None
    nest = launch.block.first_op
    if not isinstance(nest, ParallelOp) or nest.next_op or nest.slots:
        return None
    ops = list(nest.block.walk())
    is_plain = all(isinstance(op, ForOp | LoadOp | StoreOp | ArrayOp) for op in ops)
    return nest if is_plain and any(isinstance(op, ForOp) for op in ops) else None


def _read_alike(first: ParallelOp, second: ParallelOp) -> bool:
    """Whether some load, which moves with all of its loops, is in both."""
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
