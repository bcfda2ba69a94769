"""Leaves loops and branches with only the values that they need to carry."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, BlockArgument, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import array_of
from opc.dialects.base import Op, PureOp, statements
from opc.dialects.builder import Builder, Value
from opc.dialects.control import BindOp, ControlOp, IfOp, LoopOp, make_if, make_loop, yielded
from opc.dialects.expr import product
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, YieldOp
from opc.dialects.sources import FullOp
from opc.dialects.views import ReshapeOp
from opc.passes.base import FunctionPass


@dataclass(frozen=True)
class SimplifyControl(FunctionPass):
    """Folds decided branches, and drops what loops and branches pass on unchanged or unused."""

    name = "simplify-control"

    def run(self, func: FuncOp) -> None:
        if not (ops := [op for op in statements(func.block) if isinstance(op, ControlOp | BindOp)]):
            return
        facts = func.facts()
        for op in reversed(ops):
            if isinstance(op, IfOp):
                _fold_branch(op, facts)
            elif isinstance(op, LoopOp):
                _bypass_unchanged(op)
                _bypass_constants(op)
                _collect_reshaped(op)
        _erase_dead(func)


def inline(body: Block, op: ControlOp) -> Sequence[SSAValue]:
    """Moves a body in front of its operation, and gives what it yielded."""
    values = list(yielded(body))
    assert body.last_op is not None
    body.erase_op(body.last_op)
    Rewriter.inline_block(body, InsertPoint.before(op))
    return values


def _truth(value: SSAValue) -> bool | None:
    return bool(value.owner.scalar()) if isinstance(value.owner, FullOp) else None


def _fold_branch(op: IfOp, facts: Facts) -> None:
    outcomes = {facts.decide(c) for c in op.that.data} if op.that else {_truth(op.flag[0])}
    if False in outcomes or None not in outcomes:
        taken = op.no.block if False in outcomes else op.yes.block
        # A name that the body binds might be in use around it.
        if not any(True for inner in statements(taken) for _ in inner.defines()):
            Rewriter.replace_op(op, (), inline(taken, op))
            return
    for result, yes, no in zip(op.results, *map(yielded, op.bodies), strict=True):
        if yes is no:
            result.replace_all_uses_with(yes)


def _bypass_unchanged(op: LoopOp) -> None:
    for position, first in enumerate(op.initial):
        if op.following[position] in (op.carried[position], first):
            op.carried[position].replace_all_uses_with(first)
            op.final[position].replace_all_uses_with(first)


def _bypass_constants(op: LoopOp) -> None:
    """A scalar that each iteration sets to one constant only tells whether there was any."""
    if op.limit is None or op.is_conditional:
        return
    for first, following, last in zip(op.initial, op.following, op.final, strict=False):
        if last.uses and not array_of(last).rank and isinstance(full := following.owner, FullOp):
            builder = Builder.replacing(op)
            has_run = builder.size(op.limit).apply("greater", 0)
            found = has_run.where(builder.remake(full, [], full.array), Value(builder, first))
            last.replace_all_uses_with(found.ssa)


def _collect_reshaped(op: LoopOp) -> None:
    """A stack whose rows have their last shape can be a result, with no copy."""
    end = op.block.last_op
    assert end is not None
    for stack in op.final[len(op.initial) :]:
        if isinstance(reshape := stack.get_user_of_unique_use(), ReshapeOp):
            old, new = array_of(stack).shape, reshape.array.shape
            if old[:1] == new[:1] and product(old[1:]) == product(new[1:]):
                row = Value(Builder.replacing(end), end.operands[stack.index]).reshape(new[1:])
                end.operands[stack.index] = row.ssa
                rows = Rewriter.replace_value_with_new_type(stack, reshape.result.type)
                Rewriter.replace_op(reshape, (), [rows])


def _is_conditional(op: LoopOp) -> bool:
    if op.limit is None or not op.is_conditional:
        return op.is_conditional
    return not (_truth(op.initial[0]) and _truth(op.following[0]))


def _erase_dead(func: FuncOp) -> None:
    """A value is dead until something with an effect needs it, so that a dead cycle goes too."""
    ops = list(statements(func.block))
    live = _live(func)
    for op in reversed(ops):
        if op not in live and not isinstance(op, YieldOp):
            Rewriter.erase_op(op, safe_erase=False)
    for op in reversed(ops):
        if op in live and isinstance(op, ControlOp):
            _keep_only(op, live)


def _live(func: FuncOp) -> set[object]:
    """Operations and values."""
    definers: dict[str, list[object]] = defaultdict(list)
    pending: list[object] = []
    for op in statements(func.block):
        for name in op.defines():
            definers[name].append(op)
        may_go = isinstance(op, PureOp | BindOp | YieldOp)
        if op.has_effects if isinstance(op, ControlOp) else not may_go:
            pending.append(op)
    live: set[object] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += _needed_by(item, definers)
    return live


def _needed_by(item: object, definers: dict[str, list[object]]) -> Iterator[object]:
    if isinstance(item, Op):
        yield from (op for e in item.expressions() for name in e.names for op in definers[name])
        if not isinstance(item, LoopOp):
            yield from item.operands
        elif _is_conditional(item):
            yield item.carried[0]
    elif isinstance(item, OpResult):
        yield item.op
        if isinstance(item.op, ControlOp):
            yield from (yielded(body)[item.index] for body in item.op.bodies)
        if isinstance(item.op, LoopOp) and item.index < len(item.op.initial):
            yield item.op.carried[item.index]
    elif isinstance(item, BlockArgument) and isinstance(loop := item.block.parent_op(), LoopOp):
        yield from (loop.initial[item.index], loop.following[item.index], loop.final[item.index])


def _keep_only(op: ControlOp, live: set[object]) -> None:
    kept = [result.index for result in op.results if result in live]
    if len(kept) == len(op.results):
        return
    bodies = [region.detach_block(0) for region in op.regions]
    for body in bodies:
        assert body.last_op is not None
        body.last_op.operands = [yielded(body)[k] for k in kept]
        for argument in [x for x in body.args if x.index not in kept]:
            body.erase_arg(argument, safe_erase=False)
    if isinstance(op, LoopOp):
        new: ControlOp = make_loop(
            op.index.data,
            op.limit,
            [x for k, x in enumerate(op.initial) if k in kept],
            bodies[0],
            is_conditional=op.is_conditional and 0 in kept,
            counted=op.counted.data if op.counted else None,
            at=op.location,
        )
    else:
        assert isinstance(op, IfOp)
        new = make_if(op.that.data if op.that else op.flag[0], *bodies, at=op.location)
    results = dict(zip(kept, new.results, strict=True))
    Rewriter.replace_op(op, new, [results.get(k) for k in range(len(op.results))], safe_erase=False)
