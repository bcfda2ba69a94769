"""Lets a binding itself count a negative index from the end.

As a selection, that lies on the way to every address. As a branch, it is never taken.
"""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Size
from opc.dialects.elementwise import ElementwiseOp, WhereOp
from opc.dialects.expr import Expr
from opc.dialects.kernel import BindOp, StoreOp, is_variable
from opc.passes.graph.hoist_checks import as_size, compared_with_zero


def wrap_in_bindings(root: Operation) -> None:
    for bind in [op for op in root.walk() if isinstance(op, BindOp) and is_variable(op.value)]:
        store, *others = [
            use.operation for use in bind.value.uses if use.operation is not bind
        ] or [None]
        if isinstance(store, StoreOp) and not others and (found := _wrapped(store.value)):
            store.operands[1], bind.wrap = found[0], Size(found[1])


def _wrapped(value: SSAValue) -> tuple[SSAValue, Expr] | None:
    """`x` and `n`, for `x + where(x < 0, n, 0)`."""
    add = value.owner
    if not (isinstance(add, ElementwiseOp) and add.row.name == "add"):
        return None
    given, where = add.operands[0], add.operands[1].owner
    if isinstance(where, WhereOp) and compared_with_zero(where.args[0]) is given:
        length, zero = map(as_size, where.args[1:])
        return (given, length) if length is not None and zero == 0 else None
    return None
