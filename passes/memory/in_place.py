"""When an output may be given an argument's own memory, and what an update then need not store.

Updates are pure in the IR: an assignment is a concat, a `where` or a scatter that gives a whole new
array. This finds which can be written over their argument, and drops the stores that would then
change nothing.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import islice

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from opc.dialects.attributes import Array, Ints, Size, array_of
from opc.dialects.base import ArrayOp
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    AllocOp,
    ForOp,
    IndexOp,
    LaunchOp,
    LoadOp,
    PrefetchOp,
    RegionOp,
    StoreOp,
    TestOp,
    ViewOp,
    accesses,
    buffers,
    enclosing,
    is_write,
    launches,
    loops_around,
)
from opc.passes.analysis.dependences import meet_only_in_step, never_meet
from opc.runtime.system import forks
from opc.runtime.types.dtypes import F32

_MOST_PAIRS = 256
"""Of a read and a store, that it is worth trying to prove apart for one update."""

_MOST_ALIKE = 64
"""With more arguments of its type, an output may overwrite only those that its own kernels read."""


def find_overwrites(func: FuncOp) -> None:
    """Sets `may_overwrite` on each output, and `prefilled` on the function's return."""
    uses = _Uses(func)
    prefilled = set(func.returns.prefilled.data if func.returns.prefilled else ())
    alike: dict[Array, set[int]] = defaultdict(set)
    for position, parameter in enumerate(func.parameters.data):
        if not parameter.weak:
            alike[parameter.array].add(position)
    updated = {value: position for position, value in func.returns.updated.items()}
    dropped: list[StoreOp] = []

    for output in func.returns.operands:
        if not isinstance(output.owner, AllocOp):
            continue
        if any(isinstance(x, ViewOp) and is_write(x) for x in uses.touching[output]):
            continue  # Nothing is known of the order in which an external kernel reads and writes.
        writes, own = uses.writes(output), updated.get(output)
        if len(candidates := alike[array_of(output)]) > _MOST_ALIKE:
            candidates = candidates & uses.read_beside(output)
        others = (k for k in candidates if k != own and writes.stores)
        safe = [k for k in others if not any(uses.endangered(uses.reads(k), writes))]
        if own is not None:
            idle = {store for store in writes.single if _puts_back(store, func.block.args[own])}
            if uses.can_update(own, writes.without(idle), idle):
                safe.append(own)
                dropped += idle
                prefilled |= {own} if idle else set()
                _keep_in_cache(writes.single, uses.reads(own))
        output.owner.may_overwrite = Ints(tuple(sorted(safe))) if safe else None

    if dropped:
        func.returns.prefilled = Ints(tuple(sorted(prefilled)))
        _erase(func, dropped)


def can_overwrite(launch: LaunchOp, source: SSAValue, target: SSAValue, facts: Facts) -> bool:
    """Whether a launch would do the same if it wrote `target` over the `source` that it reads."""
    order = {access: k for k, access in enumerate(accesses(launch))}
    reads, stores = ([x for x in order if x.buffer is buffer] for buffer in (source, target))
    if any(map(is_write, reads)) or not all(isinstance(x, StoreOp) for x in stores):
        return False
    if not all(x.index for x in (*reads, *stores)) or len(reads) * len(stores) > 16 * _MOST_PAIRS:
        return False
    data = dict.fromkeys(
        name for op in launch.walk() if isinstance(op, IndexOp) for name in op.defines()
    )

    def is_safe(read: AccessOp) -> bool:
        assert read.index is not None
        index, loops = read.index.data, loops_around(read) | data
        own = [x for x in stores if order[read] < order[x] and _in_one_thread(read, x)]
        if any(x.index == read.index for x in own):
            return True
        for store in stores:
            assert store.index is not None
            around = loops_around(store) | data
            if not (store in own and meet_only_in_step(store.index.data, index, around.keys())):
                if not never_meet(store.index.data, around, index, loops, facts):
                    return False
        return True

    return all(map(is_safe, reads))


