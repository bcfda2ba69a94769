"""Decides how each sum rounds, so that its error does not grow with its length.

Each lane adds a short run of values, and then moves that into a total which keeps its own rounding
error (Kahan's summation). That costs a few operations for each run, and none for each value.
"""

from __future__ import annotations

from dataclasses import dataclass

from opc.dialects.attributes import Flag, Int
from opc.dialects.function import FuncOp
from opc.dialects.kernel import AccumulateOp, LaunchOp, ReduceOp, launches
from opc.passes.base import FunctionPass

_RUN = 32
"""In steps of the loop."""


@dataclass(frozen=True)
class PlanSums(FunctionPass):
    """Compensates long sums, and fuses each multiply that feeds a sum with its addition."""

    name = "plan-sums"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        for launch in launches(func):
            for op in launch.walk():
                if isinstance(op, AccumulateOp) and op.may_reorder_sum:
                    op.contract = Flag(True) if op.may_contract else None
                    if not _is_one_run(op.loop, launch):
                        # A custom sum cannot be compensated, but a total adds a level to its tree.
                        op.flush = Int(_RUN)
                        op.compensated = None if op.dtype.is_custom else Flag(True)


def _is_one_run(loop: ReduceOp, launch: LaunchOp) -> bool:
    extent, step = loop.over.data[0][1], 1
    if not launch.threads:
        step = loop.stride
    elif loop.lanes and len(loop.over.data) == 1:  # On a GPU, that axis is a single vector.
        return True
    return extent.is_constant and extent.offset <= _RUN * step
