"""Keeps in a variable what one iteration stores and the next one loads, as in `y[i] = f(y[i - 1])`.

The recurrence then no longer waits for memory, which takes longer than its sums. An element that
every iteration uses, as in `c[i, j] += ...`, is loaded once and stored once.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import takewhile

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Size, array_of
from opc.dialects.base import Op, enclosing
from opc.dialects.expr import ZERO, Expr
from opc.dialects.facts import Facts
from opc.dialects.kernel import AccessOp, IfOp, LoadOp, RepeatOp, ScratchOp, StoreOp
from opc.passes.analysis.bounds import ranges_in
from opc.passes.analysis.iterations import is_local
from opc.passes.loops.buffers import transfer


def carry_in_variables(root: Operation, facts: Facts) -> None:
    for loop in [op for op in root.walk() if isinstance(op, RepeatOp) and op.count]:
        inner = ranges_in(loop).keys() - {loop.index.data}
        inner |= {op.named.data for op in loop.walk() if isinstance(op, kernel.IndexOp)}
        if not any(isinstance(op, kernel.RaiseOp | kernel.StopAtFaultOp) for op in loop.walk()):
            _keep_fixed_elements(loop, facts)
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


def _is_outside(buffer: SSAValue, loop: RepeatOp) -> bool:
    if any(isinstance(use.operation, kernel.ViewOp) for use in buffer.uses):
        return False  # A call touches more than the element at its offset.
    return not (
        kernel.is_variable(buffer) or is_local(buffer, loop) or array_of(buffer).dtype.is_custom
    )


def _keep_fixed_elements(loop: RepeatOp, facts: Facts) -> None:
    """A test on sizes may be what keeps an access inside its array, but a flag never is."""
    assert loop.count is not None
    inside = facts.inside(kernel.loops_around(loop) | {loop.index.data: loop.count.data})
    changing = {
        n for op in loop.walk() if isinstance(op, Op) for n in (*op.variables(), *op.defines())
    }
    places: dict[SSAValue, dict[Expr, list[AccessOp]]] = defaultdict(lambda: defaultdict(list))
    for access in (x for x in kernel.accesses(loop) if _is_outside(x.buffer, loop)):
        places[access.buffer][access.offset.data].append(access)

    def is_always_inside(access: AccessOp) -> bool:
        around = takewhile(lambda op: op is not loop, enclosing(access))
        is_masked = isinstance(access, LoadOp) and access.mask
        return not is_masked and all(isinstance(op, kernel.BranchOp) and op.cell for op in around)

    for buffer, by_offset in places.items():
        size, stored = (
            array_of(buffer).dtype.real.size,
            [k for k, ops in by_offset.items() if any(map(kernel.is_write, ops))],
        )
        for offset, ops in by_offset.items():
            others = (k for k in (by_offset if offset in stored else stored) if k != offset)
            if offset.names.isdisjoint(changing) and all(map(is_always_inside, ops)):
                if all(_is_apart(offset - other, size, inside) for other in others):
                    variable = _loaded_before(loop, ops[0], offset, facts)
                    for op in ops:
                        op.operands[0], op.offset = variable, Size(ZERO)
                    if offset in stored:
                        last = transfer(variable, ZERO, buffer, offset, ops[0].part)
                        Rewriter.insert_op(_if_it_runs(loop, last, facts), InsertPoint.after(loop))


def _if_it_runs(loop: RepeatOp, ops: list[Operation], facts: Facts) -> list[Operation]:
    conditions = kernel.nonempty([loop.count.data] if loop.count else [], facts)
    return [IfOp.make(body=ops, that=conditions)] if conditions else ops


def _loaded_before(loop: RepeatOp, like: AccessOp, offset: Expr, facts: Facts) -> SSAValue:
    variable = ScratchOp.make(results=[like.element])
    first = transfer(like.buffer, offset, variable.buffer, ZERO, like.part)
    Rewriter.insert_op([variable, *_if_it_runs(loop, first, facts)], InsertPoint.before(loop))
    return variable.buffer


def _last_stored(load: LoadOp, loop: RepeatOp, facts: Facts) -> StoreOp | None:
    """The store that the iteration before made to that place, if no other can have followed it."""
    if not _is_outside(load.buffer, loop):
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
    first = load.offset.data.substitute({loop.index.data: 0})
    variable = _loaded_before(loop, load, first, facts)
    load.operands[0], load.offset = variable, Size(ZERO)
    Rewriter.insert_op(StoreOp.make([variable, store.value], offset=ZERO), InsertPoint.after(store))
