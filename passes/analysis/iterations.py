"""What the iterations of a `kernel.repeat` do to each other, and how much work they hold."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import takewhile

from xdsl.ir import Operation, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp, Op, enclosing, source_line
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.kernel import AccessOp, LoopOp, ParallelOp, RepeatOp
from opc.passes.analysis.dependences import Loops, apart_across

_MOST_PAIRS = 2000
_MATMUL_SPEEDUP = 16
_A_CALL = 20
"""For each element of a native routine's last result."""
_UNTIL_DONE = 32
"""The iterations that a loop which may break is taken to make at most."""


def at_line(op: Operation) -> str:
    return f" at {line}" if (line := source_line(op)) else ""


def is_local(buffer: SSAValue, root: Operation) -> bool:
    return isinstance(buffer.owner, Operation) and root.is_ancestor(buffer.owner)


def written_in(root: Operation) -> dict[SSAValue, Operation]:
    """Each buffer, with the first operation that writes it."""
    found: dict[SSAValue, Operation] = {}
    for op in root.walk():
        if isinstance(op, kernel.SwapOp | kernel.GrowOp):
            found = dict.fromkeys(op.operands, op) | found
        elif isinstance(op, AccessOp) and kernel.is_write(op):
            found.setdefault(op.buffer, op)
    return found


def obstacle_to_any_order(loop: RepeatOp, updates: Iterable[SSAValue], facts: Facts) -> str | None:
    """Why its iterations must run in order, if they must. `updates` are the caller's arrays."""
    if loop.count is None or _may_break(loop):
        return "it may stop early"
    written = {x: op for x, op in written_in(loop).items() if not is_local(x, loop)}
    if reason := obstacle_in_errors(loop, updates):
        return reason
    touching: dict[SSAValue, dict[object, tuple[AccessOp, Loops]]] = defaultdict(dict)
    bound = {n: None for op in loop.walk() if isinstance(op, Op) for n in op.defines()}
    for access in (x for x in kernel.accesses(loop) if x.buffer in written):
        loops: Loops = _loops_within(access, loop) | bound
        key = kernel.is_write(access), access.index, *loops.items()
        touching[access.buffer].setdefault(key, (access, loops))
    for buffer, writer in written.items():
        accesses = touching[buffer].values()
        if not isinstance(writer, AccessOp) or len(accesses) ** 2 > _MOST_PAIRS:
            return f"each iteration needs the array that the last one made{at_line(writer)}"
        for store, around in (each for each in accesses if kernel.is_write(each[0])):
            for other, loops in accesses:
                if not (store.index and other.index) or not apart_across(
                    loop.index.data,
                    loop.count.data,
                    store.index.data,
                    around,
                    other.index.data,
                    loops,
                    facts,
                ):
                    return f"another iteration may use what it stores{at_line(store)}"
    return None


def obstacle_in_errors(loop: RepeatOp, updates: Iterable[SSAValue]) -> str | None:
    """In another order, a loop might have stored more before an error, or raise another one.

    That would not matter if it could be run again, in order, to find the first.
    """
    first = next((op for op in loop.walk() if isinstance(op, kernel.RaiseOp)), None)
    written = {buffer for buffer in written_in(loop) if not is_local(buffer, loop)}
    reads_back = any(x.buffer in written and not kernel.is_write(x) for x in kernel.accesses(loop))
    if first and (not written.isdisjoint(updates) or (reads_back and has_several_errors(loop))):
        return f"it must stop at the first error{at_line(first)}"
    return None


def has_several_errors(loop: RepeatOp) -> bool:
    """Any one bad index is as good as another."""
    kinds: set[object] = set()
    for op in loop.walk():
        if isinstance(op, kernel.RaiseOp) and op.error.data != "BoundsError":
            kinds.add((op.error, op.message))
        elif isinstance(op, kernel.RaiseOp | kernel.IndexOp):
            kinds.add(IndexError)
    return len(kinds) > 1


def _may_break(loop: RepeatOp) -> bool:
    return any(isinstance(op, kernel.BreakUnlessOp) for op in loop.block.ops)


def _loops_within(op: Operation, loop: RepeatOp) -> dict[str, Expr | None]:
    axes: list[tuple[str, Expr | None]] = []
    for parent in takewhile(lambda parent: parent is not loop, enclosing(op)):
        if isinstance(parent, LoopOp):
            axes[:0] = parent.over.data
        elif isinstance(parent, RepeatOp):
            axes.insert(0, (parent.index.data, parent.count.data if parent.count else None))
    return dict(axes)


def likely_count(op: LoopOp | RepeatOp, likely: Mapping[str, int]) -> int:
    """A length that data gives is not taken to be 0."""
    values = defaultdict(int, likely)
    if isinstance(op, LoopOp):
        return math.prod(
            max(n.evaluate(values), 1 if n.is_constant else 8) for n in op.extents.values()
        )
    count = max(op.count.data.evaluate(values), 1) if op.count else _UNTIL_DONE
    return min(count, _UNTIL_DONE) if _may_break(op) else count


def work(ops: Iterable[Operation], likely: Mapping[str, int]) -> int:
    """In scalar operations."""
    total = 0
    for op in ops:
        inner = sum(work(region.ops, likely) for region in op.regions)
        if isinstance(op, LoopOp | RepeatOp):
            total += likely_count(op, likely) * (inner + 1)
        elif isinstance(op, kernel.SortOp):
            total += op.work.evaluate(defaultdict(int, likely))
        elif isinstance(op, kernel.CallOp) and op.is_native:
            total += _A_CALL * array_of(op.views[-1]).size.evaluate(defaultdict(int, likely))
        elif isinstance(op, kernel.MultiplyOp):
            left, _, sums = (
                [n.evaluate(defaultdict(int, likely)) for n in x.shape] for x in op.matrices
            )
            total += math.prod(sums) * left[1] // _MATMUL_SPEEDUP
        else:
            total += inner + (op.cost if isinstance(op, ArrayOp) else isinstance(op, AccessOp))
    return total


def is_reorderable(nest: ParallelOp) -> bool:
    """Whether it could have come from a formula, whose schedules may reorder its accesses."""
    stored: set[SSAValue] = set()
    for op in nest.block.walk():
        if isinstance(op, kernel.Statement | kernel.CallOp | ParallelOp):
            return False
        if isinstance(op, kernel.ScratchOp) and kernel.is_variable(op.buffer):
            return False
        if isinstance(op, AccessOp) and op.parent is nest.block:
            if kernel.is_write(op):
                stored.add(op.buffer)
            elif op.buffer in stored:
                return False
    return True
