"""Lets threads share a deep matmul whose result is a tile or two, as a covariance matrix often is.

The runs depend on the sizes alone, so the result has the same bits on any number of threads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.expr import Expr
from opc.dialects.function import DEFAULT_HINT, FuncOp
from opc.dialects.matmul import MatmulOp, in_runs
from opc.passes.analysis.decoding import decoding
from opc.passes.analysis.layouts import back_to_windows
from opc.passes.analysis.scores import sinks_in
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with

_SMALL = 128
"""With more rows or columns, there are tiles enough."""

_WORTH_A_GUESS = 16
"""So many rows and columns repay two more kernels, where the depth has no hint."""

_SHORTEST_RUN = 1024
_FEWEST_RUNS, _MOST_RUNS = 8, 64
_MOST_SUMS = _MOST_RUNS * _SMALL * _SMALL


@dataclass(frozen=True)
class SplitDepth(FunctionPass):
    """Sums a matmul in runs of its depth, if its tiles alone would leave a CPU's threads idle."""

    name = "split-depth"

    def run(self, func: FuncOp) -> None:
        likely = func.likely_values()
        if any(isinstance(op, MatmulOp) and _run_length(op, likely) for op in func.walk()):
            apply_patterns(func, _SplitDepth(likely, sinks_in(func)))


@dataclass
class _SplitDepth(RewritePattern):
    likely: dict[str, int]
    whole: set[Operation]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MatmulOp, rewriter: PatternRewriter) -> None:
        if op not in self.whole and (run := _run_length(op, self.likely)):
            # Each run has a result to itself, which may be far larger than its hints say.
            size = op.array.size
            most = None if size.is_constant else Expr.of(_MOST_SUMS) // size
            replace_with(op, in_runs(*operands_of(op, rewriter), run=run, most=most), rewriter)


def _run_length(op: MatmulOp, likely: dict[str, int]) -> int | None:
    """One that divides the depth is best, since what is left over takes another kernel."""
    if op.array.size == 0:
        return None
    *batch, rows, columns = (size.evaluate(likely) for size in op.array.shape)
    if max(rows, columns) > _SMALL or math.prod(batch) >= _FEWEST_RUNS:
        return None
    # These are read in ways of their own, which a cut would hide.
    if any(map(back_to_windows, op.operands)) or decoding(op.right, likely):
        return None
    depth = op.depth.evaluate(likely)
    if depth < _FEWEST_RUNS * _SHORTEST_RUN:
        is_unknown = op.depth.name is not None and depth == DEFAULT_HINT
        return 2 * _SHORTEST_RUN if is_unknown and min(rows, columns) >= _WORTH_A_GUESS else None
    counts = range(min(depth // _SHORTEST_RUN, _MOST_RUNS), _FEWEST_RUNS - 1, -1)
    even = (count for count in counts if op.depth % count == 0)
    return depth // next(even, counts[0])
