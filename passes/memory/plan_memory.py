"""Decides where each buffer lives."""

from dataclasses import dataclass
from itertools import accumulate, zip_longest

from opc.dialects.attributes import Size, array_of
from opc.dialects.expr import ZERO, Expr
from opc.dialects.function import FuncOp
from opc.dialects.kernel import AllocOp, WorkspaceOp, buffers, launches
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
        find_overwrites(func)
        for op in list(func.block.ops):
            if isinstance(op, WorkspaceOp) or (isinstance(op, AllocOp) and not op.buffer.uses):
                func.block.erase_op(op)
        _pack_temporaries(func)


def _pack_temporaries(func: FuncOp) -> None:
    """Temporaries reuse slots. A slot is as large as the largest that it ever holds."""
    facts, likely = func.facts(), func.likely_values()
    results = set(func.returns.operands)
    steps = [
        [b.owner for b in buffers(launch) if isinstance(b.owner, AllocOp) and b not in results]
        for launch in launches(func)
    ]
    last_step = {alloc: step for step, allocs in enumerate(steps) for alloc in allocs}
    sizes: list[Expr] = []
    slots: dict[AllocOp, int] = {}
    free: list[int] = []
    for step, allocs in enumerate(steps):
        for alloc in (alloc for alloc in allocs if alloc not in slots):
            size = array_of(alloc.buffer).bytes
            if not free:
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
