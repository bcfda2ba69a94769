"""Takes a reduction and one that waits for its result in a single pass over a large array.

A variance waits for the mean, and a sum of exponentials for the maximum, so each would read the
array again. A run of it does stay in the cache. So each run is reduced about its own centre `c`,
and the few partial results are then moved to the true one:

    sum((x - mean)**2) = sum((x - c)**2) + (c - mean) * (2 * sum(x - c) + count * (c - mean))
    sum(exp(x - shift)) = sum(exp(x - c)) * exp(c - shift)

The first is Chan, Golub and LeVeque's. Nothing in it cancels, since `c` is the run's mean, and
`sum(x - c)` holds just what rounding took from that. The runs depend on the sizes alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Array, Flag, array_of
from opc.dialects.base import statements
from opc.dialects.builder import Builder, Value, with_size
from opc.dialects.elementwise import CastOp, ElementwiseOp, PointwiseOp, operation
from opc.dialects.expr import ONE, Shape, ceil_div, product
from opc.dialects.function import FuncOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.sources import FullOp, IotaOp, SizeOp
from opc.dialects.views import ReshapeOp, ViewOp
from opc.passes.analysis import costs
from opc.passes.analysis.layouts import lies_as_one, neighbour_along
from opc.passes.analysis.scores import exp_of_difference, sinks_in
from opc.passes.base import FunctionPass, erase_unused
from opc.passes.graph.split_reductions import ROWS, accumulates, in_runs, is_wide, over_runs
from opc.runtime.types.dtypes import F32, F64, I64

_RUN, _SHORTEST_RUN = 4096, 256
"""Elements in a run that lies along memory. A shorter one would leave too many partial results."""

_LIGHT = 12
"""The most work on each element, before it is reduced."""

_IN_L2, _IN_L3 = 2 << 20, 16 << 20
"""Bytes that are quickly read again. No target's own, since these decide the last bits."""


@dataclass(frozen=True)
class _Runs:
    """Each has `length` elements along an axis, once the array is reshaped to `shape`."""

    shape: Shape
    axis: int
    length: int

    def reduce(self, x: Value, kind: str) -> Value:
        result = in_runs(x, kind, self.axis, self.length, shortest=0)
        if isinstance(op := result.ssa.owner, ReduceOp) and not accumulates(op):
            op.partial = Flag(True)  # Or fusion would wait for the true centre, and then sweep.
        return result

    def spread(self, partial: Value) -> Value:
        """For each element, the value of its run."""
        if partial.rank == 0 or partial.shape[self.axis] == 1:
            return partial
        return over_runs(partial, self.axis, self.length, self.shape[self.axis])

    def counts(self, x: Value) -> Value:
        """Of the elements in each."""
        builder, whole = x.builder, self.shape[self.axis]
        if whole % self.length == 0:
            return builder.full(self.length, x.dtype)
        shape = with_size((ONE,) * x.rank, self.axis, ceil_div(whole, self.length))
        number = builder.make(IotaOp, (), Array(I64, shape), axis=self.axis)
        left = builder.size(whole) - number * self.length
        return left.apply("minimum", self.length).cast(x.dtype)


_Merge = Callable[[ReduceOp, ReduceOp, SSAValue, _Runs], tuple[Value, Value]]


@dataclass(frozen=True)
class MergeMoments(FunctionPass):
    """Finds a mean and a variance, or a maximum and a sum of exponentials, in one pass."""

    name = "merge-moments"

    def run(self, func: FuncOp) -> None:
        likely = func.likely_values()
        reductions = (op for op in statements(func.block) if isinstance(op, ReduceOp))
        sums = [op for op in reductions if _is_large_sum(op, likely)]
        scores = sinks_in(func) if sums else set()
        for second in (op for op in sums if op not in scores):
            if (found := _pair(second)) and (runs := _runs(func, found[1], likely)):
                merge, first, centre = found
                values = merge(first, second, centre, runs)
                for op, value in zip((first, second), values, strict=True):
                    Rewriter.replace_op(op, (), [value.ssa])
        if sums:
            erase_unused(func)


def _is_large_sum(op: ReduceOp, likely: dict[str, int]) -> bool:
    is_sum = op.kind.data == "sum" and not op.run and op.array.dtype in (F32, F64)
    return is_sum and op.inputs[0].bytes.evaluate(likely) > _IN_L2


def _pair(second: ReduceOp) -> tuple[_Merge, ReduceOp, SSAValue] | None:
    """How to merge it, the reduction that it waits for, and what it takes from each element."""
    term = second.source.owner
    squared = _square_of_difference(term)
    if not (terms := squared or exp_of_difference(term)):
        return None
    x, centre = terms
    shape = (ONE,) * (second.array.rank - array_of(centre).rank) + array_of(centre).shape
    if array_of(x) != second.inputs[0] or shape != second.array.shape:
        return None
    wanted = "sum" if squared else "max", set(second.axes.data), None, second.parent
    for op in (use.operation for use in x.uses if isinstance(use.operation, ReduceOp)):
        assert isinstance(op, ReduceOp)
        if (op.kind.data, set(op.axes.data), op.run, op.parent) == wanted:
            if op.is_before_in_block(second) and (not squared or _is_mean(centre, op)):
                return _squares if squared else _exponentials, op, centre
    return None


