"""Which of a GPU kernel's values get a variable, and what it is called."""

from __future__ import annotations

from opc.compiler.emit.vectors import Vector
from opc.dialects import kernel
from opc.dialects.base import source_line
from opc.dialects.custom import needs
from opc.dialects.elementwise import BitcastOp, CastOp, ElementwiseOp, PointwiseOp, WhereOp

_LONGEST = 48
"""Of an expression that becomes part of another."""

_NOUNS = {"add": "sum", "subtract": "difference", "multiply": "product", "divide": "quotient"}


def is_written_in_place(op: PointwiseOp, value: Vector) -> bool:
    """Whether the value's one use can hold its expression.

    Integers are not, since compilers warn of what they can then tell about a comparison.
    """
    user = op.result.get_user_of_unique_use()
    if user is None or user.parent is not op.parent or len(value.text) > _LONGEST:
        return False
    if isinstance(user, kernel.StoreOp):
        return True
    if isinstance(user, WhereOp) and value.is_scalar and user.operands[0] is not op.result:
        return False  # It would become a branch.
    if not (value.element.kind == "f" or (value.is_mask and isinstance(user, WhereOp))):
        return False
    if isinstance(user, kernel.AccumulateOp):
        return not user.is_search
    is_plain = isinstance(user, ElementwiseOp | WhereOp | CastOp) and not needs(user)
    return is_plain and (isinstance(op, CastOp) or source_line(user) == source_line(op))


def noun(op: PointwiseOp) -> str:
    match op:
        case CastOp() | BitcastOp():
            return f"as_{op.array.dtype.name}"
        case WhereOp():
            return "chosen"
        case ElementwiseOp() if op.row.predicate and op.row.operator:
            return f"is_{op.row.name}"
        case ElementwiseOp():
            return _NOUNS.get(op.row.name, op.row.name)
    return "value"
