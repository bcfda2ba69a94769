"""Decides where each buffer lives."""

from dataclasses import dataclass
from itertools import accumulate, count, zip_longest

import networkx as nx
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Int, Size, array_of
from opc.dialects.base import enclosing, statements
from opc.dialects.expr import ZERO, Expr, total
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AllocOp,
    BranchOp,
    GrowOp,
    LaunchOp,
    RepeatOp,
    SwapOp,
    WorkspaceOp,
    buffers,
)
from opc.passes.analysis.bounds import Bounds
from opc.passes.analysis.costs import MOST_SPARE
from opc.passes.base import FunctionPass
from opc.passes.memory.in_place import find_overwrites

_ALIGNMENT = 64
_MODEST = 32
"""Bytes for each element of the arguments."""

_STAGGER = 2048 + 128
"""The gap between slots. A load stalls behind a recent store to the same place in any page."""


@dataclass(frozen=True)
class PlanMemory(FunctionPass):
    """Packs temporaries into one workspace, and finds outputs that may overwrite an argument."""

    name = "plan-memory"
    stage = "kernel"

    may_allocate: bool = True
    """A library may not, and so sets aside whatever has a bound."""

    def run(self, func: FuncOp) -> None:
        if not func.returns.in_place:
            find_overwrites(func)
        for op in statements(func.block):
            if isinstance(op, AllocOp):
                op.slot = None
            if isinstance(op, WorkspaceOp) or (isinstance(op, AllocOp) and not op.buffer.uses):
                Rewriter.erase_op(op)
        steps = _lifetimes(func)
        most = _sizes_to_set_aside(func, steps, self.may_allocate)
        _number_slots(func, {alloc for allocs in steps for alloc in allocs} - most.keys())
        _pack_workspace(func, [[x for x in allocs if x in most] for allocs in steps], most)


def _lifetimes(func: FuncOp, *, from_allocation: bool = False) -> list[list[AllocOp]]:
    """For each step, the temporaries that begin or end there."""
    order = {op: k for k, op in enumerate(statements(func.block))}
    ends = {
        op: k + len([*statements(op.block)]) for op, k in order.items() if isinstance(op, RepeatOp)
    }
    steps: list[dict[AllocOp, None]] = [{} for _ in order]
    swaps = nx.from_edgelist((op.source, op.target) for op in order if isinstance(op, SwapOp))
    results = set(func.returns.operands)
    for op in order:
        used = buffers(op) if isinstance(op, LaunchOp) else list(op.operands)
        if from_allocation and isinstance(op, AllocOp):
            used.append(op.buffer)
        used += [x for b in used if b in swaps for x in swaps if nx.has_path(swaps, b, x)]
        for alloc in (x.owner for x in used if isinstance(x.owner, AllocOp) and x not in results):
            steps[order[op]][alloc] = None
            for loop in enclosing(op):
                if isinstance(loop, RepeatOp) and not loop.is_ancestor(alloc):
                    steps[order[loop]][alloc] = steps[ends[loop]][alloc] = None
    return list(map(list, steps))


def _sizes_to_set_aside(
    func: FuncOp, steps: list[list[AllocOp]], may_allocate: bool
) -> dict[AllocOp, Expr]:
    """A branch that is not taken must not fail for want of memory, so its share is modest."""
    facts, likely = func.facts(), func.likely_values()
    bounds, most = Bounds(func.inner_names(), facts), {}
    modest = MOST_SPARE + _MODEST * total(p.array.size for p in func.parameters.data)
    spare = MOST_SPARE if may_allocate else modest.evaluate(likely)
    for alloc in dict.fromkeys(alloc for allocs in steps for alloc in allocs):
        size = bounds.bytes(array_of(alloc.buffer), likely, spare)
        if size is None or any(isinstance(use.operation, GrowOp) for use in alloc.buffer.uses):
            continue
        can_wait = may_allocate and any(isinstance(op, BranchOp) for op in enclosing(alloc))
        if not can_wait or facts.nonnegative(modest - size):
            most[alloc] = size
    return most


def _number_slots(func: FuncOp, late: set[AllocOp]) -> None:
    """These take memory as the plan runs. One that has ended leaves its slot to the next."""
    steps = _lifetimes(func, from_allocation=True) if late else []
    last_step = {alloc: step for step, allocs in enumerate(steps) for alloc in allocs}
    numbers, free = count(), list[Int]()
    for step, allocs in enumerate(steps):
        for alloc in allocs:
            if alloc in late and alloc.slot is None:
                alloc.slot = free.pop() if free else Int(next(numbers))
        free += [x.slot for x in allocs if x.slot is not None and last_step[x] == step]


def _pack_workspace(func: FuncOp, steps: list[list[AllocOp]], most: dict[AllocOp, Expr]) -> None:
    """Temporaries reuse slots. A slot is as large as the largest that it ever holds."""
    facts, likely = func.facts(), func.likely_values()
    last_step = {alloc: step for step, allocs in enumerate(steps) for alloc in allocs}
    sizes: list[Expr] = []
    slots: dict[AllocOp, int] = {}
    free: list[int] = []
    for step, allocs in enumerate(steps):
        for alloc in (alloc for alloc in allocs if alloc not in slots):
            size = most[alloc]
            # A small temporary that lives long would keep a large slot from the next large one.
            too_large = max(4 * size.evaluate(likely), 16 * _STAGGER)
            if all(sizes[slot].evaluate(likely) > too_large for slot in free):
                free.append(len(sizes))
                sizes.append(size)
            misfit = {slot: abs((sizes[slot] - size).evaluate(likely)) for slot in free}
            slots[alloc] = slot = min(misfit, key=misfit.__getitem__)
            free.remove(slot)
            sizes[slot] = facts.maximum(sizes[slot], size)
        free += [slots[alloc] for alloc in allocs if last_step[alloc] == step]

    padded = ((size + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT for size in sizes)
    gaps = [_STAGGER * (size.evaluate(likely) >= 16 * _STAGGER) for size in sizes[:-1]]
    spans = (size + gap for size, gap in zip_longest(padded, gaps, fillvalue=ZERO))
    offsets = list(accumulate(spans, initial=ZERO))
    for alloc, slot in slots.items():
        alloc.offset = Size(offsets[slot])
    assert func.block.first_op is not None
    func.block.insert_op_before(WorkspaceOp.make(bytes=offsets[-1]), func.block.first_op)
