"""Loops and branches, the names that they and data give to sizes, and errors at run time.

A body may use any value and any name from around it. Nothing that it defines is seen after it.
"""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import Block

from opc.dialects.base import Op
from opc.dialects.control.base import ControlOp, yielded
from opc.dialects.control.bindings import Binding, BindOp
from opc.dialects.control.branches import IfOp, RaiseOp, is_check, make_check, make_if
from opc.dialects.control.loops import UNBOUNDED, ForOp, LoopOp, WhileOp, make_loop, new_body
from opc.dialects.facts import Facts

__all__ = [
    "OPERATIONS",
    "UNBOUNDED",
    "BindOp",
    "Binding",
    "ControlOp",
    "ForOp",
    "IfOp",
    "LoopOp",
    "RaiseOp",
    "WhileOp",
    "is_check",
    "make_check",
    "make_if",
    "make_loop",
    "new_body",
    "with_facts",
    "yielded",
]


def with_facts(block: Block, facts: Facts) -> Iterator[tuple[Op, Facts]]:
    """Each operation of a block and of the bodies in it, with all that is known just before it."""
    for op in list(block.ops):
        assert isinstance(op, Op)
        yield op, facts
        if isinstance(op, ControlOp):
            for body in op.bodies:
                yield from with_facts(body, op.facts_in(body, facts))
        facts = op.facts_after(facts)


OPERATIONS = (ForOp, WhileOp, IfOp, BindOp, RaiseOp)