def _in_one_thread(read: AccessOp, store: AccessOp) -> bool:
    """Whether one thread makes the read, and then the store at the same indices or in no loop."""
    shared = set(enclosing(read))
    if not all(isinstance(op, ForOp) or op in shared for op in enclosing(store)):
        return False
    loops = loops_around(store)
    return not loops or (loops == loops_around(read) and _moves_with_each_loop(store))


@dataclass(frozen=True)
class _Writes:
    stores: list[StoreOp]
    single: list[StoreOp]
    """Those that between them write no element twice, and come before any that might."""

    @forks.cached_property
    def by_offset(self) -> dict[Size, list[StoreOp]]:
        found = defaultdict(list)
        for store in self.single:
            found[store.offset].append(store)
        return found

    def without(self, idle: Set[StoreOp]) -> _Writes:
        return _Writes(*([s for s in each if s not in idle] for each in (self.stores, self.single)))


class _Uses:
    """Every access of a function, in the order in which they are written."""

    def __init__(self, func: FuncOp) -> None:
        self.func, self.facts, self.names = func, func.facts(), func.names().keys()
        self.step = {op: k for k, launch in enumerate(launches(func)) for op in accesses(launch)}
        self.position = {access: k for k, access in enumerate(self.step)}
        self.touching: dict[SSAValue, list[AccessOp]] = defaultdict(list)
        self.arguments_at: dict[int, set[int]] = defaultdict(set)
        self._in_step: dict[tuple[Block | None, Block | None], bool] = {}
        """Whether one thread runs two blocks at the same indices. Many accesses share a block."""
        for access, step in self.step.items():
            self.touching[access.buffer].append(access)
            if isinstance(access.buffer, BlockArgument):
                self.arguments_at[step].add(access.buffer.index)

    def read_beside(self, output: SSAValue) -> set[int]:
        steps = {self.step[access] for access in self.touching[output]}
        return set().union(*(self.arguments_at[step] for step in steps))

    def reads(self, argument: int) -> list[AccessOp]:
        return self.touching[self.func.block.args[argument]]

    def writes(self, output: SSAValue) -> _Writes:
        """A scatter returns to its output in a second launch, and an accumulation loads it."""
        touching = self.touching[output]
        stores = [access for access in touching if isinstance(access, StoreOp)]
        first = [access for access in touching if self.step[access] == self.step[touching[0]]]
        is_single = all(isinstance(x, StoreOp) and self._is_regular(x) for x in first)
        single = stores[: len(first)] if is_single else []
        return _Writes(stores, [store for store in single if _moves_with_each_loop(store)])

    def _is_regular(self, access: AccessOp) -> bool:
        """Whether its offset depends on no data."""
        names = access.offset.data.names - loops_around(access).keys()
        return isinstance(access, LoadOp | StoreOp) and all(name in self.names for name in names)

    def endangered(self, reads: Sequence[AccessOp], writes: _Writes) -> Iterator[AccessOp]:
        """The reads that come neither before all of the stores, nor before their own."""
        for read in reversed(reads):
            if not writes.stores or self.step[read] < self.step[writes.stores[0]]:
                return
            if not any(self._precedes(read, x) for x in writes.by_offset.get(read.offset, ())):
                yield read

    def _precedes(self, read: AccessOp, store: StoreOp) -> bool:
        """Whether a thread reads just the elements that it goes on to store, given equal offsets.

        The two may be in one loop, or in two sweeps over the same row.
        """
        if not isinstance(read, LoadOp) or self.position[read] > self.position[store]:
            return False
        if (blocks := (read.parent, store.parent)) not in self._in_step:
            shared = set(enclosing(read))
            apart = (op for op in enclosing(store) if op not in shared)
            is_same_thread = all(isinstance(op, ForOp) for op in apart)
            self._in_step[blocks] = is_same_thread and loops_around(read) == loops_around(store)
        return self._in_step[blocks]

    def can_update(self, argument: int, writes: _Writes, idle: Set[StoreOp]) -> bool:
        """Whether these stores may go into the argument, once the idle ones are gone."""
        reads = [read for read in self.reads(argument) if not _only_feeds(read, idle)]
        every = (
            (read, store)
            for read in self.endangered(reads, writes)
            for store in writes.stores
            if self.step[store] <= self.step[read]
        )
        pairs = list(islice(every, _MOST_PAIRS + 1))
        return len(pairs) <= _MOST_PAIRS and all(self._never_meet(*pair) for pair in pairs)

    def _never_meet(self, read: AccessOp, store: StoreOp) -> bool:
        """Whether one is always below the other, or they interleave as two columns do."""
        if not (self._is_regular(read) and self._is_regular(store)):
            return False
        loops, others = loops_around(read), loops_around(store)
        renamed = {name: Expr.of(f"{name}'") for name in others}
        loops |= {f"{name}'": extent.substitute(renamed) for name, extent in others.items()}
        gap = read.offset.data - store.offset.data.substitute(renamed)
        size, facts = read.element.dtype.size, self.facts.inside(loops)
        period = math.gcd(*(scale for monomial, scale in gap.terms if monomial))
        if period and size <= gap.offset % period <= period - size:
            return True
        return facts.nonnegative(gap - size) or facts.nonnegative(-gap - size)


