"""Decides where each buffer lives."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

from xdsl.ir import SSAValue

from opc.dialects.attributes import Ints, Size, array_of
from opc.dialects.expr import ZERO, Expr
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    AllocOp,
    LoadOp,
    WorkspaceOp,
    accesses,
    buffers,
    launches,
)
from opc.passes.base import FunctionPass

_ALIGNMENT = 64


@dataclass(frozen=True)
class PlanMemory(FunctionPass):
    """Packs temporaries into one workspace, and finds results that may overwrite an argument."""

    name = "plan-memory"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        for op in list(func.block.ops):
            if isinstance(op, WorkspaceOp) or (isinstance(op, AllocOp) and not op.buffer.uses):
                func.block.erase_op(op)
        _pack_temporaries(func)
        _find_overwrites(func)


def _pack_temporaries(func: FuncOp) -> None:
    """Temporaries take turns in slots, each as large as the largest that it ever holds."""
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
    offsets = list(accumulate(padded, initial=ZERO))
    for alloc, slot in slots.items():
        alloc.offset = Size(offsets[slot])
    assert func.block.first_op is not None
    func.block.insert_op_before(WorkspaceOp.make(bytes=offsets[-1]), func.block.first_op)


def _find_overwrites(func: FuncOp) -> None:
    """A result may overwrite an argument that is read only before it, or just where it goes."""
    step = {access: k for k, launch in enumerate(launches(func)) for access in accesses(launch)}
    touching: dict[SSAValue, list[AccessOp]] = defaultdict(list)
    for access in step:
        touching[access.buffer].append(access)
    alike = defaultdict(list)
    for position, parameter in enumerate(func.parameters.data):
        if not parameter.weak:
            alike[parameter.array].append(position)

    for result in func.returns.operands:
        stores = [access for access in touching[result] if not isinstance(access, LoadOp)]
        if not stores or not isinstance(result.owner, AllocOp):
            continue
        places = {(store.parent, store.offset) for store in stores}
        safe = tuple(
            position
            for position in alike[array_of(result)]
            if all(
                step[read] < step[stores[0]] or (read.parent, read.offset) in places
                for read in touching[func.block.args[position]]
            )
        )
        result.owner.may_overwrite = Ints(safe) if safe else None
