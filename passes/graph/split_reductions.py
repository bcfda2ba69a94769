"""Brings reductions to the forms that kernels have.

A reduction that is too long for one thread, or that would walk down columns, is cut into runs of a
fixed length. One kernel reduces each run, and a small second one combines the partial results. Down
columns, a run's rows are accumulated in memory order, in the same kernel as any work on them.

The cuts depend on the sizes alone, so the result has the same bits on any number of threads. They
also add a level to the tree, which keeps long sums accurate. A product of floats is one run.
"""

from dataclasses import dataclass

from xdsl.ir import BlockArgument, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import ONE, ZERO, Expr, product
from opc.dialects.function import FuncOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import SEARCHES, ReduceOp
from opc.dialects.views import ReshapeOp, TransposeOp
from opc.passes.analysis import costs
from opc.passes.analysis.layouts import lies_as_one, neighbour_along
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with
from opc.runtime.types.dtypes import BOOL, U8

ROWS = 32
"""Rows that are accumulated into one row of partial results."""

_MOST_ROWS = 1 << 31
"""The same, for a reduction that must go in order. A longer run could overflow an offset."""

_RUN = 8192
"""Elements in one thread's share of a long reduction."""

_WIDE = 16

_SHORT_ROW = 48


def accumulates(op: object) -> bool:
    """Whether this adds whole rows into memory, in order, instead of sweeping along its axis."""
    if not isinstance(op, ReduceOp) or op.run is None or op.partial:
        return False
    return is_wide(op.array, op.axes.data[0])


def is_partial(op: object) -> bool:
    """Whether its results are stored for a later stage."""
    return accumulates(op) or (isinstance(op, ReduceOp) and bool(op.partial))


def is_wide(array: Array, axis: int) -> bool:
    row = product(array.shape[axis + 1 :])
    return not row.is_constant or row.offset >= _WIDE


@dataclass(frozen=True)
class SplitReductions(FunctionPass):
    """Reduces one axis at a time, and a long or outer axis in two stages."""

    name = "split-reductions"

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, SplitReduction(func))


class SplitReduction(RewritePattern):
    enough_rows = costs.ENOUGH_ROWS

    def __init__(self, func: FuncOp) -> None:
        self.func, self.facts, self.likely = func, func.facts(), func.likely_values()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReduceOp, rewriter: PatternRewriter) -> None:
        if op.run or op.partial:
            return
        (value,), kind = operands_of(op, rewriter), op.kind.data
        if kind in SEARCHES:
            if found := self._search(value, kind, op.axes.data[0]):
                rewriter.replace(op, (), [found.ssa])
            return
        axes = sorted(k for k in op.axes.data if value.shape[k] != 1)
        if op.is_ordered:
            value = self._in_order(value, kind, axes)
        else:
            if op.array.size == 1 and len(axes) > 1 and kind in ("max", "min"):
                value = _as_stored(value)
                axes = [k for k, size in enumerate(value.shape) if size != 1]
            value, axes = self._merged(value, kind, axes)
            value = self.reduce_axes(value, kind, axes)
        replace_with(op, value.reshape(op.array.shape), rewriter)

    def reduce_axes(self, x: Value, kind: str, axes: list[int]) -> Value:
        for axis in reversed(axes):
            x = self._reduce(x if axis == axes[-1] else _as_truths(x), kind, axis)
        return x

    def gains_by_merging(self, x: Value, kind: str, inner: int) -> bool:
        """Whether each row would have little work, or one might settle all.

        The channels of an image, or three coordinates, would not even fill a vector.
        """
        is_truth = kind in ("max", "min") and _truth_behind(x.ssa) is not None
        has_columns = product(x.shape[inner + 1 :]).evaluate(self.likely) > 1
        return is_truth or has_columns or x.shape[inner].evaluate(self.likely) < _SHORT_ROW

    def _merged(self, x: Value, kind: str, axes: list[int]) -> tuple[Value, list[int]]:
        """With the last axes as one, where they lie so and that gains."""
        shape = list(x.shape)
        while len(axes) > 1 and all(size == 1 for size in shape[axes[-2] + 1 : axes[-1]]):
            *others, outer, inner = axes
            if not self.gains_by_merging(so_far := x.reshape(tuple(shape)), kind, inner):
                break
            if not lies_as_one(self.func, so_far.ssa, outer, inner):
                break
            shape[outer], shape[inner], axes = ONE, shape[outer] * shape[inner], [*others, inner]
        return x.reshape(tuple(shape)), axes

    def _in_order(self, x: Value, kind: str, axes: list[int]) -> Value:
        if len(axes) > 1:
            return (row := x.merged(axes)).reduce(kind, [row.rank - 1])
        if axes and self.is_across_memory(x, axes[0]):
            length = x.shape[axes[0]]
            run = length.offset if length.is_constant else _MOST_ROWS
            x = in_runs(x, kind, axes[0], run, shortest=ROWS)
        return x.reduce(kind, axes)

    def is_worth_sharing(self, x: Value, axis: int) -> bool:
        """A loop pays for a second kernel many times, so there the length must be likely.

        So it must for several rows, whose runs fusion would otherwise put back in one kernel.
        """
        is_repeated = x.builder.block is not self.func.block
        rows = product(with_size(x.shape, axis, ONE)).evaluate(self.likely)
        if is_repeated or rows >= costs.ENOUGH_ROWS:
            if x.shape[axis].evaluate(self.likely) <= costs.ONE_THREAD:
                return False
        return rows < self.enough_rows

    def is_across_memory(self, x: Value, axis: int) -> bool:
        """In a transposed array, a column is contiguous and needs no help."""
        has_columns = is_wide(array_of(x.ssa), axis)
        return has_columns and not _is_along_memory(self.func, x.ssa, axis, self.likely)

    def _reduce(self, x: Value, kind: str, axis: int) -> Value:
        if self.is_across_memory(x, axis):
            x = in_runs(x, kind, axis, ROWS, shortest=ROWS)
        elif not is_wide(array_of(x.ssa), axis) and self.is_worth_sharing(x, axis):
            x = _as_truths(self.in_long_runs(x, kind, axis, shortest=costs.ONE_THREAD))
        return x.reduce(kind, [axis])

    def in_long_runs(self, x: Value, kind: str, axis: int, *, shortest: int) -> Value:
        return in_runs(x, kind, axis, _RUN, shortest=shortest)

    def _search(self, x: Value, kind: str, axis: int) -> Value | None:
        length = x.shape[axis]
        is_short = length.is_constant and length.offset <= costs.ONE_THREAD
        if is_short or not self.is_worth_sharing(x, axis):
            return None
        # The best of each run is found in parallel. Only the winning run is then searched.
        peaks = self.in_long_runs(x, SEARCHES[kind], axis, shortest=0)
        best = _as_truths(peaks).reduce(kind, [axis])
        # A short last run reaches back into the one before, in which all are worse.
        run = self.facts.minimum(length, _RUN)
        start = (best * _RUN).apply("minimum", x.builder.size(length - run))
        windows = x.windows(axis, length - run + 1, run)
        winner = _as_truths(windows.gather({axis: start.reshape((*start.shape, ONE))}), x)
        return start + winner.reduce(kind, [x.rank]).reshape(start.shape)


