"""Loops and branches in C, as far as the host plan and a kernel print them alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import Block

from opc.compiler.emit.writer import Writer
from opc.dialects import kernel
from opc.dialects.base import source_line
from opc.dialects.expr import ZERO, Condition, Expr
from opc.dialects.function import FuncOp
from opc.runtime.compiled.interface import Failure

_RAISED = 2
"""`OPC_RAISED`, for kernels that do not include the runtime's header."""


def failure(op: kernel.RaiseOp) -> Failure:
    return Failure(op.error.data, op.message.data if op.message else "", source_line(op))


def failures(func: FuncOp) -> dict[Failure, int]:
    """Each error that the function may raise, with its fault."""
    ops = func.walk() if func.returns.in_place else ()
    distinct = dict.fromkeys(failure(op) for op in ops if isinstance(op, kernel.RaiseOp))
    return {each: fault for fault, each in enumerate(distinct, _RAISED)}


@contextmanager
def repeat(out: Writer, op: kernel.RepeatOp) -> Iterator[None]:
    name = out.names.define(op.index.data, op.index.data)
    test, facts = "", out.facts
    if op.count:
        test, facts = (
            f" {name} < {out.expr(op.count.data)}",
            facts.inside({op.index.data: op.count.data}),
        )
    with out.block(
        f"for ({'' if op.count else 'OPC_UNUSED '}i64 {name} = 0;{test}; {name}++)", facts
    ):
        yield


def branch(out: Writer, op: kernel.BranchOp, cell: str, emit: Callable[[Block], None]) -> None:
    """`cell` is the C for the cell's value, if it tests one."""
    yes, no = op.yes.block, op.no.block
    conditions = op.that.data if op.that else ()
    test = (
        cell
        or _in_range(out, conditions)
        or out.all_of(_without_overflow(out, c) for c in conditions)
        or "1"
    )
    if not yes.ops:
        with out.block(f"if (!({test}))"):
            emit(no)
        return
    with out.block(f"if ({test})", out.facts.given(*conditions)):
        emit(yes)
    if no.ops:
        with out.block("else"):
            emit(no)


def _in_range(out: Writer, conditions: Sequence[Condition]) -> str:
    """One comparison for `0 <= k < n`, which is the one that `opc_wrapped` has made already."""
    if len(conditions) != 2 or any(condition.relation != ">=" for condition in conditions):
        return ""
    index, length = conditions[0].slack, conditions[0].slack + conditions[1].slack + 1
    if index.name and index.name not in length.names and out.facts.nonnegative(length):
        return f"(u64){out.operand(index)} < (u64){out.operand(length)}"
    return ""


def _without_overflow(out: Writer, condition: Condition) -> Condition:
    """Data may give a name any 64 bits, so nothing is added to it before it is compared.

    With several such names the difference may wrap, but then an index wraps in just the same way.
    """
    slack = condition.slack
    if not (wild := slack.names & out.facts.signed):
        return condition
    slope, rest = (len(wild) == 1 and slack.linear_in(min(wild))) or (ZERO, ZERO)
    name = Expr.of(min(wild))
    sides = (name, -rest) if slope == 1 else (rest, name) if slope == -1 else (slack, ZERO)
    return Condition(sides[0], condition.relation, sides[1])


def bind(out: Writer, op: kernel.BindOp, value: str) -> None:
    if op.wrap:
        value = f"opc_wrapped({value}, {out.expr(op.wrap.data)})"
    if op.clamp:
        value = f"opc_min(opc_max({value}, 0), {out.expr(op.clamp.data)})"
    out.line(f"OPC_UNUSED const i64 {out.names.define(op.named.data, op.named.data)} = {value};")
