"""A vector that goes to every second element is stored lane by lane, or under a mask.

Where another fills the gaps, as the second part of a complex number does, two shuffles make whole
vectors of both.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.function import FuncOp
from opc.dialects.kernel import AccessOp, ForOp, StoreOp
from opc.passes.base import FunctionPass
from opc.runtime.types.dtypes import F32, F64


@dataclass(frozen=True)
class InterleaveStores(FunctionPass):
    """Joins the stores to even and to odd elements in a vector loop."""

    name = "interleave-stores"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        for loop in [op for op in func.walk() if isinstance(op, ForOp)]:
            if loop.lanes and loop.lanes.data > 1:
                _interleave(loop)


def _interleave(loop: ForOp) -> None:
    last: dict[SSAValue, AccessOp] = {}
    for op in list(loop.block.ops):
        if op.regions:
            last.clear()
        elif isinstance(op, AccessOp):
            before, last[op.buffer] = last.get(op.buffer), op
            if isinstance(before, StoreOp) and isinstance(op, StoreOp):
                if _fills_gaps(before, op, loop.over.data[-1][0]):
                    operands = [op.buffer, before.value, op.value]
                    both = StoreOp.make(operands, at=op.location, offset=before.offset.data)
                    Rewriter.replace_op(op, both)
                    Rewriter.erase_op(before)
                    del last[both.buffer]


def _fills_gaps(first: StoreOp, second: StoreOp, variable: str) -> bool:
    dtype, gap = first.element.dtype, second.offset.data - first.offset.data
    return dtype in (F32, F64) and gap == dtype.size and first.stride(variable) == 2 * dtype.size
