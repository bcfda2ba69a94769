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
            _Sharing(func).run(copies)
            name_launches(func)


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


@dataclass(eq=False)
class _Class:
    """Buffers that are to be one."""

    members: set[SSAValue]
    is_given: bool
    is_output: bool
    is_home: bool
    """Whether it holds an updated argument."""
    has_own_strides: bool
    is_viewed: bool
    """Whether a call takes it whole, as a sort or an external kernel does."""
    is_filled: bool
    """Whether such a call writes it."""
    is_swapped: bool = False

    def absorb(self, other: _Class) -> None:
        self.members |= other.members
        self.is_output |= other.is_output
        self.is_home |= other.is_home
        self.has_own_strides |= other.has_own_strides
        self.is_viewed |= other.is_viewed
        self.is_filled |= other.is_filled
        self.is_swapped |= other.is_swapped


class _Sharing:
    def __init__(self, func: FuncOp) -> None:
        self.facts, self.likely = func.facts(), func.likely_values()
        self.strides, self.live = layouts(func), _Liveness(func).after
        outputs = zip(func.returns.operands, func.outputs(), strict=True)
        self.strided = {x for x, output in outputs if output.layout}
        self.homes = set(func.returns.updated.values())
        self.classes: dict[SSAValue, _Class] = {}
        self.rivals: dict[SSAValue, set[SSAValue]] = defaultdict(set)
        """Of two rivals, one is written while the other is live."""
        self.beside: dict[SSAValue, list[tuple[LaunchOp, SSAValue, SSAValue]]] = defaultdict(list)
        """Where a buffer meets another: a launch, one that it uses and one that it writes."""
        self.order = {op: k for k, op in enumerate(statements(func.block))}
        self.raising = {op.parent for op in self.order if isinstance(op, kernel.RaiseOp)}
        for op in self.order:
            if isinstance(op, CopyOp):
                self._add_rivals(op.target, self.live[op] - {op.source})
            elif isinstance(op, LaunchOp):
                used = kernel.buffers(op)
                for written in {x.buffer for x in kernel.accesses(op) if kernel.is_write(x)}:
                    self._add_rivals(written, self.live[op])
                    for other in used:
                        self.beside[other].append((op, other, written))
                        self.beside[written].append((op, other, written))

    def _urgency(self, copy: CopyOp) -> int:
        """One on the way to an error runs once at most."""
        if copy.parent in self.raising:
            return -1
        return sum(isinstance(op, RepeatOp) for op in enclosing(copy))

    def _add_rivals(self, written: SSAValue, live: frozenset[SSAValue]) -> None:
        self.rivals[written] |= live
        for other in live:
            self.rivals[other].add(written)

    def _class(self, buffer: SSAValue) -> _Class:
        if buffer not in self.classes:
            views = [x.operation for x in buffer.uses if isinstance(x.operation, kernel.ViewOp)]
            self.classes[buffer] = _Class(
                {buffer},
                is_given=not isinstance(buffer.owner, AllocOp),
                is_output=buffer in self.strides,
                is_home=buffer in self.homes,
                has_own_strides=buffer in self.strided,
                is_viewed=bool(views),
                is_filled=any(map(kernel.is_write, views)),
            )
        return self.classes[buffer]

    def _ends_its_source(self, copy: CopyOp) -> bool:
        return self._class(copy.source).members.isdisjoint(self.live[copy])

    def run(self, copies: list[CopyOp]) -> None:
        swaps = []
        for copy in sorted(copies, key=self._urgency, reverse=True):
            small, large = sorted(map(self._class, copy.operands), key=lambda x: len(x.members))
            if small is not large and self._may_join(small, large):
                large.absorb(small)
                self.classes.update(dict.fromkeys(small.members, large))
            elif small is not large and self._gains_by_swap(copy):
                small.is_swapped = large.is_swapped = True
                swaps.append(copy)
        swaps = list(filter(self._ends_its_source, swaps))
        for each in dict.fromkeys(self.classes.values()):
            self._join(each.members)
        for partners in nx.connected_components(
            nx.from_edgelist((x.source, x.target) for x in swaps)
        ):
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

    def _may_join(self, small: _Class, large: _Class) -> bool:
        """Only the smaller is searched, so that a long chain of updates takes linear time."""
        both = small, large
        if any(x.is_given for x in both) or all(x.is_output for x in both):
            return False
        if any(x.is_output for x in both) and any(x.is_swapped for x in both):
            return False
        # A view's strides are settled, and a kernel that fails must leave arguments alone.
        if any(x.is_viewed and y.has_own_strides for x, y in (both, both[::-1])):
            return False
        if any(x.is_filled for x in both) and any(x.is_home for x in both):
            return False
        if not all(large.members.isdisjoint(self.rivals[x]) for x in small.members):
            return False
        return all(
            can_overwrite(launch, other, written, self.facts)
            for buffer in small.members
            for launch, other, written in self.beside[buffer]
            if other in large.members or written in large.members
        )

    def _gains_by_swap(self, copy: CopyOp) -> bool:
        is_large = array_of(copy.source).bytes.evaluate(self.likely) >= _WORTH_A_SWAP
        are_temporary = not any(x.is_given or x.is_output for x in map(self._class, copy.operands))
        is_repeated = self._urgency(copy) > 0
        return is_repeated and is_large and are_temporary and self._ends_its_source(copy)

    def _join(self, members: set[SSAValue]) -> None:
        if len(members) > 1:
            kept = next((x for x in members if x in self.strides), None)
            kept = kept or min(members, key=self._position)
            self._declare_first(*members)
            for buffer in members - {kept}:
                for use in buffer.uses if kept in self.strides else ():
                    if isinstance(access := use.operation, kernel.AccessOp) and access.index:
                        offset = offset_in(kept, access.index.data, self.strides, access.part)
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
