"""Decides where each buffer lives."""

from dataclasses import dataclass
from itertools import accumulate, zip_longest

import networkx as nx
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Int, Size, array_of
from opc.dialects.base import enclosing, statements
from opc.dialects.expr import ZERO, Expr
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AllocOp,
    GrowOp,
    LaunchOp,
    RepeatOp,
    SwapOp,
    WorkspaceOp,
    buffers,
)
from opc.passes.analysis.bounds import Bounds
from opc.passes.base import FunctionPass
from opc.passes.memory.in_place import find_overwrites

_ALIGNMENT = 64

_STAGGER = 2048 + 128
"""The gap between slots. A load stalls behind a recent store to the same place in any page."""


@dataclass(frozen=True)
class PlanMemory(FunctionPass):
    """Packs temporaries into one workspace, and finds outputs that may overwrite an argument."""

    name = "plan-memory"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        if not func.returns.in_place:
            find_overwrites(func)
        for op in statements(func.block):
            if isinstance(op, WorkspaceOp) or (isinstance(op, AllocOp) and not op.buffer.uses):
                Rewriter.erase_op(op)
        _pack_temporaries(func)


def _lifetimes(func: FuncOp) -> list[list[AllocOp]]:
    """For each step, the temporaries that begin or end there."""
    order = {op: k for k, op in enumerate(statements(func.block))}
    steps: list[dict[AllocOp, None]] = [{} for _ in order]
    swaps = nx.Graph([(op.source, op.target) for op in order if isinstance(op, SwapOp)])
    results = set(func.returns.operands)
    for op in order:
        used = buffers(op) if isinstance(op, LaunchOp) else list(op.operands)
        used += [x for b in used if b in swaps for x in swaps if nx.has_path(swaps, b, x)]
        for alloc in (x.owner for x in used if isinstance(x.owner, AllocOp) and x not in results):
            steps[order[op]][alloc] = None
            for loop in enclosing(op):
                if isinstance(loop, RepeatOp) and not loop.is_ancestor(alloc):
                    steps[order[loop]][alloc] = None
                    steps[order[loop] + len([*statements(loop.block)])][alloc] = None
    return list(map(list, steps))


def _pack_temporaries(func: FuncOp) -> None:
    """Temporaries reuse slots. A slot is as large as the largest that it ever holds."""
    facts, likely = func.facts(), func.likely_values()
    bounds, steps = Bounds(func.inner_names(), facts), _lifetimes(func)
    last_step = {alloc: step for step, allocs in enumerate(steps) for alloc in allocs}
    most: dict[AllocOp, Expr] = {}
    for alloc in last_step:
        grows = any(isinstance(use.operation, GrowOp) for use in alloc.buffer.uses)
        if not grows and (size := bounds.bytes(array_of(alloc.buffer), likely)) is not None:
            most[alloc] = size
    for number, alloc in enumerate(alloc for alloc in last_step if alloc not in most):
        alloc.slot = Int(number)
    steps = [[alloc for alloc in allocs if alloc in most] for allocs in steps]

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
