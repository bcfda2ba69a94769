"""Writes out a short loop of elementwise work, such as Horner's rule or a few of Newton's steps.

Its iterations then fuse with each other and with what is around them, in one pass over memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp, statements
from opc.dialects.control import ForOp
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp, YieldOp
from opc.dialects.views import UpdateSliceOp, ViewOp
from opc.passes.analysis import costs
from opc.passes.base import FunctionPass, map_expressions
from opc.passes.graph.simplify import Simplify

_MOST_OPERATIONS = 96
"""Elementwise ones, in all the copies. A longer chain waits on itself, and compiles slowly."""


@dataclass(frozen=True)
class UnrollLoops(FunctionPass):
    """Unrolls the short loops that only update whole arrays, element by element."""

    name = "unroll-loops"

    def run(self, func: FuncOp) -> None:
        if loops := worth_unrolling(func):
            for loop in loops:
                _unroll(loop)
            Simplify().run(func)


def worth_unrolling(func: FuncOp) -> list[ForOp]:
    return [op for op in statements(func.block) if isinstance(op, ForOp) and _gains(op)]


def _gains(loop: ForOp) -> bool:
    if loop.is_conditional or loop.counted or loop.collected or not loop.limit.is_constant:
        return False
    changing: set[SSAValue] = set(loop.carried)
    operations = 0
    for op in (op for op in loop.block.ops if not isinstance(op, YieldOp)):
        if isinstance(op, PointwiseOp):
            operations += not costs.is_tiny(op.array.size)
            changing.update(op.results if changing.intersection(op.operands) else ())
        elif not (_is_view_or_source(op) and changing.isdisjoint(op.operands)):
            return False
    has_arrays = any(not costs.is_tiny(array_of(x).size) for x in loop.carried)
    return has_arrays and 0 < operations * loop.limit.offset <= _MOST_OPERATIONS


def _is_view_or_source(op: Operation) -> bool:
    is_view = isinstance(op, ViewOp) and not isinstance(op, UpdateSliceOp)
    return is_view or (isinstance(op, ArrayOp) and not op.operands)


def _unroll(loop: ForOp) -> None:
    values = list(loop.initial)
    for number in range(loop.limit.offset):
        known = dict(zip(loop.carried, values, strict=True))
        *copies, end = (op.clone(known) for op in loop.block.ops)
        Rewriter.insert_op([*copies, end], InsertPoint.before(loop))
        for op in copies:
            map_expressions(op, partial(Expr.substitute, values={loop.index.data: number}))
        values = list(end.operands)
        Rewriter.erase_op(end)
    Rewriter.replace_op(loop, (), values)
