"""Reducing a vector to one value is mostly waiting, and the row's next sweep must wait as well.

In a short row that is much of the time, so two rows go through their sweeps together: one works
while the other waits.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import Op
from opc.dialects.expr import Expr, at_least, ceil_div
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    Axes,
    ForOp,
    IfOp,
    IndexOp,
    ParallelOp,
    PrefetchOp,
    ReduceOp,
    ScratchOp,
    Statement,
    StoreOp,
)
from opc.passes.base import FunctionPass, substitute

_MOST_STEPS = 32
"""Vectors in a row. In a longer one, the waiting hardly counts."""

_MOST_OPERATIONS = 60
_ENOUGH_ROWS = 64
"""With more of the first or fewer of the second, the copies are not worth compiling."""

_MOST_SCRATCH = 4096


@dataclass(frozen=True)
class PairRows(FunctionPass):
    """Interleaves the sweeps of each two short rows."""

    name = "pair-rows"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        likely = func.likely_values()
        for nest in [op for op in func.walk() if isinstance(op, ParallelOp)]:
            if _is_simple(nest) and _gains(nest, likely):
                _pair(nest)


def _is_simple(nest: ParallelOp) -> bool:
    """Whether it is a run of vector sweeps, with little else."""
    ops = list(nest.block.walk())
    for op in ops:
        if isinstance(op, IndexOp | Statement) or (isinstance(op, StoreOp) and op.stream):
            return False
        if isinstance(op, ScratchOp) and array_of(op.buffer).bytes.offset > _MOST_SCRATCH:
            return False
        is_sweep = isinstance(op, ForOp | ReduceOp) and op.lanes and op.parent is nest.block
        if op.regions and not is_sweep:
            return False
    return bool(nest.extents) and not nest.slots and len(ops) <= _MOST_OPERATIONS


def _gains(nest: ParallelOp, likely: dict[str, int]) -> bool:
    loops = [op for op in nest.block.ops if isinstance(op, ForOp | ReduceOp)]
    sizes = likely | dict.fromkeys(nest.extents, 0)
    return (
        any(isinstance(op, ReduceOp) for op in loops[:-1])
        and nest.over.data[-1][1].evaluate(sizes) >= _ENOUGH_ROWS
        and all(
            op.lanes and op.over.data[-1][1].evaluate(sizes) <= _MOST_STEPS * op.lanes.data
            for op in loops
        )
    )


def _pair(nest: ParallelOp) -> None:
    *outer, (name, rows) = nest.over.data
    body, first = list(nest.block.ops), Expr.of(name) * 2
    pairs = zip(_copy(body, name, first), _copy(body, name, first + 1), strict=True)
    paired = [op for pair in pairs for op in pair]
    if rows % 2 != 0:
        has_second = at_least(rows, first + 2)
        paired = [
            IfOp.make(body=paired, that=(has_second,)),
            IfOp.make(body=_copy(body, name, first), that=(has_second.negated(),)),
        ]
    for op in reversed(body):
        nest.block.erase_op(op)
    nest.block.add_ops(paired)
    nest.over = Axes((*outer, (name, ceil_div(rows, 2))))


def _copy(body: list[Operation], name: str, row: Expr) -> list[Operation]:
    # The row that comes next is now two away.
    return copies_at(body, {}, name, row, prefetched=row + 1)


def copies_at(
    ops: Iterable[Operation],
    values: dict[SSAValue, SSAValue],
    name: str,
    row: Expr,
    *,
    prefetched: Expr,
) -> list[Operation]:
    """With `row` for that variable, or in a prefetch the other. `values` grows."""
    copies = [op.clone(values) for op in ops]
    for op in (op for copy in copies for op in copy.walk() if isinstance(op, Op)):
        substitute([op], {name: prefetched if isinstance(op, PrefetchOp) else row})
    return copies
