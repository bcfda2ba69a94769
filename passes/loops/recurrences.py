"""Keeps in a variable what one iteration stores and the next one loads, as in `y[i] = f(y[i - 1])`.

The store stays. But the recurrence no longer waits for memory, which takes longer than its sums.
"""

from __future__ import annotations

from itertools import takewhile

from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.expr import ZERO, Expr
from opc.dialects.facts import Facts
from opc.dialects.kernel import IfOp, LoadOp, RepeatOp, ScratchOp, StoreOp
from opc.passes.analysis.bounds import ranges_in


def carry_in_variables(root: Operation, facts: Facts) -> None:
    for loop in [op for op in root.walk() if isinstance(op, RepeatOp) and op.count]:
        inner = ranges_in(loop).keys() - {loop.index.data}
        inner |= {op.named.data for op in loop.walk() if isinstance(op, kernel.IndexOp)}
        # These are sure to be reached, and so may be loaded before the loop.
        for load in list(
            takewhile(lambda op: not isinstance(op, kernel.Statement), loop.block.ops)
        ):
            if (
                isinstance(load, LoadOp)
                and not load.mask
                and load.offset.data.names.isdisjoint(inner)
            ):
                if store := _last_stored(load, loop, facts):
                    _carry(load, store, loop, facts)


def _last_stored(load: LoadOp, loop: RepeatOp, facts: Facts) -> StoreOp | None:
    """The store that the iteration before made to that place, if no other can have followed it."""
    if (
        kernel.is_variable(load.buffer)
        or load.element.dtype.is_custom
        or loop.is_ancestor(load.buffer.owner)
    ):
        return None
    name, size = loop.index.data, load.element.dtype.size
    ahead = load.offset.data.substitute({name: Expr.of(name) + 1})
    stores = [x for x in kernel.accesses(loop) if x.buffer is load.buffer and kernel.is_write(x)]
    found = [x for x in stores if x.parent is loop.block and x.offset.data == ahead]
    if not found or not isinstance(last := found[-1], StoreOp):
        return None
    assert loop.count is not None
    inside = facts.inside(kernel.loops_around(loop) | {name: loop.count.data})
    for other in (x for x in stores if x not in found):
        gaps = (other.offset.data - offset for offset in (ahead, load.offset.data))
        if other.parent is not loop.block or not all(_is_apart(gap, size, inside) for gap in gaps):
            return None
    return last if all(load.is_before_in_block(x) for x in found) else None


def _is_apart(gap: Expr, size: int, facts: Facts) -> bool:
    return gap.names <= facts.extents.keys() and (
        facts.nonnegative(gap - size) or facts.nonnegative(-gap - size)
    )


def _carry(load: LoadOp, store: StoreOp, loop: RepeatOp, facts: Facts) -> None:
    assert loop.count is not None
    variable = ScratchOp.make(results=[load.element])
    offset = load.offset.data.substitute({loop.index.data: 0})
    first = LoadOp.make([load.buffer], [load.element], offset=offset)
    start: list[Operation] = [first, StoreOp.make([variable.buffer, first.result], offset=ZERO)]
    if conditions := kernel.nonempty([loop.count.data], facts):
        start = [IfOp.make(body=start, that=conditions)]
    Rewriter.insert_op([variable, *start], InsertPoint.before(loop))
    Rewriter.replace_op(load, LoadOp.make([variable.buffer], [load.element], offset=ZERO))
    Rewriter.insert_op(
        StoreOp.make([variable.buffer, store.value], offset=ZERO), InsertPoint.after(store)
    )
