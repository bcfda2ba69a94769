"""A row's last sweep mostly stores, and a sweep of exponentials only computes.

Taken in turn, each leaves idle what the other needs. So the last sweep of one row is put off, and
goes into a sweep of the next. That is software pipelining, over a block of rows. Every element is
computed as before. Rows of light work gain nothing by it: they wait for memory either way.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.expr import ZERO, Expr, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccumulateOp,
    Axes,
    ForOp,
    IndexOp,
    LoadOp,
    ParallelOp,
    PrefetchOp,
    ReduceOp,
    ScratchOp,
    StoreOp,
    accesses,
    is_scratch,
    is_write,
    launches,
    loops_around,
    names_in,
)
from opc.dialects.signature import fresh_name
from opc.dialects.sources import FullOp
from opc.passes.analysis.loop_costs import likely_value
from opc.passes.base import FunctionPass
from opc.passes.cpu.pair_rows import copies_at

_BLOCK, _ENOUGH_ROWS = 16, 256

_SHORTEST = 33
"""Vectors in a row. Shorter rows gain more in pairs."""

_HEAVY = 15
"""The cost of a step that keeps the arithmetic units busy."""

_MOST_OPERATIONS = 100
"""With more, a second copy is not worth compiling."""

_Plain = ArrayOp | LoadOp | StoreOp | PrefetchOp | AccumulateOp | IndexOp | ScratchOp


@dataclass(frozen=True)
class PipelineRows(FunctionPass):
    """Overlaps the stores of each row with the loads and the arithmetic of the next."""

    name = "pipeline-rows"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        facts, likely = func.facts(), func.likely_values()
        for launch in (launch for launch in launches(func) if not launch.inlined):
            for nest in [op for op in launch.walk() if isinstance(op, ParallelOp)]:
                if _gains(nest, likely) and (sweeps := _sweeps(nest, likely)):
                    block = fresh_name(f"{nest.over.data[-1][0]}_block", likely)
                    _pipeline(nest, *sweeps, block, facts.inside(loops_around(nest)))


def _gains(nest: ParallelOp, likely: dict[str, int]) -> bool:
    """Whether it has many rows of plain vector sweeps, of which one reduces costly terms."""
    ops = list(nest.block.walk())
    for op in ops:
        is_sweep = isinstance(op, ForOp | ReduceOp) and op.lanes and op.parent is nest.block
        if not (is_sweep or isinstance(op, _Plain)):
            return False
        if isinstance(op, AccumulateOp) and (op.is_search or op.dtype.is_custom):
            return False
    if nest.slots or not nest.extents or len(ops) > _MOST_OPERATIONS:
        return False
    is_heavy = any(isinstance(op, ReduceOp) and _cost(op) >= _HEAVY for op in ops)
    return is_heavy and likely_value(nest.over.data[-1][1], likely) >= _ENOUGH_ROWS


def _sweeps(nest: ParallelOp, likely: dict[str, int]) -> tuple[ReduceOp, ForOp] | None:
    """The reduction that is to take in the last sweep, and that sweep."""
    *earlier, last = (op for op in nest.block.ops if op.regions)
    if not isinstance(last, ForOp) or len(last.extents) > 1 or not _can_wait(last, nest):
        return None
    if not last.lanes or likely_value(last.over.data[0][1], likely) < _SHORTEST * last.lanes.data:
        return None
    read = [op for op in accesses(last) if is_scratch(op.buffer)]
    hosts = []
    for loop in earlier:
        written = [op for op in accesses(loop) if is_write(op)]
        in_step = [a.offset == b.offset for a in written for b in read if a.buffer is b.buffer]
        if isinstance(loop, ReduceOp) and (loop.over, loop.lanes) == (last.over, last.lanes):
            hosts += [loop] * all(in_step)
        if in_step:  # From here on, scratch holds the new row.
            break
    if not hosts:
        return None
    # Main memory should never rest, so what goes there is spread over the longest sweep.
    return max(hosts, key=_cost) if _streamed(last) else hosts[0], last


def _streamed(loop: ForOp) -> list[StoreOp]:
    return [op for op in loop.block.ops if isinstance(op, StoreOp) and op.stream]


def _can_wait(last: ForOp, nest: ParallelOp) -> bool:
    """Whether it needs nothing of its row but values and whole sweeps of scratch."""
    others = [op for op in nest.block.ops if op is not last]
    if names_in(last.walk()) & {op.named.data for op in others if isinstance(op, IndexOp)}:
        return False
    own = {op.buffer for op in accesses(last)}
    written = {op.buffer for op in accesses(last) if is_write(op)}
    for op in chain(*map(accesses, others)):
        is_swept = is_scratch(op.buffer) and op.parent is not nest.block
        if op.buffer in written or (op.buffer in own and is_write(op) and not is_swept):
            return False
    # A reduction cannot start with a short step, to align what it streams.
    starts = (op.offset.data.substitute(dict.fromkeys(last.extents, 0)) for op in _streamed(last))
    return all(scale % 64 == 0 for start in starts for _, scale in start.terms)


def _cost(loop: ReduceOp) -> int:
    return sum(op.cost for op in loop.block.ops if isinstance(op, ArrayOp))


def _pipeline(nest: ParallelOp, host: ReduceOp, last: ForOp, block: str, facts: Facts) -> None:
    *outer, (name, rows) = nest.over.data
    blocks, start = ceil_div(rows, _BLOCK), Expr.of(block) * _BLOCK
    count = facts.inside({block: blocks}).minimum(rows - start, _BLOCK)
    moving = [op for op in nest.block.ops if not isinstance(op, ScratchOp | FullOp)]
    head = [op for op in moving if op is not last]
    needed = dict.fromkeys(x for op in last.walk() for x in op.operands if x.owner in head)
    variables = {x: ScratchOp.make(results=[array_of(x)]) for x in needed}

    def begin(row: Expr) -> list[Operation]:
        values: dict[SSAValue, SSAValue] = {}
        ops = copies_at(head, values, name, row, prefetched=row)
        return ops + [StoreOp.make([variables[x].buffer, values[x]], offset=ZERO) for x in needed]

    def finish(ops: Iterable[Operation], row: Expr) -> tuple[list[Operation], list[Operation]]:
        loads = [LoadOp.make([variables[x].buffer], [array_of(x)], offset=ZERO) for x in needed]
        values: dict[SSAValue, SSAValue] = {
            x: op.result for x, op in zip(needed, loads, strict=True)
        }
        return [*loads], copies_at(ops, values, name, row, prefetched=row + 1)

    row = start + Expr.of(name)
    (loads, delayed), following = finish(last.block.ops, row), begin(row + 1)
    sweep = following[head.index(host)].regions[0].block
    sweep.insert_ops_before(delayed, next(iter(sweep.ops)))
    steady = ForOp.make(body=[*loads, *following], over=((name, count - 1),))
    made = [*variables.values(), *begin(start), steady, *chain(*finish([last], start + count - 1))]
    for op in reversed(moving):
        Rewriter.erase_op(op)
    nest.block.add_ops(made)
    nest.over = Axes((*outer, (block, blocks)))
