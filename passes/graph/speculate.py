"""Two ways to run an operation before it is known to be needed.

Either is right only for one that cannot fail, whatever the path that would have led to it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp, Op, enclosing
from opc.dialects.builder import Builder, Value
from opc.dialects.control import IfOp, LoopOp, RaiseOp, is_check, with_facts, yielded
from opc.dialects.custom import needs
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, YieldOp
from opc.dialects.indexed import IndexedOp
from opc.dialects.views import UpdateSliceOp, ViewOp
from opc.passes.analysis import costs
from opc.passes.base import FunctionPass, move
from opc.passes.graph.guard_sizes import requirements
from opc.passes.graph.simplify import Simplify
from opc.passes.graph.simplify_control import inline
from opc.runtime.types.dtypes import BOOL, F32

_WORTH_A_BRANCH = 24
"""What a wrong guess costs a processor, in operations."""
_SLOW = 10


def cannot_fail(op: Operation, facts: Facts) -> bool:
    if not isinstance(op, ArrayOp) or isinstance(op, IndexedOp) or needs(op):
        return False
    return all(facts.decide(condition) for condition in requirements(op))


def _innermost_first(func: FuncOp) -> list[tuple[Op, Facts]]:
    has_bodies = len(func.blocks()) > 1
    return [*with_facts(func.block, func.facts())][::-1] if has_bodies else []


@dataclass(frozen=True)
class HoistInvariants(FunctionPass):
    """Moves out of each loop the work that no iteration changes."""

    name = "hoist-invariants"

    def run(self, func: FuncOp) -> None:
        for loop, facts in _innermost_first(func):
            if isinstance(loop, LoopOp):
                _hoist(loop, facts)


def _hoist(loop: LoopOp, facts: Facts) -> None:
    changing: set[SSAValue] = set(loop.carried)
    names = {own.name for op in loop.walk() if isinstance(op, Op) for own in op.ranges()}
    for op in [op for op in loop.block.ops if isinstance(op, Op)]:
        is_fixed = all(expr.names.isdisjoint(names) for expr in op.expressions())
        if is_fixed and changing.isdisjoint(op.operands) and cannot_fail(op, facts):
            move(op, InsertPoint.before(loop))
        else:
            changing.update(op.results)


@dataclass(frozen=True)
class ConvertBranches(FunctionPass):
    """Computes both sides of a small branch, and selects."""

    name = "convert-branches"

    def run(self, func: FuncOp) -> None:
        has_changed = False
        for op, facts in _innermost_first(func):
            if isinstance(op, IfOp) and _is_small(op, facts):
                _convert(op)
                has_changed = True
            elif isinstance(op, IfOp) and op.that and _ignores_its_test(op, facts):
                op.operands, op.that = [_flag(op, Builder.replacing(op)).ssa], None
        if has_changed:  # The two sides often have much in common.
            Simplify().run(func)


def _ignores_its_test(branch: IfOp, facts: Facts) -> bool:
    """Then a flag will do, by which the lanes of a vector can go different ways."""
    ops = [pair for body in branch.bodies for pair in with_facts(body, facts)]
    is_safe = all(known.decide(c) for op, known in ops for c in requirements(op))
    is_in_loop = any(isinstance(op, LoopOp) for op in enclosing(branch))
    return is_in_loop and is_safe and not any(isinstance(op, RaiseOp) for op, _ in ops)


def _last_update(value: SSAValue, branch: IfOp) -> UpdateSliceOp | None:
    op = value.owner
    return op if isinstance(op, UpdateSliceOp) and op.parent_op() is branch else None


def _sides(branch: IfOp) -> list[tuple[SSAValue, SSAValue]]:
    return list(zip(yielded(branch.yes.block), yielded(branch.no.block), strict=True))


def _shared_update(yes: SSAValue, no: SSAValue, branch: IfOp) -> UpdateSliceOp | None:
    """One of the updates, if the two values are one array with at most the same part replaced."""
    first, second = (_last_update(x, branch) for x in (yes, no))
    if first and second:
        is_alike = first.properties == second.properties and first.inputs == second.inputs
        return first if is_alike and first.whole is second.whole else None
    update = first or second
    return update if update and update.whole in (yes, no) else None


def _is_slow_to_decide(branch: IfOp) -> bool:
    """A processor guesses past such a test. But a selected store holds up all that reads it."""
    pending, seen = list(branch.flag), set[SSAValue]()
    while pending:
        op = pending.pop().owner
        if isinstance(op, Op) and op.parent is branch.parent:
            if not isinstance(op, ArrayOp) or op.cost >= _SLOW:
                return True
            operands = () if isinstance(op, UpdateSliceOp) else op.operands
            pending += (x for x in operands if x not in seen)
            seen.update(operands)
    return False


def _is_small(branch: IfOp, facts: Facts) -> bool:
    selected, updated = [], set()
    for yes, no in _sides(branch):
        update = _shared_update(yes, no, branch)
        if update and update.whole in (yes, no) and _is_slow_to_decide(branch):
            return False
        selected.append(update.inputs[1] if update else array_of(yes))
        updated |= {x for x in (yes, no) if update and x.has_one_use()}
    if not all(costs.is_tiny(array.size) for array in selected):
        return False
    work = sum(array.size.offset for array in selected)
    for op in (op for body in branch.bodies for op in body.ops if not isinstance(op, YieldOp)):
        if isinstance(op, IfOp) and op.flag and is_check(op) and not op.captured():
            work += 1
            continue
        if not (isinstance(op, ArrayOp) and cannot_fail(op, facts)):
            return False
        if op.result not in updated:
            sizes = [x.size for x in (op.array, *op.inputs * (not isinstance(op, ViewOp)))]
            if not all(map(costs.is_tiny, sizes)):
                return False
            work += op.cost * max(size.offset for size in sizes)
    return bool(branch.chosen) and work <= _WORTH_A_BRANCH


def _convert(branch: IfOp) -> None:
    builder = Builder.replacing(branch)
    sides = [(yes, no, _shared_update(yes, no, branch)) for yes, no in _sides(branch)]
    parts = {
        x: own.part for pair in _sides(branch) for x in pair if (own := _last_update(x, branch))
    }
    flag = _flag(branch, builder)
    for body, is_skipped in zip(branch.bodies, (flag.apply("bitwise_invert"), flag), strict=True):
        for check in [op for op in body.ops if isinstance(op, IfOp)]:
            check.operands = [(Value(Builder.replacing(check), check.flag[0]) | is_skipped).ssa]
        inline(body, branch)

    def part_of(value: SSAValue, update: UpdateSliceOp) -> Value:
        if value in parts:
            return Value(builder, parts[value])
        shape = update.inputs[1].shape
        return Value(builder, value).slice(update.start.data, update.step.data, shape)

    chosen = []
    for yes, no, update in sides:
        if update is None:
            chosen.append(_select(flag, *builder.wrap([yes, no])).ssa)
        else:
            part = _select(flag, part_of(yes, update), part_of(no, update))
            whole = Value(builder, update.whole)
            chosen.append(whole.updated(part, update.start.data, update.step.data).ssa)
    Rewriter.replace_op(branch, (), chosen)
    for value in parts:
        if not value.first_use and isinstance(value.owner, Operation):
            Rewriter.erase_op(value.owner)


def _select(flag: Value, yes: Value, no: Value) -> Value:
    """`widen` has run already, and kernels compute no 16-bit floats."""
    if yes.dtype.is_half:
        return flag.where(yes.cast(F32), no.cast(F32)).cast(yes.dtype)
    return flag.where(yes, no)


def _flag(branch: IfOp, builder: Builder) -> Value:
    if not branch.that:
        return Value(builder, branch.flag[0])
    tests = (
        builder.size(c.left).apply(
            "equal" if c.relation == "==" else "greater_equal", builder.size(c.right)
        )
        for c in branch.that.data
    )
    return reduce(Value.__and__, tests, builder.full(True, BOOL))
