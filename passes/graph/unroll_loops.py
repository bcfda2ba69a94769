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
from opc.dialects.builder import Builder, Value
from opc.dialects.control import ForOp, yielded
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.expr import ONE, Expr
from opc.dialects.function import FuncOp, YieldOp
from opc.dialects.views import ConcatOp, ViewOp
from opc.passes.analysis import costs
from opc.passes.base import FunctionPass, map_expressions
from opc.passes.graph.simplify import Simplify

_MOST_OPERATIONS = 96
"""Elementwise ones, in all the copies. A longer chain waits on itself, and compiles slowly."""
_A_ROW = 3
"""What it counts as to collect an array."""


@dataclass(frozen=True)
class UnrollLoops(FunctionPass):
    """Unrolls the short loops that only compute whole arrays, element by element."""

    name = "unroll-loops"

    def run(self, func: FuncOp) -> None:
        if loops := worth_unrolling(func):
            for loop in loops:
                _unroll(loop)
            Simplify().run(func)


def worth_unrolling(func: FuncOp) -> list[ForOp]:
    return [op for op in statements(func.block) if isinstance(op, ForOp) and _gains(op)]


def _gains(loop: ForOp) -> bool:
    if loop.is_conditional or loop.counted or not loop.limit.is_constant:
        return False
    changing: set[SSAValue] = set(loop.carried)
    operations = 0
    for op in (op for op in loop.block.ops if not isinstance(op, YieldOp)):
        if isinstance(op, PointwiseOp):
            operations += not costs.is_tiny(op.array.size)
            changing.update(op.results if changing.intersection(op.operands) else ())
        elif not (_is_view_or_source(op) and changing.isdisjoint(op.operands)):
            return False
    has_arrays = any(not costs.is_tiny(array_of(x).size) for x in yielded(loop.block))
    each = operations + _A_ROW * len(loop.collected)
    return has_arrays and 0 < each * loop.limit.offset <= _MOST_OPERATIONS


def _is_view_or_source(op: Operation) -> bool:
    return isinstance(op, ViewOp | ConcatOp) or (isinstance(op, ArrayOp) and not op.operands)


def _unroll(loop: ForOp) -> None:
    builder, values, count = Builder.replacing(loop), list(loop.initial), len(loop.initial)
    stacks: list[list[Value]] = [[] for _ in loop.collected]
    for number in range(loop.limit.offset):
        known = dict(zip(loop.carried, values, strict=True))
        *copies, end = [op.clone(known) for op in loop.block.ops]
        Rewriter.insert_op([*copies, end], InsertPoint.before(loop))
        for op in copies:
            map_expressions(op, partial(Expr.substitute, values={loop.index.data: number}))
        values = list(end.operands[:count])
        for rows, row in zip(stacks, builder.wrap(end.operands[count:]), strict=True):
            rows.append(row.reshape((ONE, *row.shape)))
        Rewriter.erase_op(end)
    Rewriter.replace_op(loop, (), [*values, *(builder.concat(rows, 0).ssa for rows in stacks)])
