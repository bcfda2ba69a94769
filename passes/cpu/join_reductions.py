"""Reductions over one row that do not need each other's results can share a loop.

The row is then read once, all its arrays are fetched at the same time, and no accumulator waits
for its own last step.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.elementwise import working_dtype
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    IndexOp,
    ReduceOp,
    ScratchOp,
    Statement,
    accesses,
    is_scratch,
    is_write,
    launches,
    names_in,
)
from opc.passes.base import FunctionPass

_MOST = 4
"""Accumulators in one loop. With more, their partial results would not stay in registers."""


@dataclass(frozen=True)
class JoinReductions(FunctionPass):
    """Moves each reduction into the nearest earlier one whose loop it can share."""

    name = "join-sweeps"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        for launch in launches(func):
            earlier: dict[object, list[ReduceOp]] = defaultdict(list)
            for loop in [op for op in launch.walk() if isinstance(op, ReduceOp) and _may_join(op)]:
                alike = earlier[loop.parent, loop.over, _widest(loop)]
                # The nearest is the likeliest to compute the same elements.
                for k, first in reversed(list(enumerate(alike))):
                    if (needed := _to_hoist(first, loop)) is not None:
                        alike[k] = _join(first, loop, needed)
                        break
                else:
                    alike.append(loop)


def _may_join(loop: ReduceOp) -> bool:
    if loop.is_ordered or loop.matmul or any(op.regions for op in loop.block.ops):
        return False
    return all(is_scratch(op.buffer) for op in accesses(loop) if is_write(op))


def _widest(loop: ReduceOp) -> int:
    """It sets the lanes, of which no reduction should lose any."""
    results = (x for op in loop.block.ops for x in op.results)
    return max(working_dtype(array_of(x).dtype).size for x in results)


def _to_hoist(first: ReduceOp, loop: ReduceOp) -> list[Operation] | None:
    """What must move above `first` for the two to join; or None if they cannot."""
    assert loop.parent is not None
    ops = list(loop.parent.ops)
    between = ops[ops.index(first) + 1 : ops.index(loop)]
    if any(isinstance(op, Statement) for op in between):
        return None
    needed = _needed(loop, [first, *between])
    if len(first.results) + len(loop.results) > _MOST:
        return None
    if not all(isinstance(op, ArrayOp | ScratchOp) for op in needed):
        return None
    indices = {op.named.data for op in between if isinstance(op, IndexOp)}
    if indices & names_in([*needed, *loop.walk()]):
        return None
    passed, beside = [x for op in between for x in accesses(op)], list(accesses(first))
    for own in accesses(loop):
        if any(_meet(own, x) for x in passed):
            return None
        # What `first` keeps in scratch, the other may read in the same step.
        if any(_meet(own, x) and own.offset != x.offset for x in beside):
            return None
    return needed


def _join(first: ReduceOp, second: ReduceOp, needed: list[Operation]) -> ReduceOp:
    results = *first.results, *second.results
    joined = ReduceOp.make(
        results=map(array_of, results), at=first.location, body=(), over=first.over.data
    )
    for op in needed:
        assert op.parent is not None
        op.parent.detach_op(op)
    Rewriter.insert_op([*needed, joined], InsertPoint.before(first))
    for old, new in zip(results, joined.results, strict=True):
        old.replace_all_uses_with(new)
    for loop in (first, second):
        joined.block.add_ops([loop.block.detach_op(op) for op in list(loop.block.ops)])
        Rewriter.erase_op(loop)
    return joined


def _needed(loop: ReduceOp, ops: list[Operation]) -> list[Operation]:
    """Those of them whose results it uses, directly or not, in order."""
    wanted: set[SSAValue] = {x for op in loop.walk() for x in op.operands}
    found = []
    for op in reversed(ops):
        if wanted.intersection(op.results):
            wanted.update(op.operands)
            found.append(op)
    return found[::-1]


def _meet(a: AccessOp, b: AccessOp) -> bool:
    return a.buffer is b.buffer and (is_write(a) or is_write(b))
