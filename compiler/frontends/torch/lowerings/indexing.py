"""Reading and writing at indices that are data.

As in PyTorch, a negative index counts from the end only in `x[...]`, and is otherwise out of range.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opc.compiler.frontends.torch.lowerings.table import (
    LoweringContext,
    Operand,
    along,
    lowers,
    with_rank,
)
from opc.compiler.frontends.torch.tensors import Unsupported, inverse
from opc.dialects.builder import Value
from opc.dialects.elementwise import broadcast_shape
from opc.dialects.expr import ONE, ZERO, Shape
from opc.dialects.nn.positions import from_start
from opc.runtime.types.dtypes import BOOL, I64, U8

Indices = Sequence[Value | None]


@dataclass(frozen=True)
class _Brackets:
    """`x[indices]`, arranged for a gather or a scatter."""

    table: Value
    by_axis: dict[int, Value]
    picked: Shape
    """Of `x[indices]`."""
    walked: Shape
    """The same, at the table's rank."""
    order: tuple[int, ...]
    """The axes of `x`, as the table has them."""

    @classmethod
    def of(cls, x: Value, indices: Indices) -> _Brackets:
        given = {axis: index for axis, index in enumerate(indices) if index}
        if any(index.dtype in (BOOL, U8) for index in given.values()):
            raise Unsupported("a mask picks a number of elements that depends on data")
        others = [axis for axis in range(x.rank) if axis not in given]
        first = min(given) if max(given) - min(given) < len(given) else 0
        order = (*others[:first], *given, *others[first:])
        sizes = [x.shape[axis] for axis in order]
        before, after = sizes[:first], sizes[first + len(given) :]
        common = broadcast_shape([index.shape for index in given.values()])
        width = max(len(common), len(given))
        indexed = (*sizes[first : first + len(given)], *(ONE,) * (width - len(given)))
        table = x.transpose(order).reshape((*before, *indexed, *after))
        by_axis = {
            axis: with_rank(index.promote(I64), table.rank, first + width - index.rank)
            for axis, index in enumerate(given.values(), first)
        }
        walked = (*before, *(ONE,) * (width - len(common)), *common, *after)
        return cls(table, by_axis, (*before, *common, *after), walked, order)


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(at: LoweringContext, x: Value, indices: Indices) -> Value:
    brackets = _Brackets.of(x, indices)
    return brackets.table.gather(brackets.by_axis)


@lowers("index_put _unsafe_index_put")
def _put(at: LoweringContext, x: Value, indices: Indices, values: Value, accumulate: bool) -> Value:
    mask = indices[0] if len(indices) == 1 else None
    if mask and mask.dtype is BOOL and not values.rank:
        new = at.operand(x) + at.operand(values) if accumulate else values
        return with_rank(mask, x.rank, 0).where(at.stored(new), x)
    convert = at.operand if accumulate else at.stored
    brackets = _Brackets.of(convert(x), indices)
    values = values.reshape(values.shape[max(values.rank - len(brackets.picked), 0) :])
    values = convert(values).broadcast(brackets.picked).reshape(brackets.walked)
    table = _scatter(brackets.table, values, brackets.by_axis, accumulate)
    sizes = tuple(x.shape[axis] for axis in brackets.order)
    return table.reshape(sizes).transpose(inverse(brackets.order))


def _scatter(table: Value, values: Value, by_axis: dict[int, Value], adds: bool) -> Value:
    if not adds:
        return table.scatter("set", values, by_axis)
    if table.dtype is U8:  # Truths, which a count of 256 would make false again.
        table, values = table.cast(I64), values.cast(I64)
    return table.scatter("sum", values, by_axis)


def _checked(index: Value, x: Value, axis: int) -> Value:
    return from_start(index.promote(I64), x.shape[axis])


@lowers("index_select")
def _select(at: LoweringContext, x: Value, dim: int, index: Value) -> Value:
    x, axis = along(x, dim)
    return _index(at, x, [*[None] * axis, _checked(index, x, axis)])


@lowers("embedding")
def _embedding(
    at: LoweringContext, weight: Value, index: Value, *for_the_gradient: object
) -> Value:
    return _select(at, weight, 0, index)


def _corner(x: Value, shape: Shape, axis: int | None = None) -> Value:
    """The start of each axis, except that it keeps all of `axis`."""
    sizes = tuple(x.shape[k] if k == axis else size for k, size in enumerate(shape))
    return x if sizes == x.shape else x.slice((ZERO,) * x.rank, (1,) * x.rank, sizes)


@lowers("gather")
def _gather(at: LoweringContext, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    x, axis = along(x, dim)
    if 0 in index.shape:
        return at.builder.full(0, at.dtype, at.shape)
    index = with_rank(index, x.rank)
    return _corner(x, index.shape, axis).gather({axis: _checked(index, x, axis)})


def _scattering(*, adds: bool) -> Callable[..., Value]:
    def lowering(at: LoweringContext, x: Value, dim: int, index: Value, source: Operand) -> Value:
        convert = at.operand if adds else at.stored
        x, axis = along(convert(x), dim)
        if 0 in index.shape:
            return x
        index, values = with_rank(index, x.rank), convert(source)
        values = _corner(values, index.shape) if values.rank else values.broadcast(index.shape)
        by_axis = {axis: _checked(index, x, axis)}
        shorter = (k for k in range(x.rank) if k != axis and index.shape[k] != x.shape[k])
        by_axis |= {k: index.coordinates(k) for k in shorter}
        return _scatter(x, values, by_axis, adds)

    return lowering


lowers("scatter.src scatter.value")(_scattering(adds=False))
lowers("scatter_add")(_scattering(adds=True))
