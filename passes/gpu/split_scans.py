"""Lets many threads share a long scan, of which each row would otherwise have one.

Each run of a row is scanned by itself. The runs' totals are scanned in the same way, and each run
then takes in the total of those before it.
"""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, ceil_div, product
from opc.dialects.function import FuncOp
from opc.dialects.reductions import COMBINERS, ScanOp, identity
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
        (x,), kind = operands_of(op, rewriter), op.kind.data
        # The product of one run might overflow by itself, and an earlier 0 then give NaN.
        if not (x.dtype.is_custom or (kind == "prod" and x.dtype.kind == "f")):
            replace_with(op, self._scan(x, kind, op.axis.data), rewriter)

    def _scan(self, x: Value, kind: str, axis: int) -> Value:
        length, rows = x.shape[axis], product(with_size(x.shape, axis, ONE))
        if length.evaluate(self.likely) <= _SHORT or rows.evaluate(self.likely) >= _ENOUGH_ROWS:
            return x.scan(kind, axis)
        # Adding -0.0 changes nothing, not even the sign of a zero.
        nothing = -0.0 if kind == "sum" and x.dtype.kind == "f" else identity(kind, x.dtype)
        runs = ceil_div(length, _RUN)
        x = x.pad(axis, ZERO, runs * _RUN - length, nothing, runs * _RUN)
        shape = (*x.shape[:axis], runs, Expr.of(_RUN), *x.shape[axis + 1 :])
        within = x.reshape(shape).scan(kind, axis + 1)
        totals = self._scan(within.narrow(axis + 1, Expr.of(_RUN - 1), ONE), kind, axis)
        before = totals.pad(axis, ONE, ZERO, nothing).narrow(axis, ZERO, runs)
        return before.apply(COMBINERS[kind], within).reshape(x.shape).narrow(axis, ZERO, length)
