"""When an output may be given an argument's own memory, and what an update then need not store."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Ints, array_of
from opc.dialects.base import ArrayOp
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    AllocOp,
    LoadOp,
    LoopOp,
    RegionOp,
    StoreOp,
    accesses,
    launches,
)
from opc.runtime.dtypes import F32

_MOST_PAIRS = 256
"""Of a read and a store, that it is worth trying to prove apart for one update."""


def find_overwrites(func: FuncOp) -> None:
    """Sets `may_overwrite` on each output, and `prefilled` on the function's return."""
    uses = _Uses(func)
    prefilled = set(func.returns.prefilled.data if func.returns.prefilled else ())
    alike = defaultdict(list)
    for position, parameter in enumerate(func.parameters.data):
        if not parameter.weak:
            alike[parameter.array].append(position)
    updated = {value: position for position, value in func.returns.updated.items()}
    dropped: list[AccessOp] = []

    for output in func.returns.operands:
        if not isinstance(output.owner, AllocOp):
            continue
        stores, own = uses.stores(output), updated.get(output)
        others = (k for k in alike[array_of(output)] if k != own and stores)
        safe = [k for k in others if not uses.endangered(uses.reads(k), stores)]
        if own is not None:
            idle = {store for store in stores if _puts_back(store, func.block.args[own])}
            if uses.can_update(own, [store for store in stores if store not in idle], idle):
                safe.append(own)
                dropped += idle
                prefilled |= {own} if idle else set()
        output.owner.may_overwrite = Ints(tuple(sorted(safe))) if safe else None

    if dropped:
        func.returns.prefilled = Ints(tuple(sorted(prefilled)))
        _erase(func, dropped)


class _Uses:
    """Every access of a function, in the order in which they are written."""

    def __init__(self, func: FuncOp) -> None:
        self.func, self.facts, self.names = func, func.facts(), func.names().keys()
        self.step = {op: k for k, launch in enumerate(launches(func)) for op in accesses(launch)}
        self.position = {access: k for k, access in enumerate(self.step)}
        self.touching: dict[SSAValue, list[AccessOp]] = defaultdict(list)
        for access in self.step:
            self.touching[access.buffer].append(access)

    def reads(self, argument: int) -> list[AccessOp]:
        return self.touching[self.func.block.args[argument]]

    def stores(self, output: SSAValue) -> list[AccessOp]:
        return [access for access in self.touching[output] if not isinstance(access, LoadOp)]

    def endangered(self, reads: Sequence[AccessOp], stores: Sequence[AccessOp]) -> list[AccessOp]:
        """The reads that come neither before all of the stores, nor just before their own.

        The first launch that writes an output stores each element once. A later one may not.
        """
        first = self.step[stores[0]] if stores else math.inf
        places = {
            (store.parent, store.offset): self.position[store]
            for store in stores
            if self.step[store] == first and _is_plain(store)
        }
        return [
            read
            for read in reads
            if self.step[read] >= first
            and not (
                _is_plain(read) and self.position[read] < places.get((read.parent, read.offset), -1)
            )
        ]

    def can_update(self, argument: int, stores: Sequence[AccessOp], idle: set[AccessOp]) -> bool:
        """Whether these stores may go into the argument, once the idle ones are gone."""
        reads = [read for read in self.reads(argument) if not _only_feeds(read, idle)]
        pairs = [
            (read, store)
            for read in self.endangered(reads, stores)
            for store in stores
            if self.step[store] <= self.step[read]
        ]
        return len(pairs) <= _MOST_PAIRS and all(self._never_meet(*pair) for pair in pairs)

    def _never_meet(self, read: AccessOp, store: AccessOp) -> bool:
        """Whether one is always below the other, or they interleave as two columns do."""
        if not (_is_plain(read) and _is_plain(store)):
            return False
        loops, others = _loops(read), _loops(store)
        renamed = {name: Expr.of(f"{name}'") for name in others}
        loops |= {f"{name}'": extent.substitute(renamed) for name, extent in others.items()}
        gap = read.offset.data - store.offset.data.substitute(renamed)
        if not gap.names <= self.names | loops.keys():
            return False
        size, facts = read.element.dtype.size, self.facts.inside(loops)
        period = math.gcd(*(scale for monomial, scale in gap.terms if monomial))
        if period and size <= gap.offset % period <= period - size:
            return True
        return facts.nonnegative(gap - size) or facts.nonnegative(-gap - size)


def _is_plain(access: AccessOp) -> bool:
    """Whether it reads or overwrites just the element at its offset."""
    return isinstance(access, LoadOp | StoreOp)


def _loops(access: AccessOp) -> dict[str, Expr]:
    """The extent of each variable around an access, outermost first."""
    extents: dict[str, Expr] = {}
    op: Operation | None = access
    while op := op and op.parent_op():
        extents = op.extents | extents if isinstance(op, LoopOp) else extents
    return extents


def _puts_back(store: AccessOp, argument: SSAValue) -> bool:
    """Whether the store's value is the argument's own element at that offset."""
    if not (isinstance(store, StoreOp) and _is_plain(store)):
        return False
    source = store.value.owner
    # A 16-bit float passes through float32 unchanged.
    while isinstance(source, CastOp) and store.element.dtype.is_half:
        if source.array.dtype not in (F32, store.element.dtype):
            return False
        source = source.args[0].owner
    return (
        isinstance(source, LoadOp)
        and _is_plain(source)
        and (source.buffer, source.offset, source.mask) == (argument, store.offset, None)
        and source.parent is store.parent
    )


def _only_feeds(read: AccessOp, stores: set[AccessOp]) -> bool:
    def users(op: Operation) -> Iterator[Operation]:
        return (use.operation for result in op.results for use in result.uses)

    pending = list(users(read))
    while pending and (pending[-1] in stores or isinstance(pending[-1], CastOp)):
        pending += users(pending.pop())
    return isinstance(read, LoadOp) and not pending


def _erase(func: FuncOp, stores: Sequence[AccessOp]) -> None:
    """The stores, what only they needed, and the loops and launches that this leaves empty."""
    for store in stores:
        assert store.parent is not None
        store.parent.erase_op(store)
    for launch in launches(func):
        for op in reversed(list(launch.walk())):
            is_unused = isinstance(op, ArrayOp | LoadOp) and not op.result.uses
            if op.parent and (is_unused or (isinstance(op, RegionOp) and not op.block.ops)):
                op.parent.erase_op(op)
