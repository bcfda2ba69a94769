"""Nests inside nests, as each target's schedule finds them."""

from __future__ import annotations

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from opc.dialects.kernel import ForOp, LaunchOp, ParallelOp
from opc.passes.analysis.iterations import is_reorderable


def outermost_nests(root: Operation) -> list[ParallelOp]:
    """Those inside an operation."""
    found, pending = list[ParallelOp](), [root]
    while pending:
        ops = [op for region in pending.pop().regions for op in region.ops]
        found += (op for op in ops if isinstance(op, ParallelOp))
        pending += (op for op in ops if not isinstance(op, ParallelOp))
    return found


def is_formula(launch: LaunchOp) -> bool:
    """Whether a program's loops have left only what an elementwise formula might have."""
    (nest,) = outermost_nests(launch)
    return is_reorderable(nest) and not nest.slots and not any(op.regions for op in nest.block.ops)


def serialize(nest: ParallelOp) -> None:
    """Has one thread take all of its iterations."""
    body = [nest.block.detach_op(op) for op in list(nest.block.ops)]
    Rewriter.replace_op(
        nest, ForOp.make(body=body, over=nest.over.data) if nest.extents else body, ()
    )
