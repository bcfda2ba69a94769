"""Keeps the arrays between convolutions channels-last.

A convolution computes its result in that order, and transposes it with the key `layout`. This pass
moves such a transpose down past each operation that can work in any order of axes. The next
convolution's own transpose then cancels it, so one remains only where a layout is really left.

A scan is always stored. It keeps the order of a transposed argument, if a result does too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from xdsl.ir import Block, BlockArgument, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Array, Bare, array_of
from opc.dialects.base import ArrayOp, statements
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.expr import ONE, Shape
from opc.dialects.function import FuncOp
from opc.dialects.indexed import GatherOp, ScatterOp
from opc.dialects.reductions import ReduceOp, ScanOp
from opc.dialects.views import (
    BroadcastOp,
    ConcatOp,
    ReshapeOp,
    SliceOp,
    TransposeOp,
    WindowOp,
    matching_runs,
)
from opc.passes.analysis.layouts import neighbour_along
from opc.passes.base import FunctionPass, erase_unused

_T = TypeVar("_T")

Order = tuple[int, ...]
"""An array's axes, from the slowest in memory to the fastest."""


class _Stored(NamedTuple):
    """A value, transposed by `order`."""

    value: SSAValue
    order: Order


@dataclass(frozen=True)
class ChooseLayouts(FunctionPass):
    """Moves a convolution's transpose down, so that the arrays after it stay channels-last."""

    name = "choose-layouts"

    def run(self, func: FuncOp) -> None:
        if any(isinstance(x.owner, TransposeOp) for x in func.returns.operands):
            for op in [op for op in func.block.ops if isinstance(op, ScanOp)]:
                _follow_argument(op, func)
        if any(isinstance(op, TransposeOp) and op.layout for op in statements(func.block)):
            for block in func.blocks():
                _choose(block)
            erase_unused(func)


def _follow_argument(op: ScanOp, func: FuncOp) -> None:
    likely, axes = func.likely_values(), range(op.array.rank)
    long = [k for k in axes if op.array.shape[k] != 1]
    for axis in long[:-1]:
        source, is_next = neighbour_along(func, op.source, axis, likely)
        if is_next and isinstance(source, BlockArgument):
            order = (*(k for k in reversed(axes) if k != axis), axis)
            moved = Value(Builder.replacing(op), op.source).transpose(order)
            array, along = Array(op.array.dtype, moved.shape), order.index(op.axis.data)
            scan = moved.builder.make(ScanOp, [moved], array, kind=op.kind.data, axis=along)
            _replace(op, _Stored(scan.ssa, order))
            Rewriter.erase_op(op)
            return


def _choose(block: Block) -> None:
    stored: dict[SSAValue, _Stored] = {}
    for op in [op for op in block.ops if isinstance(op, ArrayOp)]:
        known = [stored[x] for x in op.operands if x in stored]
        if isinstance(op, TransposeOp):
            value, order = known[0] if known else (op.source, range(op.array.rank))
            found = _Stored(value, tuple(map(op.axes.data.index, order)))
            if not op.layout:  # Any other says which order the work after it is to have.
                if known:
                    _replace(op, found)
                continue
        elif not known or not (found := _in_order(op, known, stored)):  # type: ignore[assignment]
            continue
        value, long = _replace(op, found), [k for k in found.order if op.array.shape[k] != 1]
        if long != sorted(long):
            stored[value] = found


def _replace(op: ArrayOp, found: _Stored) -> SSAValue:
    inverse = [found.order.index(axis) for axis in range(len(found.order))]
    new = Value(Builder.replacing(op), found.value).transpose(inverse).ssa
    op.result.replace_all_uses_with(new)
    return new


def _permuted(items: Sequence[_T], order: Order) -> tuple[_T, ...]:
    return tuple(items[axis] for axis in order)


def _in_order(
    op: ArrayOp, known: Sequence[_Stored], stored: dict[SSAValue, _Stored]
) -> _Stored | None:
    """The same work on transposed operands, if it can be done so."""
    builder, array = Builder.replacing(op), op.array
    value, order = max(known, key=lambda x: _long_axes(x.value))
    if isinstance(op, PointwiseOp) and _long_axes(value) < max(map(_long_axes, op.operands)):
        return None  # A value for each row does not decide how whole rows lie.
    if isinstance(op, ReshapeOp):
        if (after := _reshaped(order, op.inputs[0].shape, array.shape)) is None:
            return None
        return _Stored(Value(builder, value).reshape(_permuted(array.shape, after)).ssa, after)
    if isinstance(op, WindowOp):
        operands, order = [Value(builder, value)], (*order, len(order))
    elif _allows(op, order := _of_rank(order, array.rank)):
        operands = [_transposed(x, order, stored) for x in builder.wrap(op.operands)]
    else:
        return None
    properties: dict[str, Any] = {
        k: x.data for k, x in op.properties.items() if isinstance(x, Bare)
    }
    if "axis" in properties:
        properties["axis"] = order.index(properties["axis"])
    if "axes" in properties:
        properties["axes"] = tuple(map(order.index, properties["axes"]))
    if isinstance(op, SliceOp):
        properties = {key: _permuted(numbers, order) for key, numbers in properties.items()}
    array = Array(array.dtype, _permuted(array.shape, order))
    return _Stored(builder.make(type(op), operands, array, **properties).ssa, order)


def _long_axes(value: SSAValue) -> int:
    return sum(size != 1 for size in array_of(value).shape)


def _allows(op: ArrayOp, order: Order) -> bool:
    if isinstance(op, ScatterOp):  # Values for one place must keep their order.
        shared = [k for k in order if k in op.axes.data or op.array.shape[k] != op.walked[k]]
        return shared == sorted(shared)
    if isinstance(op, ReduceOp):
        return not op.is_ordered
    return isinstance(op, PointwiseOp | BroadcastOp | SliceOp | ConcatOp | GatherOp)


def _of_rank(order: Order, rank: int) -> Order:
    """With the axes that broadcasting puts in front."""
    new = rank - len(order)
    return (*range(new), *(axis + new for axis in order))


def _transposed(x: Value, order: Order, stored: dict[SSAValue, _Stored]) -> Value:
    if not x.rank:
        return x
    value, own = stored.get(x.ssa) or (x.ssa, tuple(range(x.rank)))
    x, own = Value(x.builder, value), _of_rank(own, len(order))
    x = x.reshape((ONE,) * (len(order) - x.rank) + x.shape)
    return x if own == order else x.transpose([own.index(axis) for axis in order])


def _reshaped(order: Order, old: Shape, new: Shape) -> Order | None:
    """The order after a reshape, unless that joins axes that are not neighbours in this one."""
    places: dict[int, tuple[int, int]] = {}
    long = [axis for axis in order if old[axis] != 1]
    for before, after in matching_runs(old, new):
        first = long.index(before[0]) if before else 0
        if long[first : first + len(before)] != before:
            return None
        places |= {axis: (first, axis) for axis in after}
    for axis in range(len(new)):  # One of size 1 may yet grow, and so follows its neighbour.
        places.setdefault(axis, (places[axis - 1][0] if axis else -1, axis))
    return tuple(sorted(places, key=places.__getitem__))
