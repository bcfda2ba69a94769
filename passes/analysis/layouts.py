"""Guesses, before fusion, at how a value will be read from memory. They steer only speed."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.elementwise import PointwiseOp, broadcast_index
from opc.dialects.expr import ONE, ZERO, dense_strides, dot
from opc.dialects.function import FuncOp
from opc.dialects.views import ViewOp

_FURTHEST = 64
"""Operations to look back through, which keeps the time for a long chain linear."""


class Neighbour(NamedTuple):
    source: SSAValue
    """The array that the value mostly comes from."""
    is_next: bool
    """Whether the step goes to that array's next element in memory."""


def neighbour_along(func: FuncOp, value: SSAValue, axis: int, likely: dict[str, int]) -> Neighbour:
    """Follows two neighbours on an axis back through views and elementwise operations."""
    rank, facts = array_of(value).rank, func.signs()
    pair = [tuple(at if k == axis else ZERO for k in range(rank)) for at in (ZERO, ONE)]
    for _ in range(_FURTHEST):
        if isinstance(op := value.owner, ViewOp):
            value, pair = op.source, [op.source_index(index, facts) for index in pair]
        elif isinstance(op, PointwiseOp):
            value = max(op.operands, key=lambda x: array_of(x).size.evaluate(likely))
            pair = [broadcast_index(index, array_of(value).shape) for index in pair]
        else:
            break
    array = array_of(value)
    strides = dense_strides(array.shape, array.dtype.size)
    if isinstance(value, BlockArgument) and value.block is func.block:
        strides = func.parameters.data[value.index].strides
    first, second = (dot(index, strides).evaluate(likely) for index in pair)
    return Neighbour(value, second - first == array.dtype.size)
