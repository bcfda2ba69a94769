"""When a kernel may write over an array that it, or an earlier one, reads.

A formula's outputs may be given an argument's own memory by the caller. In a function that has
statements, `share_buffers.py` asks the same of each launch by itself.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, BlockArgument, SSAValue

from opc.dialects.attributes import Array, Ints, Size, array_of
from opc.dialects.base import enclosing
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    AllocOp,
    ForOp,
    IndexOp,
    LaunchOp,
    LoadOp,
    StoreOp,
    ViewOp,
    accesses,
    is_write,
    launches,
    loops_around,
)
from opc.passes.analysis.dependences import meet_only_in_step, never_meet
from opc.runtime.system import forks

_MOST_PAIRS = 4096
"""Of a read and a store, that it is worth trying to prove apart for one launch."""

_MOST_ALIKE = 64
"""With more arguments of its type, an output may overwrite only those that its own kernels read."""


def find_overwrites(func: FuncOp) -> None:
    """Sets `may_overwrite` on each output of a formula."""
    uses = _Uses(func)
    alike: dict[Array, set[int]] = defaultdict(set)
    for position, parameter in enumerate(func.parameters.data):
        if not parameter.weak:
            alike[parameter.array].add(position)
    updated = {value: position for position, value in func.returns.updated.items()}
    for output in func.returns.operands:
        if not isinstance(output.owner, AllocOp):
            continue
        if any(isinstance(x, ViewOp) and is_write(x) for x in uses.touching[output]):
            continue  # Nothing is known of the order in which an external kernel reads and writes.
        writes, own = uses.writes(output), updated.get(output)
        if len(candidates := alike[array_of(output)]) > _MOST_ALIKE:
            candidates = candidates & (uses.read_beside(output) | {own})
        wanted = (k for k in candidates if writes.stores or k == own)
        safe = [k for k in wanted if not any(uses.endangered(uses.reads(k), writes))]
        if own is not None and own in safe:
            _keep_in_cache(writes.single, uses.reads(own))
        output.owner.may_overwrite = Ints(tuple(sorted(safe))) if safe else None


def can_overwrite(launch: LaunchOp, source: SSAValue, target: SSAValue, facts: Facts) -> bool:
    """Whether a launch would do the same if it wrote `target` over the `source` that it reads."""
    order = {access: k for k, access in enumerate(accesses(launch))}
    reads, stores = ([x for x in order if x.buffer is buffer] for buffer in (source, target))
    if any(map(is_write, reads)) or not all(isinstance(x, StoreOp) for x in stores):
        return False
    if not all(x.index for x in (*reads, *stores)) or len(reads) * len(stores) > _MOST_PAIRS:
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
            moving = around.keys() if loops_around(store) else ()
            if not (store in own and meet_only_in_step(store.index.data, index, moving)):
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


class _Uses:
    """Every access of a function, in the order in which they are written."""

    def __init__(self, func: FuncOp) -> None:
        self.func, self.names = func, func.names().keys()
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


def _moves_with_each_loop(store: AccessOp) -> bool:
    return all(n in store.offset.data.names or size == 1 for n, size in loops_around(store).items())


def _keep_in_cache(stores: Sequence[StoreOp], reads: Sequence[AccessOp]) -> None:
    """Streaming saves fetching a line, which a read of the same element has just done."""
    offsets = {read.offset for read in reads}
    for store in stores:
        store.stream = None if store.offset in offsets else store.stream
