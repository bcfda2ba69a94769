"""Shortens what a recurrence waits for, by combining the value that it carries last.

`min(min(last, a), b)` becomes `min(min(a, b), last)`. That is exact for integers alone.
"""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from opc.dialects import kernel
from opc.dialects.elementwise import ElementwiseOp
from opc.dialects.kernel import LoadOp, RepeatOp
from opc.dialects.reductions import COMBINERS
from opc.passes.analysis.iterations import is_local, written_in
from opc.passes.base import move


def shorten_chains(root: Operation) -> None:
    for loop in [op for op in root.walk() if isinstance(op, RepeatOp)]:
        carried = {x for x in written_in(loop) if kernel.is_variable(x) and not is_local(x, loop)}
        waiting: set[SSAValue] = set()
        for op in list(loop.block.ops):
            if isinstance(op, LoadOp) and op.buffer in carried:
                waiting.update(op.results)
            elif not waiting.isdisjoint(op.operands):
                if isinstance(op, ElementwiseOp) and (inner := _reassociated(op, waiting)):
                    waiting.remove(inner.result)
                waiting.update(op.results)


def _reassociated(outer: ElementwiseOp, waiting: set[SSAValue]) -> ElementwiseOp | None:
    """Gives the inner operation, if that no longer waits."""
    if outer.row.name not in COMBINERS.values() or not outer.array.dtype.is_integer:
        return None
    ready, partial = sorted(outer.operands, key=waiting.__contains__)
    inner = partial.owner
    if not (isinstance(inner, ElementwiseOp) and inner.row is outer.row and partial.has_one_use()):
        return None
    early, late = sorted(inner.operands, key=waiting.__contains__)
    if ready in waiting or early in waiting:
        return None
    inner.operands, outer.operands = [early, ready], [partial, late]
    move(inner, InsertPoint.before(outer))
    return inner
