"""Finds the maximum of a very long row and its sum of exponentials in one reading.

No block's registers hold such a row, so each of the two would read it from memory. They do hold a
run of it. Each run is summed under its own maximum, and those sums are then rescaled:

    sum(exp(x - shift)) = sum(exp(run's maximum - shift) * sum(exp(run - run's maximum)))
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import array_of
from opc.dialects.base import statements
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import operation
from opc.dialects.expr import ZERO, Expr
from opc.dialects.function import FuncOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.reverse.barrier import BarrierOp
from opc.passes.analysis.scores import sinks_in
from opc.passes.base import TargetPass, erase_unused
from opc.passes.gpu.registers import longest_row
from opc.runtime import targets
from opc.runtime.targets import Target

_RUN = 4096


@dataclass(frozen=True)
class SplitSoftmax(TargetPass):
    """Sums the exponentials of a very long row in runs, each under its own maximum."""

    name = "split-softmax"
    stage = "graph"

    target: Target = field(default_factory=lambda: targets.parse("hip"))

    def run(self, func: FuncOp) -> None:
        sums = [op for op in statements(func.block) if isinstance(op, ReduceOp)]
        sums = [op for op in sums if op.kind.data == "sum" and self._is_long(op)]
        whole = sinks_in(func) if sums else set()
        for total in sums:
            if total not in whole and (found := _peak_and_shift(total)):
                _split(total, *found)
                erase_unused(func)

    def _is_long(self, op: ReduceOp) -> bool:
        x = op.inputs[0]
        if op.run or op.axes.data != (x.rank - 1,) or x.dtype.kind != "f":
            return False
        return x.shape[-1].is_constant and x.shape[-1].offset > longest_row(self.target, x.dtype)


def _peak_and_shift(total: ReduceOp) -> tuple[ReduceOp, SSAValue] | None:
    """If it sums `exp(x - shift)`, and the maximum of `x` has been taken."""
    power = total.source.owner
    if not isinstance(power, operation("exp")):
        return None
    if not isinstance(difference := power.operands[0].owner, operation("subtract")):
        return None
    x, shift = difference.operands
    if array_of(x) != total.inputs[0] or array_of(shift) != total.array:
        return None
    for op in (use.operation for use in x.uses):
        if isinstance(op, ReduceOp) and (op.kind.data, op.axes, op.run) == (
            "max",
            total.axes,
            None,
        ):
            if op.parent is total.parent and op.is_before_in_block(total):
                return op, shift
    return None


def _runs(x: Value) -> Iterator[Value]:
    """The whole runs, and then what is left as one more, along a new axis before the last."""
    whole, left = divmod(x.shape[-1].offset, _RUN)
    for start, count, length in ((ZERO, whole, _RUN), (Expr.of(whole * _RUN), 1, left)):
        if length:
            part = x.narrow(x.rank - 1, start, Expr.of(count * length))
            yield part.reshape((*x.shape[:-1], Expr.of(count), Expr.of(length)))


def _split(total: ReduceOp, peak: ReduceOp, shift: SSAValue) -> None:
    x, last = Value(Builder.replacing(peak), peak.source), peak.array.rank - 1
    after, peaks, sums = Builder.replacing(total), list[Value](), list[Value]()
    for runs in _runs(x):
        own = runs.reduce("max", [last + 1])
        # A run may be masked whole, where its row is not.
        powers = (runs - own.apply("isfinite").where(own, 0)).apply("exp")
        # Stored, so that each run has a block to itself.
        own_sums = BarrierOp.of(powers.reduce("sum", [last + 1])).reshape(runs.shape[:-1])
        own = own.reshape(runs.shape[:-1])
        peaks.append(own.reduce("max", [last]))
        scales = (Value(after, own.ssa) - Value(after, shift)).apply("exp")
        sums.append((scales * own_sums).reduce("sum", [last]))
    for op, parts, combiner in ((total, sums, "add"), (peak, peaks, "maximum")):
        result = parts[0].apply(combiner, *parts[1:]) if parts[1:] else parts[0]
        Rewriter.replace_op(op, (), [result.ssa])
