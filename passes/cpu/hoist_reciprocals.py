"""No vector unit divides integers, but each can multiply by a reciprocal and shift.

Finding the reciprocal takes a division, so that is done where the divisor is, outside the loop.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Array
from opc.dialects.base import ArrayOp
from opc.dialects.elementwise import ElementwiseOp
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    DivideOp,
    ForOp,
    LoadOp,
    ReciprocalOp,
    ReduceOp,
    is_scratch,
    launches,
    names_in,
)
from opc.dialects.sources import FullOp
from opc.passes.analysis.loop_costs import inside
from opc.passes.base import FunctionPass
from opc.runtime.types.dtypes import U64


@dataclass(frozen=True)
class HoistReciprocals(FunctionPass):
    """Multiplies by a reciprocal where a vector loop divides integers by one number."""

    name = "hoist-reciprocals"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        for launch in launches(func):
            for loop in [op for op in launch.walk() if isinstance(op, ForOp | ReduceOp)]:
                if loop.lanes and loop.lanes.data > 1:
                    _rewrite(loop)


def _rewrite(loop: ForOp | ReduceOp) -> None:
    varying, reciprocals = _varying(loop), dict[SSAValue, ReciprocalOp]()
    for op in [op for op in loop.walk() if op in varying and _is_slow_division(op)]:
        assert isinstance(op, ElementwiseOp)
        if (source := (divisor := op.args[1]).owner) in varying:
            continue
        if divisor not in reciprocals:
            assert isinstance(source, Operation)
            reciprocals[divisor] = ReciprocalOp.make([divisor], [Array(U64)], at=op.location)
            Rewriter.insert_op(reciprocals[divisor], InsertPoint.after(source))
        operands, remainder = [*op.args, reciprocals[divisor].result], op.row.name == "remainder"
        divide = DivideOp.make(operands, [op.array], at=op.location, remainder=remainder or None)
        Rewriter.replace_op(op, divide)
        varying.add(divide)


def _is_slow_division(op: Operation) -> bool:
    if not isinstance(op, ElementwiseOp) or op.row.name not in ("floor_divide", "remainder"):
        return False
    # C compilers know the reciprocal of a constant, but multiply only these widths in vectors.
    is_known = isinstance(op.args[1].owner, FullOp) and op.array.dtype.size in (2, 4)
    return op.array.dtype.is_integer and not is_known


def _varying(loop: ForOp | ReduceOp) -> set[object]:
    """The operations whose values may differ from lane to lane."""
    ops = inside(loop)
    names = {loop.over.data[-1][0], *(name for op in ops for name in op.defines())}
    found: set[object] = set()
    for op in ops:
        is_plain = isinstance(op, ArrayOp) or (isinstance(op, LoadOp) and not is_scratch(op.buffer))
        if not is_plain or names & names_in([op]) or any(x.owner in found for x in op.operands):
            found.add(op)
    return found
