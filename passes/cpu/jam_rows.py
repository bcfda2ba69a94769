"""Unroll and jam: several rows go through each of their sweeps in one loop.

A light sweep waits for memory, and a processor fetches several rows at once faster than one. Rows
that are accumulated into another, as in `v @ a`, also load and store that one only once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Int, array_of
from opc.dialects.base import ArrayOp
from opc.dialects.expr import Expr, at_least, equal, product
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccumulateOp,
    Axes,
    ForOp,
    IfOp,
    LoadOp,
    ParallelOp,
    PrefetchOp,
    ReduceOp,
    StoreOp,
    accesses,
    is_scratch,
    launches,
    loops_around,
)
from opc.passes.analysis.loop_costs import inside
from opc.passes.base import FunctionPass
from opc.passes.cpu.pair_rows import copies_at

_MOST_COST = 12
"""Of one step of each sweep. With more, arithmetic sets the pace."""

_MOST_COST_OF_TOTALS = 32
"""The same where a step only adds to totals in memory, whose loads and stores it then saves."""

_ROWS = 4
"""At a time. Where none has an accumulator of its own, twice as many."""

_MOST_ACCUMULATORS = 8

_FEWEST_ROWS = 32
_LONG_ROW = 4096
_LARGE = 12 << 20
"""For parallel rows, the bytes in one and in all. They decide bits, so they suit no one cache."""

_WORTH_COMPILING = 1 << 16
"""The bytes of all the rows that are accumulated."""

_Sweep = ForOp | ReduceOp


@dataclass(frozen=True)
class JamRows(FunctionPass):
    """Sweeps several rows in one loop, where memory sets the pace."""

    name = "jam-rows"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        facts, likely = func.facts(), func.likely_values()
        for launch in (launch for launch in launches(func) if not launch.inlined):
            for rows in [op for op in launch.walk() if isinstance(op, ForOp | ParallelOp)]:
                if not _has_light_sweeps(rows):
                    continue
                each, whole = _bytes_read(rows, likely)
                if isinstance(rows, ParallelOp):
                    if each >= _LONG_ROW and whole >= max(_LARGE, _FEWEST_ROWS * each):
                        _jam_parallel(rows, facts)
                elif whole >= _WORTH_COMPILING and _accumulates(rows):
                    _jam_serial(rows, facts.inside(loops_around(rows)))


def _sweeps(rows: ForOp | ParallelOp) -> list[_Sweep]:
    return [op for op in rows.block.ops if isinstance(op, _Sweep)]


def _has_light_sweeps(rows: ForOp | ParallelOp) -> bool:
    """Whether it holds light vector sweeps along memory, and only arithmetic between them."""
    sweeps = _sweeps(rows)
    if not sweeps or not rows.extents or (isinstance(rows, ParallelOp) and rows.slots):
        return False
    for op in inside(rows):
        if isinstance(op, LoadOp | StoreOp):
            is_plain = not (is_scratch(op.buffer) or op.element.dtype.is_custom)
            is_plain &= not (op.mask or op.narrow if isinstance(op, LoadOp) else op.stream)
        elif isinstance(op, AccumulateOp):
            is_plain = not op.is_search and op.dtype.kind in "fiu"
        elif isinstance(op, _Sweep):
            is_plain = op in sweeps and bool(op.lanes) and len(op.extents) == 1
            is_plain &= len(op.results) * _ROWS <= _MOST_ACCUMULATORS
        else:
            is_plain = isinstance(op, ArrayOp | PrefetchOp)
        if not is_plain:
            return False
    steps = [op for sweep in sweeps for op in sweep.block.ops]
    only_adds = isinstance(rows, ForOp) and len(sweeps) == 1
    most = _MOST_COST_OF_TOTALS if only_adds else _MOST_COST
    return sum(op.cost if isinstance(op, ArrayOp) else 1 for op in steps) <= most


def _bytes_read(rows: ForOp | ParallelOp, likely: dict[str, int]) -> tuple[int, int]:
    """Of one operand, in a row and in the whole launch."""
    sweep, row = _sweeps(rows)[0], rows.over.data[-1][0]
    ((name, extent),), around = sweep.over.data, loops_around(sweep)
    loads = (op for op in sweep.block.ops if isinstance(op, LoadOp) and op.stride(row) != 0)
    size = max((op.element.dtype.size for op in loads if op.is_contiguous(name)), default=0)
    sizes = likely | dict.fromkeys(around, 0)
    each = size * extent.evaluate(sizes)
    return each, each * product(around.values()).evaluate(sizes)


def _accumulates(rows: ForOp) -> bool:
    """Whether its rows meet only in the totals that one sweep keeps, element for element."""
    row, touched = rows.over.data[-1][0], list(accesses(rows))
    if rows.lanes or len(rows.extents) > 1:
        return False
    if any(row in sweep.over.data[0][1].names for sweep in _sweeps(rows)):
        return False
    stores = [op for op in touched if isinstance(op, StoreOp)]
    for store in stores:
        same = [op for op in touched if op.buffer is store.buffer]
        if any((op.parent, op.offset) != (store.parent, store.offset) for op in same):
            return False
        if store.stride(row) is None or (store.stride(row) == 0 and store.parent is rows.block):
            return False
    return any(store.stride(row) == 0 for store in stores)


def _jam_serial(rows: ForOp, facts: Facts) -> None:
    ((name, extent),), body = rows.over.data, list(rows.block.ops)
    count = _ROWS if any(sweep.results for sweep in _sweeps(rows)) else 2 * _ROWS
    _share_registers(rows, count)
    extent = facts.simplify(extent)
    first, rest = Expr.of(name) * count, extent % count
    loops = [ForOp.make(body=_jammed(body, name, first, count), over=((name, extent // count),))]
    if rest != 0:
        alone = _copy(body, name, extent - rest + Expr.of(name))
        loops.append(ForOp.make(body=alone, over=((name, rest),)))
    Rewriter.replace_op(rows, loops, ())


def _jam_parallel(rows: ParallelOp, facts: Facts) -> None:
    """The rows that fill no group are iterations of their own, as is a last run that is shorter."""
    (*outer, (name, extent)), body = rows.over.data, list(rows.block.ops)
    sweep, *others = _sweeps(rows)
    if others or not isinstance(sweep, ReduceOp):
        return
    ((column, length),), alike = sweep.over.data, extent
    if name in length.names:
        alike = facts.maximum(extent - 1, 0)
        length = length.substitute({name: 0})
        if not facts.inside({name: extent - 1}).decide(equal(sweep.over.data[0][1], length)):
            return
    _share_registers(rows, count := _ROWS)
    groups, index = alike // count, Expr.of(name)
    made = _jammed(body, name, index * count, count)
    next(op for op in made if isinstance(op, ReduceOp)).over = Axes(((column, length),))
    if groups * count != extent:
        alone, is_alone = _copy(body, name, index + groups * (count - 1)), at_least(index, groups)
        made = [
            IfOp.make(body=made, that=(is_alone.negated(),)),
            IfOp.make(body=alone, that=(is_alone,)),
        ]
    for op in reversed(body):
        rows.block.erase_op(op)
    rows.block.add_ops(made)
    rows.over = Axes((*outer, (name, extent - groups * (count - 1))))


def _share_registers(rows: ForOp | ParallelOp, count: int) -> None:
    """Unrolls each reduction less. A row that goes alone then rounds as the others do."""
    for loop in (op for op in _sweeps(rows) if isinstance(op, ReduceOp)):
        most = _MOST_ACCUMULATORS // count // len(loop.results)
        loop.unroll = Int(most) if loop.unroll and most > 1 else None


def _copy(body: Sequence[Operation], name: str, row: Expr) -> list[Operation]:
    return copies_at(body, {}, name, row, prefetched=row)


def _jammed(body: Sequence[Operation], name: str, first: Expr, count: int) -> list[Operation]:
    made: list[Operation] = []
    for copies in zip(*(_copy(body, name, first + k) for k in range(count)), strict=True):
        sweeps = [op for op in copies if isinstance(op, _Sweep)]
        made += [_joined(sweeps)] if sweeps else copies
    return made


def _joined(sweeps: Sequence[_Sweep]) -> Operation:
    first, results = sweeps[0], [x for sweep in sweeps for x in sweep.results]
    steps = [sweep.block.detach_op(op) for sweep in sweeps for op in list(sweep.block.ops)]
    joined = type(first).make(
        results=map(array_of, results), at=first.location, body=_forwarded(steps), over=()
    )
    joined.properties = first.properties
    for old, new in zip(results, joined.results, strict=True):
        old.replace_all_uses_with(new)
    return joined


def _forwarded(steps: list[Operation]) -> Iterator[Operation]:
    """A total stays in a register from row to row. So many streams need no prefetches either."""
    last = {(op.buffer, op.offset): op for op in steps if isinstance(op, StoreOp)}
    held: dict[object, SSAValue] = {}
    for op in steps:
        is_needed = not isinstance(op, PrefetchOp)
        if isinstance(op, StoreOp):
            held[op.buffer, op.offset] = op.value
            is_needed = last[op.buffer, op.offset] is op
        elif isinstance(op, LoadOp):
            op.prefetch = None
            value = held.setdefault((op.buffer, op.offset), op.result)
            if not (is_needed := value is op.result):
                op.result.replace_all_uses_with(value)
        if is_needed:
            yield op
        else:
            op.erase()