def _as_truths(x: Value, source: Value | None = None) -> Value:
    """If it holds only bytes that were truth values, a kernel that knows so can end early."""
    cast = _truth_behind((source or x).ssa)
    return x.cast(BOOL).cast(U8) if cast and cast is not x.ssa.owner else x


def _truth_behind(value: SSAValue) -> CastOp | None:
    """The cast that made its bytes of truth values."""
    while isinstance(op := value.owner, ReduceOp | ReshapeOp):
        if isinstance(op, ReduceOp) and op.kind.data not in ("max", "min"):
            return None
        value = op.source
    if isinstance(op, CastOp) and (op.inputs[0].dtype, op.array.dtype) == (BOOL, U8):
        return op
    return None


def _as_stored(x: Value) -> Value:
    """The same elements in any order: behind its views, and in one row if a matmul stores them."""
    if isinstance(cast := x.ssa.owner, CastOp) and isinstance(cast.args[0].owner, TransposeOp):
        return Value(x.builder, cast.args[0].owner.source).cast(x.dtype)
    while isinstance(op := x.ssa.owner, ReshapeOp | TransposeOp):
        x = Value(x.builder, op.source)
    return x.reshape((product(x.shape),)) if isinstance(op, MatmulOp) else x


def _is_along_memory(func: FuncOp, value: SSAValue, axis: int, likely: dict[str, int]) -> bool:
    """Whether the argument that a value mostly comes from is contiguous on this axis."""
    step = neighbour_along(func, value, axis, likely)
    return step.is_next and isinstance(step.source, BlockArgument)


def over_runs(partial: Value, axis: int, run: int, length: Expr) -> Value:
    """For each element of an axis of that length, the value of its run."""
    before, after = partial.shape[: axis + 1], partial.shape[axis + 1 :]
    each = partial.reshape((*before, ONE, *after)).broadcast((*before, Expr.of(run), *after))
    each = each.reshape(with_size(partial.shape, axis, partial.shape[axis] * run))
    return each.narrow(axis, ZERO, length)


def in_runs(x: Value, kind: str, axis: int, run: int, *, shortest: int) -> Value:
    length = x.shape[axis]
    if length.is_constant and length.offset <= shortest:
        return x
    partial = Array(x.dtype, with_size(x.shape, axis, (length + run - 1) // run))
    return x.builder.make(ReduceOp, [x], partial, kind=kind, axes=(axis,), every=run)
