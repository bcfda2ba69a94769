"""Guesses, before fusion, at how a value will be read from memory. They steer only speed."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.elementwise import CastOp, PointwiseOp, broadcast_index
from opc.dialects.expr import ONE, ZERO, Shape, dense_strides, dot
from opc.dialects.facts import Facts
from opc.dialects.function import DEFAULT_HINT, FuncOp
from opc.dialects.sources import ConstantOp, FullOp
from opc.dialects.views import ConcatOp, SliceOp, TransposeOp, ViewOp, WindowOp

_FURTHEST = 64
"""Operations to look back through, which keeps the time for a long chain linear."""


class Neighbour(NamedTuple):
    source: SSAValue
    """The array that the value mostly comes from."""
    is_next: bool
    """Whether the step goes to that array's next element in memory."""


def is_argument_in_rows(value: SSAValue, likely: dict[str, int]) -> bool:
    """Whether it is a view of an argument, and contiguous along its last axis."""
    source = value
    while isinstance(op := source.owner, TransposeOp | SliceOp):
        source = op.source
    func = source.block.parent_op() if isinstance(source, BlockArgument) else None
    last = array_of(value).rank - 1
    return isinstance(func, FuncOp) and neighbour_along(func, value, last, likely).is_next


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
    first, second = (dot(index, _strides(func, value)).evaluate(likely) for index in pair)
    return Neighbour(value, second - first == array_of(value).dtype.size)


def lies_as_one(func: FuncOp, value: SSAValue, outer: int, inner: int) -> bool:
    """Whether all that it is computed from is in memory, with these two axes end to end there."""
    shape, facts = array_of(value).shape, func.signs()
    steps = (outer, ZERO), (inner, ONE), (outer, ONE)
    corners = [tuple(n if k == axis else ZERO for k in range(len(shape))) for axis, n in steps]
    pending = [(value, corners)]
    for x, indices in pending:
        if len(set(indices)) == 1 or isinstance(op := x.owner, FullOp):
            continue
        if len(pending) > _FURTHEST:
            return False
        if isinstance(op, ViewOp):
            pending.append((op.source, [op.source_index(index, facts) for index in indices]))
        elif isinstance(op, PointwiseOp):
            for operand, given in zip(op.operands, op.inputs, strict=True):
                pending.append((operand, [broadcast_index(at, given.shape) for at in indices]))
        elif isinstance(op, ArrayOp) and not isinstance(op, ConstantOp):
            return False
        else:
            first, along, across = (dot(index, _strides(func, x)) for index in indices)
            if across - first != (along - first) * shape[inner]:
                return False
    return True


def _strides(func: FuncOp, value: SSAValue) -> Shape:
    if isinstance(value, BlockArgument) and value.block is func.block:
        return func.parameters.data[value.index].strides
    return dense_strides(array_of(value).shape, array_of(value).dtype.size)


def back_to_windows(value: SSAValue) -> list[SSAValue]:
    """If it is the taps of a window, through views and casts: each value from it back to those."""
    chain, length = list[SSAValue](), 0
    while isinstance(op := value.owner, ViewOp | CastOp) and len(chain) < _FURTHEST:
        chain.append(value)
        value = op.operands[0]
        if isinstance(op, WindowOp):
            length = len(chain)
    return chain[:length]


def taps_lie_along(value: SSAValue, axis: int) -> bool:
    """Whether neighbours on that axis are so in what the windows slide over, if that is stored."""
    rank, source = array_of(value).rank, value
    pair = [tuple(at if k == axis else ZERO for k in range(rank)) for at in (ZERO, ONE)]
    for op in (x.owner for x in back_to_windows(value)):
        assert isinstance(op, ViewOp | CastOp)
        source = op.operands[0]
        pair = [op.source_index(at, Facts()) for at in pair] if isinstance(op, ViewOp) else pair
    first, second = (dot(index, dense_strides(array_of(source).shape, 1)) for index in pair)
    step = second - first
    return step.evaluate(dict.fromkeys(step.names, DEFAULT_HINT)) == 1


def padded_piece(op: ConcatOp) -> int | None:
    """The number of its only piece that is not one and the same constant."""
    fills = [x.owner.value.data if isinstance(x.owner, FullOp) else None for x in op.operands]
    return fills.index(None) if fills.count(None) == 1 and len(set(fills)) == 2 else None
