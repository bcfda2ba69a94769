"""Keeps several vectors in flight through a loop whose body is one long chain of arithmetic.

A processor overlaps the steps of a loop by itself only as far as its queues reach. Each instruction
of an exponential or a logarithm waits for the last, so one step fills those queues while most of
the units stand idle. Taking a few steps together, an operation at a time, puts independent work
side by side. Each element is computed as before, and sums keep their order.

The copies take registers and compile time, so a program's busiest loops get them first.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import accumulate

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Int
from opc.dialects.base import ArrayOp, enclosing
from opc.dialects.custom import needs
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    AccumulateOp,
    ForOp,
    LoadOp,
    PrefetchOp,
    ReduceOp,
    RepeatOp,
    StoreOp,
    accesses,
    is_scratch,
    is_variable,
)
from opc.passes.analysis.loop_costs import likely_steps, likely_value
from opc.passes.base import TargetPass

_COUNTS = (8, 4, 2)
"""Each divides the run of steps after which a sum is flushed."""

_LONG_CHAIN = 16
"""The cost of the shortest chain whose steps a processor cannot overlap unaided."""

_PER_ACCESS = 10
"""With less work than this for each load and store, a loop waits for the shared cache."""

_ENOUGH_STEPS = 512
"""In a whole launch. With fewer, the gain would never repay the compile time."""

_MOST_FOR_A_LOOP = 1400
_MOST_FOR_A_PROGRAM = 6000
"""The cost of the copies. A thousand take about 0.05 s to compile, and fill 8 KB of cache."""

_Loop = ForOp | ReduceOp


@dataclass(frozen=True)
class InterleaveLoops(TargetPass):
    """Takes several steps of a math-heavy loop together."""

    name = "interleave-loops"

    def run(self, func: FuncOp) -> None:
        likely, budget = func.likely_values(), _MOST_FOR_A_PROGRAM
        loops = [op for op in func.walk() if isinstance(op, _Loop) and _is_straight(op)]
        steps = {op: _all_steps(op, likely) for op in loops if _is_chain(op)}
        for loop in sorted(steps, key=lambda loop: -steps[loop]):
            if steps[loop] >= _ENOUGH_STEPS and _has_independent_steps(loop):
                cost = sum(map(_cost, loop.block.ops))
                most = min(self._most(loop, cost, steps[loop]), budget // cost)
                if count := _count(_steps(loop, likely), most):
                    loop.interleave, budget = Int(count), budget - count * cost

    def _most(self, loop: _Loop, cost: int, steps: int) -> int:
        # A few spills cost less than the waiting does.
        fitting = 3 * self.target.vector_registers // 2 // _most_live(loop)
        most = min(fitting, _MOST_FOR_A_LOOP // cost)
        moves = sum(not is_scratch(op.buffer) for op in accesses(loop))
        is_far = steps * moves * self.target.vector_bytes > self.target.l2_bytes
        # Where memory sets the pace, long bursts on one array keep the others waiting.
        return min(most, cost // moves // 2) if is_far and cost < _PER_ACCESS * moves else most


def _cost(op: Operation) -> int:
    return op.cost if isinstance(op, ArrayOp) else 1


def _is_straight(loop: _Loop) -> bool:
    """Whether its body is only arithmetic on built-in dtypes, between plain loads and stores."""
    if loop.unroll or (loop.is_scan if isinstance(loop, ReduceOp) else not loop.lanes):
        return False
    for op in loop.block.ops:
        if isinstance(op, ArrayOp):
            is_plain = not (needs(op) or op.array.dtype.is_custom)
        elif isinstance(op, LoadOp | StoreOp):
            is_regular = op.stride(loop.over.data[-1][0]) is not None
            is_plain = is_regular and not (is_variable(op.buffer) or op.element.dtype.is_custom)
        else:
            is_plain = not op.is_search if isinstance(op, AccumulateOp) else type(op) is PrefetchOp
        if not is_plain:
            return False
    return True


def _has_independent_steps(loop: _Loop) -> bool:
    """Whether each reads, of what the loop writes, only its own elements."""
    written: dict[SSAValue, list[AccessOp]] = defaultdict(list)
    for op in (op for op in accesses(loop) if isinstance(op, StoreOp)):
        if op.stride(loop.over.data[-1][0]) == 0:
            return False
        written[op.buffer].append(op)
    return all(
        any(store.offset == op.offset for store in written[op.buffer])
        for op in accesses(loop)
        if op.buffer in written
    )


def _is_chain(loop: _Loop) -> bool:
    """Whether much of a step's work lies on one long path."""
    ready: dict[SSAValue, int] = {}
    for op in loop.block.ops:
        start = max((ready.get(x, 0) for x in op.operands), default=0)
        ready |= dict.fromkeys(op.results, start + _cost(op))
    longest = max(ready.values(), default=0)
    return longest >= _LONG_CHAIN and 4 * longest >= sum(map(_cost, loop.block.ops))


def _most_live(loop: _Loop) -> int:
    """The vectors that one step holds at once, between two operations."""
    changes, ops = Counter[int](), list(loop.block.ops)
    last_use = {x: k for k, op in enumerate(ops) for x in op.operands}
    for k, op in enumerate(ops):
        if op.operands and op.results and op.results[0] in last_use:
            changes[k] += 1
            changes[last_use[op.results[0]]] -= 1
    return max(1, *accumulate(changes[k] for k in range(len(ops))))


def _steps(loop: _Loop, likely: dict[str, int]) -> int:
    """Those that fill a vector."""
    return likely_value(loop.over.data[-1][1], likely) // (loop.lanes.data if loop.lanes else 1)


def _all_steps(loop: _Loop, likely: dict[str, int]) -> int:
    is_repeated = any(isinstance(op, RepeatOp) for op in enclosing(loop))
    return likely_steps(loop, likely) * (_ENOUGH_STEPS if is_repeated else 1)


def _count(steps: int, most: int) -> int | None:
    """The greatest that leaves few steps over, since those go one by one."""
    return next((n for n in _COUNTS if n <= min(most, steps) and 4 * (steps % n) <= steps), None)
