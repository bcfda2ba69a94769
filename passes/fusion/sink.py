"""Copies into each body what is cheaper to compute there than to read from memory."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.base import ArrayOp
from opc.dialects.control import ControlOp
from opc.dialects.custom import needs
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.function import FuncOp
from opc.dialects.sources import ConstantOp
from opc.dialects.views import ViewOp
from opc.passes.analysis.decoding import decoding
from opc.passes.analysis.overwrites import overwritten_by

_CHEAP = 2
_LONGEST = 32
"""Operations that are copied for one value."""


def sink_cheap_values(func: FuncOp, likely: Mapping[str, int]) -> None:
    for block in func.blocks():
        gone: set[SSAValue] = set()
        for op in list(block.ops):
            _own_sources(op)
            gone.update(overwritten_by(op))
            for body in op.bodies if isinstance(op, ControlOp) else ():
                copies: dict[SSAValue, SSAValue] = {}
                users, first = list(body.walk()), body.first_op
                assert first is not None
                for value in dict.fromkeys(x for user in users for x in user.operands):
                    for source in _recipe(value, op, gone, likely):
                        if source.result not in copies:
                            body.insert_op_before(source.clone(copies), first)
                for user in (user for user in users if not copies.keys().isdisjoint(user.operands)):
                    user.operands = [copies.get(x, x) for x in user.operands]


def _own_sources(op: Operation) -> None:
    """Two arrays that start as the same zeros are better filled twice than copied."""
    taken = overwritten_by(op)
    for position, value in enumerate(op.operands):
        source = value.owner
        if value in taken and _is_source(source) and not value.has_one_use():
            assert isinstance(source, Operation)
            Rewriter.insert_op(copy := source.clone(), InsertPoint.before(op))
            op.operands[position] = copy.results[0]


def _is_source(op: object) -> bool:
    return isinstance(op, ArrayOp) and not op.operands and not isinstance(op, ConstantOp)


def _is_cheap(op: ArrayOp, likely: Mapping[str, int]) -> bool:
    if isinstance(op, PointwiseOp) and op.cost <= _CHEAP and not needs(op):
        largest = max(x.bytes.evaluate(likely) for x in op.inputs)
        return op.array.bytes.evaluate(likely) > max(largest, 64)
    return isinstance(op, ViewOp) or _is_source(op)


def _recipe(
    value: SSAValue, statement: Operation, gone: set[SSAValue], likely: Mapping[str, int]
) -> list[ArrayOp]:
    """The operations to copy, in order. One that reads an array which is `gone` must stay."""
    found, pending = list[ArrayOp](), [value]
    decoded = decoding(value, likely)
    while pending:
        op = pending.pop().owner
        if not isinstance(op, ArrayOp) or op.parent is not statement.parent:
            continue
        if (op.result in decoded and not isinstance(op, ConstantOp)) or _is_cheap(op, likely):
            if len(found) == _LONGEST or not gone.isdisjoint(op.operands):
                return []
            found.append(op)
            pending += op.operands
    return found[::-1]
