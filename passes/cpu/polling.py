"""Decides which loops count their work, so that a kernel can look for an interrupt now and then."""

from __future__ import annotations

from collections.abc import Mapping

from opc.dialects.attributes import Int
from opc.dialects.expr import Expr
from opc.dialects.kernel import LaunchOp, RepeatOp
from opc.passes.analysis.iterations import work

_BRIEF = 1 << 20
"""A loop that is sure to do no more is left to the one around it."""


def count_work(launch: LaunchOp, likely: Mapping[str, int]) -> None:
    for loop in (op for op in launch.walk() if isinstance(op, RepeatOp)):
        each, count = work(loop.block.ops, likely) + 1, loop.count and loop.count.data
        if not (isinstance(count, Expr) and count.is_constant and count.offset * each <= _BRIEF):
            loop.work = Int(min(each, _BRIEF))