def _moves_with_each_loop(store: AccessOp) -> bool:
    return all(n in store.offset.data.names or size == 1 for n, size in loops_around(store).items())


def _puts_back(store: StoreOp, argument: SSAValue) -> bool:
    """Whether the store's value is the argument's own element at that offset."""
    source = store.value.owner
    # A 16-bit float passes through float32 unchanged.
    while isinstance(source, CastOp) and store.element.dtype.is_half:
        if source.array.dtype not in (F32, store.element.dtype):
            return False
        source = source.args[0].owner
    return (
        isinstance(source, LoadOp)
        and (source.buffer, source.offset, source.mask) == (argument, store.offset, None)
        and source.parent is store.parent
    )


def _keep_in_cache(stores: Sequence[StoreOp], reads: Sequence[AccessOp]) -> None:
    """Streaming saves fetching a line, which a read of the same element has just done."""
    offsets = {read.offset for read in reads}
    for store in stores:
        store.stream = None if store.offset in offsets else store.stream


def _only_feeds(read: AccessOp, stores: Set[StoreOp]) -> bool:
    def users(op: Operation) -> Iterator[Operation]:
        return (use.operation for result in op.results for use in result.uses)

    pending = list(users(read))
    while pending and (pending[-1] in stores or isinstance(pending[-1], CastOp)):
        pending += users(pending.pop())
    return isinstance(read, LoadOp) and not pending


def _erase(func: FuncOp, stores: Sequence[StoreOp]) -> None:
    """The stores, what only they needed, and the loops and launches that this leaves empty."""
    for store in stores:
        assert store.parent is not None
        store.parent.erase_op(store)
    for launch in launches(func):
        _erase_each(launch, lambda op: isinstance(op, ArrayOp | LoadOp) and not op.result.uses)
        _erase_stray_prefetches(launch)
        _erase_each(launch, _does_nothing)


def _erase_each(launch: LaunchOp, is_dead: Callable[[Operation], bool]) -> None:
    """Backwards, so that users go before their operands, and a loop's body before the loop."""
    for op in reversed(list(launch.walk())):
        if op.parent and is_dead(op):
            op.parent.erase_op(op)


def _erase_stray_prefetches(launch: LaunchOp) -> None:
    """A kernel is given only the buffers that it reads or writes."""
    touched = set(buffers(launch))
    _erase_each(launch, lambda op: isinstance(op, PrefetchOp) and op.buffer not in touched)


def _does_nothing(op: Operation) -> bool:
    if isinstance(op, RegionOp):
        return all(isinstance(inner, PrefetchOp) for inner in op.block.ops)
    return isinstance(op, TestOp) and op.next_op is None
