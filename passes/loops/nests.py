"""Nests inside nests, as each target's schedule finds them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Text
from opc.dialects.base import Op
from opc.dialects.expr import Expr
from opc.dialects.kernel import ForOp, IndexOp, LaunchOp, ParallelOp
from opc.passes.analysis.iterations import is_reorderable
from opc.passes.base import substitute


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


def rename_indices(ops: Iterable[Op], names: Mapping[str, str]) -> None:
    values = {old: Expr.of(new) for old, new in names.items()}
    for op in ops:
        substitute([op], values)
        if isinstance(op, IndexOp):
            op.named = Text(names.get(op.named.data, op.named.data))
