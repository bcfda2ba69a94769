"""Weights that are narrow in memory, and the cheap work that widens them where they are used."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.custom import needs
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.operators import ROWS
from opc.dialects.sources import ConstantOp
from opc.dialects.views import ConcatOp, ViewOp

_LONGEST = 32
"""In operations."""

_COSTLIEST = ROWS["bitwise_right_shift"].cost


def decoding(value: SSAValue, likely: Mapping[str, int]) -> set[SSAValue]:
    """All that makes it, if it is a view of a constant, or is much wider than its constants."""
    found, pending, stored = {value}, [value], 0
    while pending:
        op = pending.pop().owner
        if not isinstance(op, ArrayOp) or not _is_cheap(op) or len(found) > _LONGEST:
            return set()
        stored += op.array.bytes.offset if isinstance(op, ConstantOp) else 0
        pending += set(op.operands) - found
        found.update(op.operands)
    is_view = all(isinstance(x.owner, ViewOp | ConstantOp) for x in found)
    return (
        found if is_view or 0 < 3 * stored <= 2 * array_of(value).bytes.evaluate(likely) else set()
    )


def _is_cheap(op: ArrayOp) -> bool:
    if isinstance(op, PointwiseOp):
        return op.cost <= _COSTLIEST and not needs(op)
    return isinstance(op, ViewOp | ConcatOp) or not op.operands
