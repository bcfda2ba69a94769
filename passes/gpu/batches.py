"""Issues the loads of several steps of a sweep before any of them is used.

Unrolling is not enough. A vendor's compiler moves no load across the test for the row's end, nor
across a store that might overlap it, so each load would be waited for in turn.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Array, array_of
from opc.dialects.expr import Expr
from opc.dialects.kernel import (
    AccumulateOp,
    ForOp,
    IndexOp,
    LoadOp,
    LoopOp,
    ReduceOp,
    ScratchOp,
    StoreOp,
    is_scratch,
)
from opc.passes.analysis.loop_costs import inside
from opc.passes.gpu.plan import power_of_two_above
from opc.passes.gpu.registers import reload, words

_MOST_STEPS = 8

_MOST_WORDS = 24
"""The registers that a batch may fill."""


def early_loads(sweep: LoopOp) -> list[LoadOp]:
    """Those from memory that need nothing which their step does before them."""
    if isinstance(sweep, ReduceOp) and sweep.accumulators[0].is_search:
        return []  # The best of each batch would have to be a value and an index.
    found, stored, indices = [], set[SSAValue](), set[str]()
    for op in inside(sweep):
        if isinstance(op, StoreOp):
            stored.add(op.buffer)
        elif isinstance(op, IndexOp):
            indices.add(op.named.data)
        elif isinstance(op, LoadOp) and op.parent is sweep.block and op.element.dtype.fits_lane:
            is_ready = all(indices.isdisjoint(expr.names) for expr in op.expressions())
            if is_ready and op.buffer not in stored and not is_scratch(op.buffer):
                found.append(op)
    return found


def batch_steps(loads: Sequence[LoadOp], lanes: int) -> int:
    """A power of two, which is 1 if one step loads enough by itself."""
    each = lanes * sum(words(load.result, lanes) for load in loads)
    return min(power_of_two_above(_MOST_WORDS // each + 1) // 2 or 1, _MOST_STEPS)


def load_ahead(sweep: LoopOp, loads: Sequence[LoadOp], lanes: int) -> list[ScratchOp | ForOp]:
    """Moves the loads of a sweep over steps and lanes into one that goes before it."""
    (step, steps), (lane, _) = sweep.over.data
    loading = ForOp.make(body=(), over=sweep.over.data, lanes=lanes, unroll=steps.offset)
    made: list[ScratchOp | ForOp] = []
    for load in loads:
        dtype, name = load.element.dtype, load.buffer.name_hint
        made.append(scratch := ScratchOp.make(results=[Array(dtype, (steps * lanes,))]))
        scratch.buffer.name_hint = name and f"{name}_batch"
        offset = (Expr.of(step) * lanes + Expr.of(lane)) * dtype.size
        reload([load], scratch.buffer, offset)
        store = StoreOp.make([scratch.buffer, load.result], offset=offset, aligned=True)
        loading.block.add_ops([sweep.block.detach_op(load), store])
    Rewriter.insert_op([*made, loading], InsertPoint.before(sweep))
    return [*made, loading]


def repeat(ahead: Sequence[ScratchOp | ForOp], sweep: LoopOp, name: str, count: Expr) -> LoopOp:
    """Puts a batch in a loop over all of them. A reduction then reduces the batches' results."""
    outer: LoopOp = ForOp.make(body=(), over=((name, count),))
    last: list[AccumulateOp] = []
    if isinstance(sweep, ReduceOp):
        (result,), kind = sweep.results, sweep.accumulators[0].kind.data
        outer = ReduceOp.make(
            results=[array_of(result)], at=sweep.location, body=(), over=((name, count),)
        )
        result.replace_all_uses_with(outer.results[0])
        last.append(AccumulateOp.make([result], [array_of(result)], at=sweep.location, kind=kind))
    Rewriter.insert_op(outer, InsertPoint.after(sweep))
    assert outer.parent is not None
    outer.block.add_ops([*map(outer.parent.detach_op, (*ahead, sweep)), *last])
    return outer
