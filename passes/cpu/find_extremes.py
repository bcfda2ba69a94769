"""A search that carries an index beside its best value waits several cycles for each step.

A row that is in memory is sooner read twice: for its extreme, and then up to the first element that
equals it, where `exit_early.py` ends the loop.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.base import ArrayOp
from opc.dialects.function import FuncOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import SEARCHES, ReduceOp
from opc.dialects.views import behind_views
from opc.passes.analysis.layouts import neighbour_along
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with
from opc.runtime.types.dtypes import U8

_SHORTEST, _LONGEST = 1 << 10, 1 << 18
"""The bytes in a row. A shorter one ends in too few steps, and a longer one leaves the cache."""


@dataclass(frozen=True)
class FindExtremes(FunctionPass):
    """Turns `argmax` into a maximum, and a search for the first element that equals it."""

    name = "find-extremes"

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, _FindExtreme(func, func.likely_values()))


@dataclass
class _FindExtreme(RewritePattern):
    func: FuncOp
    likely: dict[str, int]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReduceOp, rewriter: PatternRewriter) -> None:
        if op.kind.data not in SEARCHES or not self._gains(op, axis := op.axes.data[0]):
            return
        (x,) = operands_of(op, rewriter)
        is_extreme = x.apply("equal", x.reduce(SEARCHES[op.kind.data], [axis]))
        if x.dtype.kind == "f":  # Then the extreme is NaN too, and equals nothing.
            is_extreme |= x.apply("isnan")
        replace_with(op, is_extreme.cast(U8).reduce("argmax", [axis]), rewriter)

    def _gains(self, op: ReduceOp, axis: int) -> bool:
        given, source = op.inputs[0], behind_views(op.source).owner
        if isinstance(source, ArrayOp) and not isinstance(source, MatmulOp):
            return False
        if not _SHORTEST <= given.shape[axis].evaluate(self.likely) * given.dtype.size <= _LONGEST:
            return False
        return neighbour_along(self.func, op.source, axis, self.likely).is_next
