"""Lets a binding itself count a negative index from the end.

As a selection, that lies on the way to every address. As a branch, it is never taken.
"""

from __future__ import annotations

from xdsl.ir import Operation

from opc.dialects.attributes import Size
from opc.dialects.kernel import BindOp, StoreOp, is_variable
from opc.passes.analysis.integers import as_wrapped


def wrap_in_bindings(root: Operation) -> None:
    for bind in [op for op in root.walk() if isinstance(op, BindOp) and is_variable(op.value)]:
        match [use.operation for use in bind.value.uses if use.operation is not bind]:
            case [StoreOp() as store] if found := as_wrapped(store.value):
                store.operands[1], bind.wrap = found[0], Size(found[1])
