"""What a traced value is computed from."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum

from xdsl.ir import Block, BlockArgument, SSAValue

from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.scopes import Scope
from opc.dialects.base import Op
from opc.dialects.builder import Value
from opc.dialects.control import ControlOp
from opc.dialects.philox import PhiloxOp

Hidden = Block | str
"""The body of a loop or a branch, or a name that a loop or a run-time integer defines."""

_Source = BlockArgument | Hidden | PhiloxOp


class _Needs(IntEnum):
    NOTHING, SIZES, MORE = range(3)


_needs: weakref.WeakKeyDictionary[Scope, dict[SSAValue, _Needs]] = weakref.WeakKeyDictionary()
"""For each trace. Every layer of a model may ask, and must not walk over all those before it."""


def is_constant(value: Value) -> bool:
    """Whether it follows from constants alone."""
    return _needs_of(value.ssa) is _Needs.NOTHING


def is_settled(value: Value) -> bool:
    """Whether it follows from constants, and from sizes that this call gives."""
    return _needs_of(value.ssa) <= _Needs.SIZES


def hidden_behind(values: Iterable[SSAValue | str]) -> set[Hidden]:
    """What these depend on that has a value only inside the running program."""
    t = trace()
    sources = (x for x in sources_of(values) if not isinstance(x, PhiloxOp))
    found = (x.block if isinstance(x, BlockArgument) else x for x in sources)
    return {x for x in found if (x in t.inner if isinstance(x, str) else x is not t.func.block)}


def sources_of(values: Iterable[SSAValue | str]) -> Iterator[_Source]:
    """The arguments, the bodies, the draws and the names from which they are computed."""
    pending = list(values)
    seen = set(pending)
    while pending:
        own, operands = _step_back(pending.pop())
        yield from own
        new = set(operands) - seen
        pending += new
        seen |= new


def _step_back(value: SSAValue | str) -> tuple[Sequence[_Source], Sequence[SSAValue]]:
    """Its own sources, and the operands that have the others."""
    if isinstance(value, BlockArgument | str):
        return [value], ()
    if isinstance(op := value.owner, ControlOp):
        return [op.bodies[0]], ()
    if isinstance(op, PhiloxOp):
        return [op], ()
    assert isinstance(op, Op)
    return [name for size in op.expressions() for name in size.names], op.operands


def _needs_of(wanted: SSAValue) -> _Needs:
    t = trace()
    pending, found = [wanted], _needs.setdefault(t.top, {})
    while pending:
        own, operands = _step_back(value := pending.pop())
        if missing := [x for x in operands if x not in found]:
            pending += [value, *missing]
        else:
            needs = [_Needs.SIZES if x in t.examples else _Needs.MORE for x in own]
            found[value] = max([_Needs.NOTHING, *needs, *(found[x] for x in operands)])
    return found[wanted]
