"""Cuts a vector loop into stages where each gather must wait for the last, as in a binary search.

Such a body is too long for the processor to start the next vector while this one waits. A short
loop over the whole tile has many vectors in flight, and leaves its results in scratch for the next.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Array, array_of
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import ForOp, IndexOp, LoadOp, ScratchOp, StoreOp, names_in
from opc.passes.base import TargetPass

_FEWEST = 5
"""With fewer gathers in a chain, the processor overlaps the vectors by itself."""

_TILES = 64, 128, 256, 512
"""The lengths that scratch may have."""


@dataclass(frozen=True)
class StageGathers(TargetPass):
    """Splits a vector loop whose gathers each need the one before."""

    name = "stage-gathers"

    def run(self, func: FuncOp) -> None:
        for loop in [op for op in func.walk() if isinstance(op, ForOp) and _is_flat_sweep(op)]:
            if len(stages := _stages(list(loop.block.ops))) >= _FEWEST:
                _split(loop, stages, func.facts(), self.target.l1_bytes)


def _is_flat_sweep(loop: ForOp) -> bool:
    is_flat = not any(op.regions for op in loop.block.ops)
    return bool(loop.lanes) and len(loop.extents) == 1 and is_flat


def _stages(ops: list[Operation]) -> list[list[Operation]]:
    """An index stays with its accesses, and every store is in the last."""
    if sum(isinstance(op, IndexOp) for op in ops) < _FEWEST:
        return [ops]
    last_use = {name: k for k, op in enumerate(ops) for name in names_in([op])}
    stages: list[list[Operation]] = [[]]
    waits: dict[SSAValue | str, int] = defaultdict(int)
    held_until = -1
    for k, op in enumerate(ops):
        before = max((waits[x] for x in (*op.operands, *names_in([op]))), default=0)
        if isinstance(op, IndexOp):
            if before and held_until < k:
                stages.append([])
                waits, before = defaultdict(int), 0
            waits[op.named.data] = before + 1
            held_until = max(held_until, last_use.get(op.named.data, k))
        held_until = len(ops) if isinstance(op, StoreOp) else held_until
        waits.update(dict.fromkeys(op.results, before))
        stages[-1].append(op)
    return stages


def _split(loop: ForOp, stages: list[list[Operation]], facts: Facts, budget: int) -> None:
    ((variable, extent),) = loop.over.data
    home: dict[object, int] = {op: k for k, stage in enumerate(stages) for op in stage}
    inputs = [
        list(dict.fromkeys(x for op in stage for x in op.operands if home.get(x.owner, k) < k))
        for k, stage in enumerate(stages)
    ]
    passed = {x: array_of(x).dtype for values in inputs for x in values}
    length = next((n for n in _TILES if facts.nonnegative(n - extent)), None)
    if length is None or length * sum(dtype.size for dtype in passed.values()) > budget:
        return
    scratch = {x: ScratchOp.make(results=[Array(passed[x], (Expr.of(length),))]) for x in passed}
    places = {x: Expr.of(variable) * dtype.size for x, dtype in passed.items()}
    # A loop that streams starts with a short step, so its vectors are not the scratch's own.
    streams = any(isinstance(op, StoreOp) and op.stream for op in stages[-1])
    loops = []
    for stage, values in zip(stages, inputs, strict=True):
        aligned = None if streams and stage is stages[-1] else True
        loads = {
            x: LoadOp.make([scratch[x].buffer], [array_of(x)], offset=places[x], aligned=aligned)
            for x in values
        }
        for op in stage:
            loop.block.detach_op(op)
            op.operands = [loads[x].result if x in loads else x for x in op.operands]
        kept = (x for op in stage for x in op.results if x in scratch)
        stores = [
            StoreOp.make([scratch[x].buffer, x], offset=places[x], aligned=True) for x in kept
        ]
        loops.append(copy := loop.clone_without_regions())
        copy.regions[0].add_block(Block([*loads.values(), *stage, *stores]))
    Rewriter.replace_op(loop, [*scratch.values(), *loops], ())
