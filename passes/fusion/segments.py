"""Cuts a body at its statements: loops, branches, bindings, errors and updates in place.

Each ends a segment, and kernels run in the order of their segments. A value may still be computed
by a later segment that needs it, unless what it is computed from is overwritten by then.
"""

from __future__ import annotations

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.control import ControlOp
from opc.dialects.facts import Facts
from opc.dialects.function import GuardOp, GuardScalarOp
from opc.dialects.views import BroadcastOp
from opc.passes.analysis.overwrites import Update, hazards, overwritten_by


class Segments:
    def __init__(
        self, block: Block, facts: Facts, likely: dict[str, int], *, in_place: bool
    ) -> None:
        """Unless updates are `in_place`, a scatter is an operation like any other."""
        self.block, self.facts, self.likely = block, facts, likely
        self.number: dict[Operation, int] = {}
        self.ends: list[Operation] = []
        self.in_memory: dict[SSAValue, None] = {}
        """What those read or write there, in order."""
        self.updates: dict[Operation, set[SSAValue]] = {}
        """For each, the values that it cannot compute itself."""
        self._overwritten: dict[SSAValue, list[tuple[int, int]]] = {}
        """The segments after which what a value is computed from is gone, and how large that is."""
        for op in block.ops:
            self.number[op] = len(self.ends)
            if in_place and isinstance(op, Update):
                self.in_memory |= dict.fromkeys((op.operands[0], op.result))
            elif not isinstance(op, ArrayOp | GuardOp | GuardScalarOp):
                captured = op.captured() if isinstance(op, ControlOp) else ()
                self.in_memory |= dict.fromkeys((*op.operands, *captured))
            else:
                continue
            self.ends.append(op)
        if len(self.ends) > 1:
            self._find_overwrites()

    def _find_overwrites(self) -> None:
        gone: dict[SSAValue, tuple[int, int]] = {}
        for segment, op in enumerate(self.ends):
            if isinstance(op, Update):
                found = hazards(op, self.in_memory, self.facts, self.likely)
                self.updates[op] = set(map(_storable, found))
            for value in overwritten_by(op):
                gone.setdefault(value, (segment, array_of(value).size.evaluate(self.likely)))
        for op in (op for op in self.block.ops if isinstance(op, ArrayOp)):
            sources = {gone[x] for x in op.operands if x in gone}
            for x in (x for x in op.operands if x not in self.in_memory):
                sources.update(self._overwritten.get(x, ()))
            self._overwritten[op.result] = [each for each in sources if each[0] >= self.number[op]]

    def is_overwritten(self, op: ArrayOp, segment: int, update: Operation | None) -> bool:
        """Whether a kernel there, which may make an update, comes too late to compute the value."""
        if update and op.result in self.updates[update]:
            return True
        sizes = [size for last, size in self._overwritten.get(op.result, ()) if last < segment]
        return bool(sizes) and op.array.size.evaluate(self.likely) <= max(sizes)


def _storable(value: SSAValue) -> SSAValue:
    """A broadcast is never stored, even one that only spells its sizes in another way."""
    while isinstance(value.owner, BroadcastOp):
        value = value.owner.source
    return value