def _square_of_difference(op: object) -> Sequence[SSAValue]:
    """`a` and `b`, if this is `(a - b) ** 2`; or else nothing."""
    is_square = isinstance(op, operation("multiply")) and op.args[0] is op.args[1]
    inner = op.args[0].owner if isinstance(op, ElementwiseOp) and is_square else None
    return inner.args if isinstance(inner, operation("subtract")) else ()


def _is_mean(value: SSAValue, total: ReduceOp) -> bool:
    """Whether it is that sum, scaled. An infinite element then makes both forms NaN."""
    op = _before_reshapes(value).owner
    if not isinstance(op, operation("multiply")) and not isinstance(op, operation("divide")):
        return False
    scale = op.args[1].owner
    is_count = isinstance(scale, CastOp) and isinstance(scale.args[0].owner, SizeOp)
    is_positive = is_count or (isinstance(scale, FullOp) and scale.value.value > 0)
    return is_positive and _before_reshapes(op.args[0]) is total.result


def _before_reshapes(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, ReshapeOp):
        value = op.source
    return value


def _runs(func: FuncOp, op: ReduceOp, likely: dict[str, int]) -> _Runs | None:
    """None where the array is read only once as it is, or its runs would not lie together."""
    x = op.inputs[0]
    varying = [k for k, size in enumerate(x.shape) if size != 1]
    axes = [k for k in varying if k in op.axes.data]
    stored = neighbour_along(func, op.source, varying[-1], likely)
    if not (axes and stored.is_next and _waits_for_memory(op.source)):
        return None
    shape, axis = list(x.shape), axes[-1]
    for inner, outer in pairwise(reversed(varying[: varying.index(axis) + 1])):
        if outer not in axes or not lies_as_one(func, op.source, outer, inner):
            break
        shape[outer], shape[axis] = ONE, shape[outer] * shape[axis]
    length = shape[axis].evaluate(likely)
    is_far = array_of(stored.source).bytes.evaluate(likely) > _IN_L3
    if is_wide(x, axis):
        run = ROWS * product(shape[axis + 1 :]).evaluate(likely) * x.dtype.size
        gains = is_far and length >= 2 * ROWS and run <= 2 * _IN_L2
        return _Runs(tuple(shape), axis, ROWS) if gains else None
    rows = max(op.array.size.evaluate(likely), 1)
    is_row_cached = rows >= costs.ENOUGH_ROWS and x.bytes.evaluate(likely) // rows <= _IN_L2
    if length < _SHORTEST_RUN or (is_row_cached and (axes == varying[-len(axes) :] or not is_far)):
        return None
    is_one_run = shape[axis].is_constant and length <= 2 * _RUN
    return _Runs(tuple(shape), axis, length if is_one_run else _RUN)


def _waits_for_memory(value: SSAValue) -> bool:
    """Whether it takes little to compute, from elements that are not much narrower."""
    pending, work, size = [value], 0, array_of(value).dtype.size
    for x in pending:
        if isinstance(op := x.owner, PointwiseOp | ViewOp) and array_of(x).size != 1:
            work += op.cost
            if work > _LIGHT or len(pending) > 4 * _LIGHT or 2 * op.inputs[-1].dtype.size < size:
                return False
            pending += op.operands
    return True


def _squares(first: ReduceOp, second: ReduceOp, mean: SSAValue, runs: _Runs) -> tuple[Value, Value]:
    x = Value(Builder.replacing(first), first.source).reshape(runs.shape)
    counts = runs.counts(x)
    shares = 1 / counts  # First, so that no kernel comes between those that read a run.
    sums = runs.reduce(x, "sum")
    deviations = x - runs.spread(sums) * runs.spread(shares)
    drift, squares = (runs.reduce(y, "sum") for y in (deviations, deviations * deviations))
    total = _combined(sums, first)
    after = Builder.replacing(second)
    sums, drift, squares = (Value(after, y.ssa) for y in (sums, drift, squares))
    gap = sums * shares - Value(after, mean)
    # The correction might take infinity from squares that have overflowed, or round to below 0.
    correction = (gap * (gap * counts + drift * 2)).unless(squares.apply("isinf"), 0)
    return total, _combined((squares + correction).apply("maximum", 0), second)


def _exponentials(
    first: ReduceOp, second: ReduceOp, shift: SSAValue, runs: _Runs
) -> tuple[Value, Value]:
    x = Value(Builder.replacing(first), first.source).reshape(runs.shape)
    peaks = runs.reduce(x, "max")
    own = runs.spread(peaks)
    # A run may be masked whole, where its row is not.
    sums = runs.reduce((x - own.apply("isfinite").where(own, 0)).apply("exp"), "sum")
    after = Builder.replacing(second)
    scales = (Value(after, peaks.ssa) - Value(after, shift)).apply("exp")
    return _combined(peaks, first), _combined(scales * sums, second)


def _combined(partial: Value, op: ReduceOp) -> Value:
    return partial.reduce(op.kind.data, op.axes.data)
