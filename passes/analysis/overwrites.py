"""Which arrays a program would like to update in place, and which reads stand in the way.

The IR is pure, so nothing here changes a result: where advice is not taken, an array is copied.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from itertools import chain

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.control import BindOp, ControlOp, LoopOp, RaiseOp
from opc.dialects.elementwise import PointwiseOp, broadcast_index
from opc.dialects.expr import Index
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, FusionOp
from opc.dialects.gufunc import GufuncOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.views import UpdateSliceOp, ViewOp
from opc.passes.analysis import costs
from opc.passes.analysis.dependences import meet_only_in_step, never_meet
from opc.passes.analysis.domain import Point

Update = UpdateSliceOp | ScatterOp


def overwritten_by(op: Operation) -> list[SSAValue]:
    """The arrays whose memory it, or anything in it, can take over. A tiny one is not worth it."""
    found: list[SSAValue] = []
    for inner in op.walk() if isinstance(op, ControlOp) else [op]:
        if isinstance(inner, Update):
            found.append(inner.operands[0])
        elif isinstance(inner, LoopOp):
            found += inner.initial
    return [value for value in found if not costs.is_tiny(array_of(value).size)]


def _readers(update: Update, in_memory: Container[SSAValue]) -> set[SSAValue]:
    """The array, and those values that the update would compute from it on the spot."""
    whole, reached = update.operands[0], {update.operands[0]}
    seen, ops = set[SSAValue](), list[ArrayOp]()
    stack = [(value, False) for value in update.operands[1:]]
    while stack:
        value, is_ready = stack.pop()
        op = value.owner
        if is_ready:
            assert isinstance(op, ArrayOp)
            ops.append(op)
        elif value not in seen and value is not whole and value not in in_memory:
            seen.add(value)
            if (
                isinstance(op, ArrayOp)
                and op.parent is update.parent
                and not isinstance(op, Update)
            ):
                stack += [(value, True), *((x, False) for x in op.operands)]
    for op in ops:
        if not reached.isdisjoint(op.operands):
            reached.add(op.result)
    return reached


def hazards(
    update: Update, in_memory: Container[SSAValue], facts: Facts, likely: Mapping[str, int]
) -> Iterator[SSAValue]:
    """What must be stored first, if the update is not to overwrite elements that it still needs."""
    readers = _readers(update, in_memory)
    if isinstance(update, ScatterOp):
        yield from (x for x in update.operands[1:] if x in readers)
        return
    whole = Point.covering(update.inputs[1].shape, facts, likely)
    domain, elements = whole.domain, whole.domain.size.evaluate(likely)
    target, loops = update.target_index(whole.index, domain.facts), domain.extents
    pending: list[tuple[SSAValue, Index, SSAValue]] = [(update.part, whole.index, update.part)]
    seen = set(pending)
    while pending and loops:
        value, index, first = pending.pop()
        op, operands = value.owner, list[tuple[SSAValue, Index]]()
        if value not in readers:
            continue
        if value is update.whole:
            if not meet_only_in_step(target, index, loops):
                if not never_meet(target, loops, index, loops, facts):
                    yield first
            continue
        is_less = array_of(value).size.evaluate(likely) < elements
        if first is update.part and (is_less or isinstance(op, ReduceOp | MatmulOp)):
            first = value
        if isinstance(op, ViewOp):
            operands = [(op.source, op.source_index(index, domain.facts))]
        elif isinstance(op, PointwiseOp) and len(seen) < costs.KERNEL_SIZE:
            operands = [(x, broadcast_index(index, array_of(x).shape)) for x in op.operands]
        else:
            yield first
        for step in ((x, at, first) for x, at in operands):
            if step not in seen:
                seen.add(step)
                pending.append(step)


def has_statements(func: FuncOp) -> bool:
    """Whether it is more than a formula, and so must run in order and update in place."""
    kinds = ControlOp | BindOp | RaiseOp | UpdateSliceOp | GufuncOp
    updated = {func.block.args[position] for position in func.returns.updated}
    ops = (op.block.ops if isinstance(op, FusionOp) else [op] for op in func.block.ops)
    return any(
        isinstance(op, kinds) or (isinstance(op, ScatterOp) and op.operands[0] in updated)
        for op in chain.from_iterable(ops)
    )


def is_read_after(update: Update) -> bool:
    """Whether the old elements are still needed, in a later statement or a later iteration."""
    block, pending = update.parent, [update.operands[0]]
    owner = pending[0].owner
    home = owner if isinstance(owner, Block) else owner.parent
    if home is not block and isinstance(update.parent_op(), LoopOp):
        return True
    assert block is not None
    while pending:
        for user in (use.operation for use in pending.pop().uses):
            statement = block.find_ancestor_op_in_block(user)
            if statement is not None and _precedes(update, statement):
                return True
            if isinstance(user, ViewOp) and user.array.size == update.array.size:
                pending.append(user.result)
    return False


def _precedes(first: Operation, second: Operation) -> bool:
    """In one block. It looks both ways, so it costs their distance and not the block's length."""
    ahead: Operation | None = first.next_op
    behind: Operation | None = first
    while ahead is not second and behind is not second:
        ahead, behind = ahead and ahead.next_op, behind and behind.prev_op
    return ahead is second
