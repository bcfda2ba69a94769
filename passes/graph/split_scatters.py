"""Lets threads share a long scatter that combines integers in a small table, as a histogram does.

Each run of the values goes into a table of its own, and those tables are then reduced. Integers
give the same result in any order. A GPU does without this, and adds them atomically.
"""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, product
from opc.dialects.function import FuncOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.reductions import COMBINERS, identity
from opc.passes.analysis import costs
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with

_MOST_RUNS = 64

_PER_CELL = 8
"""A run has at least this many values for each element of its table, which it has to clear."""


@dataclass(frozen=True)
class SplitScatters(FunctionPass):
    """Gives each run of a long integer scatter its own table."""

    name = "split-scatters"

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, _SplitScatter(func))


class _SplitScatter(RewritePattern):
    def __init__(self, func: FuncOp) -> None:
        self.func = func

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ScatterOp, rewriter: PatternRewriter) -> None:
        axis = next((k for k, size in enumerate(op.walked) if size != 1), None)
        if (kind := op.kind.data) == "set" or not op.array.dtype.is_integer or axis is None:
            return
        if axis not in op.axes.data and op.array.shape[axis] != 1:  # Threads share it already.
            return
        facts, length = self.func.facts(), op.walked[axis]
        shortest = facts.maximum(op.array.size * _PER_CELL, costs.ONE_THREAD)
        # An even number, since two threads would take as long over three runs as over four.
        runs = facts.floordiv(product(op.walked), shortest * 2) * 2
        runs = facts.minimum(runs, length, _MOST_RUNS)
        if runs.evaluate(self.func.likely_values()) < 2:
            return
        table, values, *indices = operands_of(op, rewriter)
        each = facts.floordiv(length, runs)

        def in_runs(x: Value) -> Value:
            if x.shape[axis] == 1:
                return x.reshape((ONE, *x.shape))
            shape = (runs, *x.shape[:axis], each, *x.shape[axis + 1 :])
            return x.narrow(axis, ZERO, runs * each).reshape(shape)

        def left_over(x: Value) -> Value:
            return x if x.shape[axis] == 1 else x.narrow(axis, runs * each, length - runs * each)

        private = table.builder.full(identity(kind, table.dtype), table.dtype, (runs, *table.shape))
        places = {k + 1: in_runs(at) for k, at in zip(op.axes.data, indices, strict=True)}
        merged = private.scatter(kind, in_runs(values), places).reduce(kind, [0])
        table = table.apply(COMBINERS[kind], merged.reshape(table.shape))
        if runs * each != length:
            table = table.scatter(kind, left_over(values), op.by_axis([*map(left_over, indices)]))
        replace_with(op, table, rewriter)
