"""Lets many teams share a long scan, of which each row would otherwise have one.

One kernel reduces each run of a row, and those totals are scanned in the same way. Another then
scans each run, from the total of those before it. So a row is read twice, and written once.
"""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.attributes import array_of
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, product
from opc.dialects.function import FuncOp
from opc.dialects.reductions import COMBINERS, ScanOp, identity, is_ordered
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with
from opc.passes.gpu.plan import BUSY
from opc.passes.gpu.scans import largest_team
from opc.passes.gpu.spread_reductions import as_partial, feared_length
from opc.passes.graph.split_reductions import in_runs, over_runs
from opc.runtime.types.dtypes import BOOL, F64, I32

_SHARE = 64
"""The elements of a run for each member of its team."""

_SHORT = 256
"""One thread scans this many in about the time that more kernels would take to start."""

_SAFE_SCALE = 2.0**-48
"""No sum of finite numbers that are scaled so can overflow."""


@dataclass(frozen=True)
class SplitScans(FunctionPass):
    """Scans a long axis in runs, if there are few rows."""

    name = "split-scans"

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, _SplitScan(func.likely_values()))


@dataclass
class _SplitScan(RewritePattern):
    likely: dict[str, int]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ScanOp, rewriter: PatternRewriter) -> None:
        (x,), kind, axis = operands_of(op, rewriter), op.kind.data, op.axis.data
        if op.every or x.dtype.is_custom or is_ordered(kind, x.dtype):
            return
        if run := self._run(x, axis):
            rounds = kind == "sum" and x.dtype.kind == "f"
            starts = self._safe_starts(x, axis, run) if rounds else self._starts(x, kind, axis, run)
            replace_with(op, _continued(x, starts, kind, axis, run), rewriter)

    def _run(self, x: Value, axis: int) -> int | None:
        """Its length, if runs are worth their kernels."""
        team = largest_team(product(x.shape[axis + 1 :]).evaluate(self.likely) * x.dtype.size)
        threads = team * product(with_size(x.shape, axis, ONE)).evaluate(self.likely)
        is_long = feared_length(x, axis, self.likely) > max(_SHORT, 2 * _SHARE * team)
        return _SHARE * team if is_long and 2 * threads < BUSY else None

    def _starts(self, x: Value, kind: str, axis: int, run: int) -> Value:
        """For each run, the total of those before it."""
        totals, nothing = _each_run(x, kind, axis, run), identity(kind, x.dtype)
        if kind == "sum" and x.dtype.kind == "f":
            # A scan of -0.0 gives -0.0, where a reduction gives 0.0.
            is_positive = x.apply("signbit").apply("bitwise_invert").cast(I32)
            has_positive = _each_run(is_positive, "max", axis, run).cast(BOOL)
            totals, nothing = has_positive.where(totals, -totals.apply("abs")), -0.0
        totals = totals.shifted(axis, nothing)
        if longer := self._run(totals, axis):
            return _continued(totals, self._starts(totals, kind, axis, longer), kind, axis, longer)
        return totals.scan(kind, axis)

    def _safe_starts(self, x: Value, axis: int, run: int) -> Value:
        """A run's sum might overflow by itself, where no running total does."""
        plain = self._starts(x.cast(F64) if x.dtype is not F64 else x, "sum", axis, run)
        if x.dtype is not F64:
            return plain.cast(x.dtype)
        scaled = self._starts(x * _SAFE_SCALE, "sum", axis, run)
        return plain.apply("isfinite").where(plain, scaled * (1 / _SAFE_SCALE))


def _each_run(x: Value, kind: str, axis: int, run: int) -> Value:
    return as_partial(in_runs(x, kind, axis, run, shortest=0))


def _continued(x: Value, starts: Value, kind: str, axis: int, run: int) -> Value:
    """The scan of each run, whose first element takes in its start."""
    starts = over_runs(starts, axis, run, x.shape[axis])
    is_first = x.coordinates(axis).apply("bitwise_and", run - 1).apply("equal", 0)
    x = is_first.where(starts.apply(COMBINERS[kind], x), x)
    return x.builder.make(ScanOp, [x], array_of(x.ssa), kind=kind, axis=axis, every=run)
