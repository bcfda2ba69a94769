"""An index is an `i64`, so a loop that compares one, as a mask does, would get half the lanes."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Array, array_of
from opc.dialects.base import ArrayOp, Op
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import ElementwiseOp
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import LaunchOp, launches, loops_around
from opc.dialects.sources import NEAR, SizeOp
from opc.passes.analysis.integers import index_expressions
from opc.passes.base import FunctionPass
from opc.runtime.types.dtypes import I32, I64


@dataclass(frozen=True)
class NarrowIndices(FunctionPass):
    """Compares indices in 32 bits."""

    name = "narrow-positions"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        facts, likely = func.facts(), func.likely_values()
        for launch in launches(func):
            if any(isinstance(op, SizeOp) for op in launch.walk()):
                _narrow(launch, facts, set(likely))


def _narrow(launch: LaunchOp, facts: Facts, sizes: set[str]) -> None:
    def is_index(op: SizeOp) -> bool:
        return op.array.dtype is I64 and op.value.data.names.isdisjoint(facts.signed)

    ops = [op for op in launch.walk() if isinstance(op, Op) and op.results]
    known, uses = index_expressions(ops, is_index), dict[SSAValue, set[str]]()
    for op in ops:
        names = {name for expr in op.expressions() for name in expr.names}
        uses[op.results[0]] = names.union(*(uses.get(x, ()) for x in op.operands)) - sizes
        if isinstance(op, ElementwiseOp) and op.inputs[0].dtype is I64:
            if op.row.predicate and uses[op.result]:
                op.operands = _narrowed(op, known, uses, facts) or op.operands
    for old in reversed(list(launch.walk())):
        if isinstance(old, ArrayOp) and old.result in known and not old.result.uses:
            Rewriter.erase_op(old)


def _narrowed(
    op: ElementwiseOp, known: dict[SSAValue, Expr], uses: dict[SSAValue, set[str]], facts: Facts
) -> list[SSAValue] | None:
    """Operands of type `i32` that compare in the same way."""
    builder, (a, b) = Builder.replacing(op), op.operands

    def near(value: Expr) -> SSAValue:
        return builder.make(SizeOp, (), Array(I32), value=value).ssa

    if a in known and b in known:
        return [near(known[a] - known[b]), builder.full(0, I32).ssa]
    # A number from memory, such as a label, is worth converting if it changes less often.
    index, number = (a, b) if a in known else (b, a)
    if index not in known or uses[index] <= uses.get(number, uses[index]):
        return None
    inside = facts.inside(loops_around(op))
    if not (inside.nonnegative(known[index]) and inside.nonnegative(NEAR - 1 - known[index])):
        return None
    source = number.owner
    assert isinstance(source, Op) and source.parent and array_of(number).dtype is I64
    wide = Value(Builder(source.parent, source.next_op, op.location), number)
    pair = [near(known[index]), wide.apply("maximum", -1).apply("minimum", NEAR).cast(I32).ssa]
    return pair if index is a else pair[::-1]
