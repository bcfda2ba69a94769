"""`kernel.reciprocal` and `kernel.divide` in C."""

from __future__ import annotations

from opc.compiler.emit.body import Body
from opc.compiler.emit.vectors import Vector
from opc.dialects.kernel import DivideOp, ReciprocalOp
from opc.runtime.types.dtypes import U64


def reciprocal(body: Body, op: ReciprocalOp) -> None:
    divisor = body.values[op.divisor].spread(1)
    scalar = Vector(divisor.call("reciprocal", divisor).text, U64, 0)
    body.define(op.result, scalar.spread(1), "reciprocal")


def divide(body: Body, op: DivideOp) -> None:
    dividend, divisor, by = (body.values[x] for x in op.operands)
    helper = "residue" if op.remainder else "quotient"
    body.define(op.result, dividend.call(helper, dividend, divisor.spread(1), by.lane(0)))
