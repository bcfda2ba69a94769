"""Removes copies by giving their two ends one buffer, as a register allocator coalesces moves.

Two buffers interfere if one is written while the other is still needed. Those that do not can be
one, and that is all there is to updating in place. The copies of inner loops get the first chance.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import networkx as nx
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Ints, Size, array_of
from opc.dialects.base import enclosing, statements
from opc.dialects.function import FuncOp
from opc.dialects.kernel import AllocOp, CopyOp, LaunchOp, RepeatOp
from opc.passes.base import FunctionPass, move
from opc.passes.loops.buffers import copy_launch, layouts, name_launches, offset_in
from opc.passes.memory.in_place import can_overwrite

_WORTH_A_SWAP = 2048
"""In bytes."""


@dataclass(frozen=True)
class ShareBuffers(FunctionPass):
    """Updates arrays in place, and swaps the buffers of a loop where it cannot."""

    name = "share-buffers"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        for position, home in func.returns.updated.items():
            if func.returns.in_place and isinstance(home.owner, AllocOp):
                home.owner.may_overwrite = Ints((position,))
        if copies := [op for op in statements(func.block) if isinstance(op, CopyOp)]:
            _Sharing(func).run(sorted(copies, key=_urgency, reverse=True))
            name_launches(func)


def _urgency(copy: CopyOp) -> int:
    """One on the way to an error runs once at most."""
    assert copy.parent is not None
    if any(isinstance(op, kernel.RaiseOp) for op in copy.parent.ops):
        return -1
    return sum(isinstance(op, RepeatOp) for op in enclosing(copy))


class _Liveness:
    """A buffer is live from its allocation, or from a copy into it, to its last use."""

    def __init__(self, func: FuncOp) -> None:
        self.after: dict[Operation, frozenset[SSAValue]] = {}
        self._homes = frozenset(func.returns.updated.values())
        self._at_exit: dict[Operation | None, frozenset[SSAValue]] = {}
        self._exposed: dict[Operation, frozenset[SSAValue]] = {}
        self._before(func.block, frozenset())

    def _before(self, block: Block, live: frozenset[SSAValue]) -> frozenset[SSAValue]:
        for op in reversed(list(block.ops)):
            self.after[op] = live
            match op:
                case AllocOp():
                    live -= {op.buffer}
                case CopyOp():
                    live = live - {op.target} | {op.source}
                case LaunchOp():
                    live = live.union(kernel.buffers(op))
                case kernel.RaiseOp():
                    live = self._homes
                case kernel.BreakUnlessOp():
                    live = live.union(op.operands, self._at_exit[op.parent_op()])
                case kernel.BranchOp():
                    live = frozenset(op.operands).union(
                        *(self._before(r.block, live) for r in op.regions)
                    )
                case RepeatOp():
                    live = self._around(op, live)
                case _:
                    live = live.union(op.operands)
        return live

    def _around(self, loop: RepeatOp, live: frozenset[SSAValue]) -> frozenset[SSAValue]:
        """What an iteration needs is the same whatever follows, so it is found only once."""
        if loop not in self._exposed:
            self._at_exit[loop] = frozenset()
            self._exposed[loop] = self._before(loop.block, frozenset())
        self._at_exit[loop] = live
        self._before(loop.block, live | self._exposed[loop])
        return live | self._exposed[loop]


class _Sharing:
    def __init__(self, func: FuncOp) -> None:
        self.func, self.facts, self.likely = func, func.facts(), func.likely_values()
        self.strides, self.live = layouts(func), _Liveness(func).after
        self.members: dict[SSAValue, set[SSAValue]] = {}
        self.written: dict[SSAValue, list[Operation]] = defaultdict(list)
        self.swapped: set[SSAValue] = set()
        self.order = {op: k for k, op in enumerate(statements(func.block))}
        for op in self.order:
            if isinstance(op, CopyOp):
                self.written[op.target].append(op)
            elif isinstance(op, LaunchOp):
                for buffer in {x.buffer for x in kernel.accesses(op) if kernel.is_write(x)}:
                    self.written[buffer].append(op)

    def _class(self, buffer: SSAValue) -> set[SSAValue]:
        return self.members.setdefault(buffer, {buffer})

    def run(self, copies: list[CopyOp]) -> None:
        swaps = []
        for copy in copies:
            sources, targets = self._class(copy.source), self._class(copy.target)
            if sources is not targets and self._may_join(sources, targets):
                targets |= sources
                self.members.update(dict.fromkeys(sources, targets))
            elif sources is not targets and self._gains_by_swap(copy):
                self.swapped.update(copy.operands)
                swaps.append(copy)
        swaps = [x for x in swaps if self._class(x.source).isdisjoint(self.live[x])]
        for members in {id(members): members for members in self.members.values()}.values():
            self._join(members)
        for partners in nx.connected_components(nx.Graph([(x.source, x.target) for x in swaps])):
            self._declare_first(*partners)
        for copy in copies:
            if copy.source is copy.target:
                Rewriter.erase_op(copy)
            elif copy in swaps:
                Rewriter.replace_op(copy, kernel.SwapOp.make(copy.operands, at=copy.location))
            else:
                launch = copy_launch(
                    copy.source, copy.target, self.strides, self.likely, copy.location
                )
                Rewriter.replace_op(copy, launch)

    def _is_temporary(self, buffer: SSAValue) -> bool:
        return isinstance(buffer.owner, AllocOp) and buffer not in self.strides

    def _may_join(self, a: set[SSAValue], b: set[SSAValue]) -> bool:
        both = a | b
        if not all(isinstance(x.owner, AllocOp) for x in both):
            return False
        if outputs := [x for x in both if x in self.strides]:
            is_called = any(isinstance(u.operation, kernel.ViewOp) for x in both for u in x.uses)
            if len(outputs) > 1 or is_called or not self.swapped.isdisjoint(both):
                return False
        return not (self._disturbs(a, b) or self._disturbs(b, a))

    def _disturbs(self, a: set[SSAValue], b: set[SSAValue]) -> bool:
        """Whether writing one of the first would lose elements of one of the second."""
        for buffer in a:
            for op in self.written[buffer]:
                spared = {op.source} if isinstance(op, CopyOp) else set()
                if not (b - spared).isdisjoint(self.live[op]):
                    return True
                if isinstance(op, LaunchOp):
                    for other in b.intersection(kernel.buffers(op)):
                        if not can_overwrite(op, other, buffer, self.facts):
                            return True
        return False

    def _gains_by_swap(self, copy: CopyOp) -> bool:
        both = self._class(copy.source) | self._class(copy.target)
        is_large = array_of(copy.source).bytes.evaluate(self.likely) >= _WORTH_A_SWAP
        is_dead = self._class(copy.source).isdisjoint(self.live[copy])
        return _urgency(copy) > 0 and is_large and is_dead and all(map(self._is_temporary, both))

    def _join(self, members: set[SSAValue]) -> None:
        if len(members) > 1:
            kept = next((x for x in members if x in self.strides), None)
            kept = kept or min(members, key=self._position)
            self._declare_first(*members)
            for buffer in members - {kept}:
                for use in buffer.uses if kept in self.strides else ():
                    if isinstance(access := use.operation, kernel.AccessOp) and access.index:
                        offset = offset_in(kept, access.index.data, self.strides)
                        access.offset = Size(self.facts.simplify(offset))
                buffer.replace_all_uses_with(kept)
                Rewriter.erase_op(_alloc(buffer))

    def _position(self, buffer: SSAValue) -> int:
        return self.order[_alloc(buffer)]

    def _declare_first(self, *buffers: SSAValue) -> None:
        """Each then lasts as long as any of them."""
        first, *others = map(_alloc, sorted(buffers, key=self._position))
        for alloc in others:
            move(alloc, InsertPoint.after(first))
            self.order[alloc] = self.order[first]


def _alloc(buffer: SSAValue) -> AllocOp:
    assert isinstance(buffer.owner, AllocOp)
    return buffer.owner
