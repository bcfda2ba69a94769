"""Cuts reductions into stages, each of which has enough threads for a GPU.

It takes the place of `split-reductions`, and differs from that in three ways. Axes that lie as one
are always merged. Rows are accumulated only where that leaves many runs, and other columns are
swept by teams. And the partial results are cut again, for as long as their columns are few.
"""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from opc.dialects.attributes import Flag, array_of
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, Expr, product
from opc.dialects.function import FuncOp
from opc.dialects.reductions import ReduceOp
from opc.passes.analysis import costs
from opc.passes.analysis.scores import sinks_in
from opc.passes.base import FunctionPass, apply_patterns
from opc.passes.gpu.plan import BUSY, feared
from opc.passes.graph.split_reductions import ROWS, SplitReduction, in_runs, is_wide

_RUN = 256
"""The rows that a team takes of a column."""

_MANY_RUNS = 128

_FEW_RESULTS, _MUCH = 1024, 1 << 18
"""So few teams cannot read so many elements in the time of one more launch."""


@dataclass(frozen=True)
class SpreadReductions(FunctionPass):
    """Reduces one axis at a time, and in as many stages as keep a GPU busy."""

    name = "spread-reductions"

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, _SpreadReduction(func))


class _SpreadReduction(SplitReduction):
    enough_rows = costs.GPU.enough_rows

    def __init__(self, func: FuncOp) -> None:
        super().__init__(func)
        self.sinks = sinks_in(func)
        """Attention's reductions stay whole, for kernels that compute their own scores."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReduceOp, rewriter: PatternRewriter) -> None:
        if op not in self.sinks:
            super().match_and_rewrite(op, rewriter)

    def gains_by_merging(self, x: Value, kind: str, inner: int) -> bool:
        return True

    def reduce_axes(self, x: Value, kind: str, axes: list[int]) -> Value:
        results = self._count(product(n for k, n in enumerate(x.shape) if k not in axes))
        for axis in reversed(axes):
            is_long = self._count(product(x.shape)) > _MUCH
            x = self._reduce_axis(x, kind, axis)
            if axis != axes[0] and is_long and results < _FEW_RESULTS:
                x = as_partial(x)
        return x

    def _reduce_axis(self, x: Value, kind: str, axis: int) -> Value:
        if not self.is_across_memory(x, axis):
            if self.is_worth_sharing(x, axis):
                x = self.in_long_runs(x, kind, axis, shortest=costs.ONE_THREAD)
            return x.reduce(kind, [axis])
        if self._may_accumulate(x, axis):
            x = in_runs(x, kind, axis, ROWS, shortest=ROWS)
        if self._count(product(with_size(x.shape, axis, ONE))) < BUSY:
            while feared_length(x, axis, self.likely) > 2 * _RUN:
                x = as_partial(in_runs(x, kind, axis, _RUN, shortest=0))
        return x.reduce(kind, [axis])

    def in_long_runs(self, x: Value, kind: str, axis: int, *, shortest: int) -> Value:
        runs = super().in_long_runs(x, kind, axis, shortest=shortest)
        return as_partial(runs) if runs is not x and is_wide(array_of(x.ssa), axis) else runs

    def _may_accumulate(self, x: Value, axis: int) -> bool:
        """That shares a kernel with any work on the rows, but has only one team for each run."""
        rows = self._count(product(x.shape[:axis])) * feared_length(x, axis, self.likely)
        row = [size for size in x.shape[axis + 1 :] if size != 1]
        is_much = rows * self._count(product(row)) >= ROWS * BUSY
        return len(row) == 1 and rows >= _MANY_RUNS * ROWS and is_much

    def _count(self, size: Expr) -> int:
        return size.evaluate(self.likely)


def feared_length(x: Value, axis: int, likely: dict[str, int]) -> int:
    """A loop would pay for each stage many times, so there the length must be likely."""
    is_once = isinstance(x.builder.block.parent_op(), FuncOp)
    return x.shape[axis].evaluate(feared(likely) if is_once else likely)


def as_partial(x: Value) -> Value:
    assert isinstance(x.ssa.owner, ReduceOp)
    x.ssa.owner.partial = Flag(True)
    return x
