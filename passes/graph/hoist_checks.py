"""Makes a check once before a loop, if its first and last iterations decide it for all the others.

A loop that would fail must still run up to the failure, so a second copy keeps its checks.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.control import ControlOp, IfOp, LoopOp, is_check, make_if
from opc.dialects.expr import Condition, Expr, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, YieldOp
from opc.passes.analysis.bounds import Bounds, ranges_in
from opc.passes.base import FunctionPass, move


@dataclass(frozen=True)
class HoistChecks(FunctionPass):
    """Gives a loop a version without its checks on sizes, for when none of them can fail."""

    name = "hoist-checks"

    def run(self, func: FuncOp) -> None:
        pending, facts = [func.block], func.facts()
        while pending:
            for op in [op for op in pending.pop().ops if isinstance(op, ControlOp)]:
                if isinstance(op, LoopOp):
                    _version(op, facts)
                pending += op.bodies


def _checks(loop: LoopOp) -> Iterator[tuple[IfOp, list[str]]]:
    """Those that every iteration makes, each with the indices of the loops around it."""
    for op in loop.block.ops:
        if isinstance(op, LoopOp):
            yield from ((check, [loop.index.data, *names]) for check, names in _checks(op))
        elif isinstance(op, IfOp) and op.that and is_check(op):
            yield op, [loop.index.data]


def _for_all(check: IfOp, indices: list[str], loop: LoopOp, facts: Facts) -> list[Condition] | None:
    """What makes it pass in every iteration, in the names from around the loop."""
    inner, found = ranges_in(loop), []
    bounds = Bounds({name: inner[name] for name in indices}, facts)
    for condition in check.that.data if check.that else ():
        for slack in [condition.slack, *[-condition.slack] * (condition.relation == "==")]:
            worst = bounds.upper(-slack)
            if worst is None or not worst.names.isdisjoint(inner) or _may_wrap(worst, facts):
                return None
            found.append(at_least(-worst, 0))
    return None if any(facts.decide(condition) is False for condition in found) else found


def _may_wrap(expr: Expr, facts: Facts) -> bool:
    """A number from data may have any 64 bits, and only one by itself is compared exactly."""
    wild = expr.names & facts.signed
    return len(wild) > 1 or any(
        (expr.linear_in(name) or (None,))[0] not in (1, -1) for name in wild
    )


def _version(loop: LoopOp, facts: Facts) -> None:
    found = {check: _for_all(check, names, loop, facts) for check, names in _checks(loop)}
    conditions = {c: None for each in found.values() for c in each or () if not facts.decide(c)}
    if conditions and not loop.counted:
        slow, place = loop.clone(), InsertPoint.before(loop)
        bodies = (
            Block([end := YieldOp.make(slow.results)]),
            Block([slow, YieldOp.make(slow.results)]),
        )
        Rewriter.insert_op(choice := make_if(list(conditions), *bodies, at=loop.location), place)
        for old, new in zip(loop.results, choice.results, strict=True):
            old.replace_all_uses_with(new)
        move(loop, InsertPoint.before(end))
        end.operands = loop.results
    for check, needed in found.items():
        if needed is not None and not (loop.counted and any(c in conditions for c in needed)):
            Rewriter.erase_op(check)
