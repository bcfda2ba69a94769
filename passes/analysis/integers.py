"""Recognises the integer values that stand for sizes and indices."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from xdsl.ir import Operation, SSAValue

from opc.dialects.elementwise import ElementwiseOp, WhereOp
from opc.dialects.expr import Expr
from opc.dialects.sources import NEAR, FullOp, SizeOp
from opc.runtime.types.dtypes import I64

_SUMS = {"add": Expr.__add__, "subtract": Expr.__sub__}


def as_size(value: SSAValue) -> Expr | None:
    """An `i64[]` that is a size or a number outright."""
    if isinstance(op := value.owner, FullOp):
        return Expr.of(int(op.value.value))
    return op.value.data if isinstance(op, SizeOp) else None


def index_expressions(
    ops: Iterable[Operation], is_index: Callable[[SizeOp], bool]
) -> dict[SSAValue, Expr]:
    """The sums of indices and small numbers, which are far from overflowing."""
    found: dict[SSAValue, Expr] = {}
    for op in ops:
        if isinstance(op, SizeOp) and is_index(op):
            found[op.result] = op.value.data
        elif isinstance(op, FullOp) and op.array.dtype.kind == "i" and abs(op.value.value) < NEAR:
            found[op.result] = Expr.of(int(op.value.value))
        elif isinstance(op, ElementwiseOp) and op.row.name in _SUMS and op.array.dtype is I64:
            if all(x in found for x in op.args):
                found[op.result] = _SUMS[op.row.name](*(found[x] for x in op.args))
    return found


def compared_with_zero(flag: SSAValue) -> SSAValue | None:
    """`x`, if the flag is `x < 0`."""
    test = flag.owner
    if isinstance(test, ElementwiseOp) and test.row.name == "less" and test.inputs[0].dtype is I64:
        return test.operands[0] if as_size(test.operands[1]) == 0 else None
    return None


def as_wrapped(value: SSAValue) -> tuple[SSAValue, Expr] | None:
    """`x` and `n`, for `x + where(x < 0, n, 0)`."""
    add = value.owner
    if not (isinstance(add, ElementwiseOp) and add.row.name == "add"):
        return None
    given, where = add.operands[0], add.operands[1].owner
    if isinstance(where, WhereOp) and compared_with_zero(where.args[0]) is given:
        length, zero = map(as_size, where.args[1:])
        return (given, length) if length is not None and zero == 0 else None
    return None
