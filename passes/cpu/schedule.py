"""Fits each kernel to a CPU. `rows.py` plans the nests that have sweeps, and `tiles.py` the rest.

Both choose by cost which axis to vectorise, and add prefetches. A kernel that touches most of L3
also streams its results past the cache.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Size, array_of
from opc.dialects.base import enclosing
from opc.dialects.expr import ZERO, Condition, Expr, at_least, product, total
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    IfOp,
    LaunchOp,
    MultiplyOp,
    PanelsOp,
    ParallelOp,
    RepeatOp,
    StoreOp,
    accesses,
    buffers,
    launches,
    loops_around,
)
from opc.passes.analysis.iterations import is_reorderable, work
from opc.passes.analysis.loop_costs import CHUNK, chunks
from opc.passes.base import TargetPass
from opc.passes.cpu.lanes import put_in_lanes
from opc.passes.cpu.rows import RowPlan
from opc.passes.cpu.tiles import TilePlan
from opc.passes.loops.nests import is_formula, outermost_nests, serialize
from opc.runtime.targets import Target

_CHUNKS_IN_A_LOOP = 20
"""With fewer, a launch takes one thread: in a loop, the next would have to fetch back its data."""

_CHUNKS_OF_WEIGHTS = 10
"""The same for one that mostly reads packed constants, which stay in each thread's own cache."""


@dataclass(frozen=True)
class Schedule(TargetPass):
    """Tiles, vectorises and parallelises each loop nest for a target."""

    name = "schedule"

    def run(self, func: FuncOp) -> None:
        target, facts, likely = self.target, func.facts(), func.likely_values()
        for launch in launches(func):
            if launch.inlined and not is_formula(launch):
                _schedule_loops(launch, target, facts, likely)
            elif launch.chunks is None:
                _schedule(launch, target, facts, likely)
            else:
                _schedule_inner_nests(launch, target, facts, likely)
            if launch.chunks and any(isinstance(op, RepeatOp) for op in enclosing(launch)):
                has_weights = any(isinstance(x.owner, PanelsOp) for x in buffers(launch))
                count, least = (
                    launch.chunks.data,
                    _CHUNKS_OF_WEIGHTS if has_weights else _CHUNKS_IN_A_LOOP,
                )
                is_enough = facts.maximum((count - least + 1) * least, 1)
                launch.chunks = Size(facts.minimum(count, is_enough))


def _touched(buffer: SSAValue, launch: LaunchOp, facts: Facts) -> Expr:
    """In bytes. An iteration of a loop often takes only a row of an array."""
    array = array_of(buffer)
    if not any(isinstance(op, RepeatOp) for op in enclosing(launch)):
        return array.bytes
    extents = [loops_around(x) for x in accesses(launch) if x.buffer is buffer]
    counts = (product(each.values()).substitute(dict.fromkeys(each, 0)) for each in extents)
    return facts.minimum(array.size, total(counts)) * array.dtype.size


def _overflows(footprint: Expr, target: Target) -> Condition:
    """Whether what is written would leave the cache before anything could read it."""
    return at_least(footprint, target.l3_bytes * 3 // 4)


def _cache_what_fits(launch: LaunchOp, footprint: Expr, target: Target, facts: Facts) -> None:
    """Streaming some results may make room for the rest, and the cache is the faster."""
    stores = [op for op in accesses(launch) if isinstance(op, StoreOp) and op.stream]
    sizes = {op.buffer: _touched(op.buffer, launch, facts) for op in stores}
    cached = footprint - total(sizes.values())
    for buffer, size in reversed(sizes.items()):
        if facts.decide(_overflows(cached + size, target)) is False:
            cached += size
            for op in (op for op in stores if op.buffer is buffer):
                op.stream = None


def _schedule(launch: LaunchOp, target: Target, facts: Facts, likely: dict[str, int]) -> None:
    footprint = total(_touched(buffer, launch, facts) for buffer in buffers(launch))
    is_large = _overflows(footprint, target)
    fits_in_l1 = bool(facts.decide(at_least(target.l1_bytes, footprint)))
    works: dict[object, Expr] = defaultdict(lambda: ZERO)
    is_parallel = False
    for nest in [op for op in launch.walk() if isinstance(op, ParallelOp)]:
        plan = _plan(nest, target, facts, likely)
        works[nest.parent] += plan.work()
        is_parallel |= bool(nest.extents)
        if not fits_in_l1:
            plan.add_prefetches()
        # Only streaming is worth a second copy of the loops.
        known = facts.decide(is_large) if plan.may_stream() else is_large.holds(likely)
        variants = [(True, [is_large]), (False, [is_large.negated()])]
        assert nest.parent is not None
        for large, conditions in variants if known is None else [(known, [])]:
            nest.parent.insert_ops_before(plan.build(large, conditions), nest)
        nest.parent.erase_op(nest)
    _cache_what_fits(launch, footprint, target, facts)
    # Nests under different conditions are variants, of which the first is the usual one.
    usual = next(iter(works.values()), ZERO)
    launch.chunks = Size(chunks(usual // (64 * CHUNK) if is_parallel else ZERO, facts))


def _schedule_inner_nests(
    launch: LaunchOp, target: Target, facts: Facts, likely: dict[str, int]
) -> None:
    """Those within a tile of a matmul or a block of rows, which one thread runs, in its cache."""
    shared = outermost_nests(launch)
    for nest in [op for op in launch.walk() if isinstance(op, ParallelOp) and op not in shared]:
        assert nest.parent is not None
        ops: list[Operation] = [nest]
        if not any(isinstance(op, ParallelOp | MultiplyOp) for op in nest.block.walk()):
            plan = _plan(nest, target, facts.inside(loops_around(nest)), likely)
            nest.parent.insert_ops_before(ops := plan.build(False, []), nest)
            nest.parent.erase_op(nest)
        for op in ops:
            for top in (op, *(op.block.ops if isinstance(op, IfOp) else ())):
                if isinstance(top, ParallelOp):
                    serialize(top)


def _schedule_loops(launch: LaunchOp, target: Target, facts: Facts, likely: dict[str, int]) -> None:
    """For a kernel that holds a program's own loops. Threads share only its outermost nest."""
    top = next(op for op in launch.walk() if isinstance(op, ParallelOp))
    each = work(top.block.ops, likely) // (1 if _has_own_loops(top) else 4) + 1
    whole = product(top.extents.values()) * each // CHUNK if top.extents else ZERO
    launch.chunks = Size(chunks(whole, facts))
    pending = [top]
    while pending:
        nest = pending.pop()
        known = facts.inside(loops_around(nest))
        if is_reorderable(nest) and not nest.slots:
            built = _plan(nest, target, known, likely).build(False, [])
            is_top = nest is top
            Rewriter.replace_op(nest, built, ())
            for op in (op for made in built for op in list(made.walk())):
                if isinstance(op, ParallelOp) and not is_top:
                    serialize(op)
            continue
        if not put_in_lanes(nest, target, known, likely):
            pending += outermost_nests(nest)
        if nest is not top:
            serialize(nest)


def _has_own_loops(nest: ParallelOp) -> bool:
    return any(isinstance(op, RepeatOp) for op in nest.walk())


def _plan(
    nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
) -> RowPlan | TilePlan:
    has_rows = any(op.regions for op in nest.block.ops)
    return (RowPlan if has_rows else TilePlan)(nest, target, facts, likely)
