"""Lets many threads share a long scan, of which each row would otherwise have one.

Each run of a row is scanned by itself. The runs' totals are scanned in the same way, and each run
then takes in the total of those before it.
"""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, ceil_div, product
from opc.dialects.function import FuncOp
from opc.dialects.reductions import COMBINERS, ScanOp, identity, is_ordered
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with

_RUN = 32

_SHORT = 256
"""One thread scans this many in about the time that more kernels would take to start."""

_ENOUGH_ROWS = 1 << 13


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
        if x.dtype.is_custom or is_ordered(kind, x.dtype) or not self._pays(x, axis):
            return
        if kind == "sum" and x.dtype.kind == "f":
            scale = _safe_scale(x, axis)
            replace_with(op, self._scan(x * scale, kind, axis) * (1 / scale), rewriter)
        else:
            replace_with(op, self._scan(x, kind, axis), rewriter)

    def _pays(self, x: Value, axis: int) -> bool:
        length, rows = x.shape[axis], product(with_size(x.shape, axis, ONE))
        return length.evaluate(self.likely) > _SHORT and rows.evaluate(self.likely) < _ENOUGH_ROWS

    def _scan(self, x: Value, kind: str, axis: int) -> Value:
        if not self._pays(x, axis):
            return x.scan(kind, axis)
        # Adding -0.0 changes nothing, not even the sign of a zero.
        nothing = -0.0 if kind == "sum" and x.dtype.kind == "f" else identity(kind, x.dtype)
        runs = ceil_div(length := x.shape[axis], _RUN)
        x = x.pad(axis, ZERO, runs * _RUN - length, nothing, runs * _RUN)
        shape = (*x.shape[:axis], runs, Expr.of(_RUN), *x.shape[axis + 1 :])
        within = x.reshape(shape).scan(kind, axis + 1)
        totals = self._scan(within.narrow(axis + 1, Expr.of(_RUN - 1), ONE), kind, axis)
        before = totals.shifted(axis, nothing)
        return before.apply(COMBINERS[kind], within).reshape(x.shape).narrow(axis, ZERO, length)


def _safe_scale(x: Value, axis: int) -> Value:
    """1, unless a part of the row might overflow by itself where no running total does.

    Such a part is the difference of two running totals, so a quarter of it is in range.
    """
    bound = x.apply("isfinite").where(x.apply("abs"), 0).reduce("sum", [axis]) * 2
    return bound.apply("isfinite").where(x.like(1), 0.25)
