"""Lets many threads share a long scan, of which each row would otherwise have one.

Each run of a row is scanned by itself. The runs' totals are scanned in the same way, and each run
then takes in the total of those before it.
"""

from dataclasses import dataclass

from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, ceil_div, product
from opc.dialects.function import FuncOp
from opc.dialects.reductions import COMBINERS, ScanOp, identity
from opc.passes.base import FunctionPass, rewrite

_RUN = 32

_SHORT = 256
"""One thread scans this many in about the time that more kernels would take to start."""

_ENOUGH_ROWS = 1 << 13


@dataclass(frozen=True)
class SplitScans(FunctionPass):
    """Scans a long axis in runs, if there are few rows."""

    name = "split-scans"

    def run(self, func: FuncOp) -> None:
        likely = func.likely_values()

        def scan(x: Value, kind: str, axis: int) -> Value:
            is_short = x.shape[axis].evaluate(likely) <= _SHORT
            if is_short or product(with_size(x.shape, axis, ONE)).evaluate(likely) >= _ENOUGH_ROWS:
                return x.scan(kind, axis)
            # Adding -0.0 changes nothing, not even the sign of a zero.
            nothing = -0.0 if kind == "sum" and x.dtype.kind == "f" else identity(kind, x.dtype)
            length, runs = x.shape[axis], ceil_div(x.shape[axis], _RUN)
            if (whole := runs * _RUN) != length:
                x = x.builder.concat([x, x.filler(nothing, axis, whole - length)], axis, whole)
            shape = (*x.shape[:axis], runs, Expr.of(_RUN), *x.shape[axis + 1 :])
            within = x.reshape(shape).scan(kind, axis + 1)
            totals = scan(within.narrow(axis + 1, Expr.of(_RUN - 1), ONE), kind, axis)
            before = x.builder.concat([totals.filler(nothing, axis, ONE), totals], axis)
            found = before.narrow(axis, ZERO, runs).apply(COMBINERS[kind], within)
            return found.reshape(x.shape).narrow(axis, ZERO, length)

        def split(op: ArrayOp, operands: list[Value]) -> Value | None:
            if not isinstance(op, ScanOp) or op.array.dtype.is_custom:
                return None
            if op.kind.data == "prod" and op.array.dtype.kind == "f":
                return None  # A run might overflow by itself, and an earlier 0 then give NaN.
            return scan(operands[0], op.kind.data, op.axis.data).broadcast(op.array.shape)

        rewrite(func, split)
