"""Folds over one row that do not need each other's results can share a loop.

The row is then read once, all its arrays are fetched at the same time, and no fold waits for its
own last step.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Flag, array_of
from opc.dialects.base import ArrayOp
from opc.dialects.elementwise import working_dtype
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    IndexOp,
    ReduceOp,
    ScratchOp,
    accesses,
    is_scratch,
    is_write,
    launches,
    names_in,
)
from opc.passes.base import FunctionPass

_MOST = 4
"""Folds in one loop. With more, their partial results would not stay in registers."""


@dataclass(frozen=True)
class JoinSweeps(FunctionPass):
    """Moves each fold up beside the first one whose loop it can share."""

    name = "join-sweeps"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        for launch in launches(func):
            leaders: dict[object, list[ReduceOp]] = defaultdict(list)
            for fold in [op for op in launch.walk() if isinstance(op, ReduceOp) and _is_plain(op)]:
                alike = leaders[fold.parent, fold.over, _widest(fold)]
                if not any(_join(leader, fold) for leader in alike):
                    alike.append(fold)


def _is_plain(fold: ReduceOp) -> bool:
    if fold.is_scan or fold.joins or any(op.regions for op in fold.block.ops):
        return False
    return all(is_scratch(op.buffer) for op in accesses(fold) if is_write(op))


def _widest(fold: ReduceOp) -> int:
    """It sets the lanes, of which no fold should lose any."""
    results = (x for op in fold.block.ops for x in op.results)
    return max(working_dtype(array_of(x).dtype).size for x in results)


def _join(leader: ReduceOp, fold: ReduceOp) -> bool:
    block = fold.parent
    assert block is not None
    group, ops = leader.joined(), list(block.ops)
    between = ops[ops.index(group[-1]) + 1 : ops.index(fold)]
    needed = _needed(fold, [*group, *between])
    if len(group) == _MOST or not all(isinstance(op, ArrayOp | ScratchOp) for op in needed):
        return False
    positions = {op.named.data for op in between if isinstance(op, IndexOp)}
    if positions & names_in([*needed, *fold.walk()]):
        return False
    # What the group keeps in scratch, the fold may read in the same step.
    earlier = [x for op in between for x in accesses(op)]
    beside = [x for op in group for x in accesses(op)]
    for own in accesses(fold):
        if any(_meet(own, x) for x in earlier):
            return False
        if any(_meet(own, x) and own.offset != x.offset for x in beside):
            return False
    for op in (*needed, fold):
        block.detach_op(op)
    Rewriter.insert_op(needed, InsertPoint.before(leader))
    Rewriter.insert_op(fold, InsertPoint.after(group[-1]))
    fold.joins = Flag(True)
    return True


def _needed(fold: ReduceOp, ops: list[Operation]) -> list[Operation]:
    """Those of them whose results it uses, directly or not, in order."""
    wanted: set[SSAValue] = {x for op in fold.walk() for x in op.operands}
    found = []
    for op in reversed(ops):
        if wanted.intersection(op.results):
            wanted.update(op.operands)
            found.append(op)
    return found[::-1]


def _meet(a: AccessOp, b: AccessOp) -> bool:
    return a.buffer is b.buffer and (is_write(a) or is_write(b))
