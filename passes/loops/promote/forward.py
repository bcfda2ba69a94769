"""Replaces a load by the value that is known to be there, and drops what nothing then reads.

A C compiler cannot, since for all it knows any two of a kernel's arrays may overlap.
"""

from __future__ import annotations

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects import kernel
from opc.dialects.base import ArrayOp
from opc.dialects.expr import Expr
from opc.dialects.kernel import AllocOp, LoadOp, ScratchOp, StoreOp
from opc.passes.analysis.iterations import written_in

_Known = dict[SSAValue, dict[Expr, SSAValue]]
"""The value at some offsets of each buffer."""


def forward_stores(root: Operation) -> None:
    _forward(root.regions[0].block, {})
    while _erase_unused(root):
        pass


def _forward(block: Block, outer: _Known) -> None:
    known = {buffer: dict(values) for buffer, values in outer.items()}
    for op in list(block.ops):
        if isinstance(op, LoadOp) and not op.mask:
            value = known.setdefault(op.buffer, {}).setdefault(op.offset.data, op.result)
            if value is not op.result:
                Rewriter.replace_op(op, (), [value])
        elif isinstance(op, StoreOp):
            offset, size = op.offset.data, op.element.dtype.size
            kept = known.get(op.buffer, {}).items()
            known[op.buffer] = {
                other: value
                for other, value in kept
                if (gap := other - offset).is_constant and abs(gap.offset) >= size
            } | {offset: op.value}
        elif isinstance(op, kernel.ViewOp) and kernel.is_write(op):
            known.pop(op.buffer, None)
        elif op.regions:
            written = written_in(op)
            after = {buffer: values for buffer, values in known.items() if buffer not in written}
            for region in op.regions:
                _forward(
                    region.block, known if isinstance(op, kernel.BranchOp | kernel.IfOp) else after
                )
            known = after


def _erase_unused(root: Operation) -> bool:
    has_erased = False
    for op in reversed(list(root.walk())[1:]):
        if isinstance(op, StoreOp):
            is_own = isinstance(op.buffer.owner, Operation) and root.is_ancestor(op.buffer.owner)
            is_dead = is_own and all(isinstance(use.operation, StoreOp) for use in op.buffer.uses)
        else:
            is_dead = (
                isinstance(op, ArrayOp | LoadOp | AllocOp | ScratchOp)
                and not op.results[0].first_use
            )
        if is_dead:
            Rewriter.erase_op(op)
            has_erased = True
    return has_erased
