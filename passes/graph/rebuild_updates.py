"""An update of most of an array is often better done by making the whole anew.

As a concat it fuses with what makes the array and what reads it, and a stencil reads the old
elements while it writes the new, in one pass. A loop then swaps the two buffers.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.rewriter import Rewriter

from opc.dialects.base import ArrayOp, statements
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ZERO, Expr, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.sources import ConstantOp
from opc.dialects.views import UpdateSliceOp
from opc.passes.analysis.overwrites import Update, hazards, is_read_after
from opc.passes.base import FunctionPass
from opc.passes.graph.simplify import Simplify


@dataclass(frozen=True)
class RebuildUpdates(FunctionPass):
    """Turns an `update_slice` into concats, where it is large and cannot simply be stored."""

    name = "rebuild-updates"

    def run(self, func: FuncOp) -> None:
        if not (updates := [op for op in statements(func.block) if isinstance(op, UpdateSliceOp)]):
            return
        facts, likely, given = func.facts(), func.likely_values(), func.names().keys()
        for op in updates:
            sizes = (*op.start.data, *op.inputs[1].shape)
            if set(op.step.data) <= {1} and all(size.names <= given for size in sizes):
                if _gains(op, facts, likely):
                    whole, part = Builder.replacing(op).wrap(op.operands)
                    Rewriter.replace_op(op, (), [_embed(whole, part, op.start.data, facts).ssa])
        Simplify().run(func)


def _gains(op: UpdateSliceOp, facts: Facts, likely: dict[str, int]) -> bool:
    whole, part = (array.size.evaluate(likely) for array in op.inputs)
    if 2 * part < whole:
        return False
    source = op.whole.owner
    is_computed = isinstance(source, ArrayOp) and not isinstance(source, Update | ConstantOp)
    return is_computed or is_read_after(op) or op.part in hazards(op, (), facts, likely)


def _embed(
    whole: Value, part: Value, starts: tuple[Expr, ...], facts: Facts, axis: int = 0
) -> Value:
    """`whole` with `part` in it. The two are alike on the axes before this one."""
    if axis == whole.rank:
        return part
    start, length, size = starts[axis], part.shape[axis], whole.shape[axis]
    if length == size:
        return _embed(whole, part, starts, facts, axis + 1)
    if not facts.decide(at_least(length, 1)):  # An empty slice may start anywhere.
        start = facts.minimum(facts.maximum(start, 0), size - length)
    pieces = [
        whole.narrow(axis, ZERO, start),
        _embed(whole.narrow(axis, start, length), part, starts, facts, axis + 1),
        whole.narrow(axis, start + length, size - start - length),
    ]
    return whole.builder.concat([x for x in pieces if x.shape[axis] != 0] or pieces, axis, size)
