"""Decides where a kernel looks for an interrupt.

The runtime does so between the chunks of a launch. That leaves the loops that one chunk may spend
seconds in.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from opc.dialects import kernel
from opc.dialects.attributes import Int
from opc.dialects.function import FuncOp
from opc.dialects.kernel import ForOp, ParallelOp, ReduceOp, RepeatOp
from opc.passes.analysis.bounds import Bounds
from opc.passes.analysis.iterations import likely_count, work
from opc.passes.base import FunctionPass

_BRIEF = 1 << 20
"""In scalar operations. A loop that is sure to do no more is left to the one around it."""
_LONG = 1 << 28
_WIDEST_STEP = 256


@dataclass(frozen=True)
class PlanPolls(FunctionPass):
    """Marks the loops that must look for Ctrl-C, and how often."""

    name = "plan-polls"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        likely = defaultdict(int, func.likely_values())
        bounds = Bounds(func.inner_names(), func.facts())
        for op in (op for launch in kernel.launches(func) for op in launch.walk()):
            if isinstance(op, RepeatOp):
                _count_work(op, likely, bounds)
            elif isinstance(op, ParallelOp) and op.slots:  # A thread takes a slot whole.
                period = min(_BRIEF // _WIDEST_STEP // (work(op.block.ops, likely) + 1), 32)
                op.polls = Int(1 << max(period.bit_length() - 1, 0))
            elif (
                isinstance(op, ForOp | ReduceOp)
                and (count := likely_count(op, likely)) > _WIDEST_STEP
            ):
                each = work(op.block.ops, likely) + 1
                if count * each >= _LONG:
                    op.polls = Int(1 << (16 * _BRIEF // each).bit_length())


def _count_work(loop: RepeatOp, likely: Mapping[str, int], bounds: Bounds) -> None:
    each, count = (
        work(loop.block.ops, likely) + 1,
        bounds.upper(loop.count.data) if loop.count else None,
    )
    if count is None or not count.is_constant or count.offset * each > _BRIEF:
        loop.work = Int(min(each, _BRIEF))
