"""Reading and writing at indices that are data.

As in PyTorch, a negative index counts from the end only in `x[...]`, and is otherwise out of range.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from opc.compiler.frontends.torch.lowerings.table import LoweringContext, Operand, along, lowers
from opc.compiler.frontends.torch.tensors import Unsupported, inverse
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import broadcast_shape
from opc.dialects.expr import ONE, Shape
from opc.dialects.nn.positions import from_start
from opc.dialects.reductions import identity
from opc.runtime.types.dtypes import BOOL, I64, U8

Indices = Sequence[Value | None]

_KINDS = {"set": "set", "sum": "sum", "add": "sum", "mean": "sum", "amax": "max", "amin": "min"}
_KINDS |= {"prod": "prod", "multiply": "prod"}
"""The kind of scatter for each name that PyTorch has for a reduction."""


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
            axis: index.promote(I64).with_rank(table.rank, first + width - index.rank)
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
        return mask.with_rank(x.rank, 0).where(at.stored(new), x)
    convert = at.operand if accumulate else at.stored
    brackets = _Brackets.of(convert(x), indices)
    values = values.reshape(values.shape[max(values.rank - len(brackets.picked), 0) :])
    values = convert(values).broadcast(brackets.picked).reshape(brackets.walked)
    table = _scatter(at, brackets.table, values, brackets.by_axis, "sum" if accumulate else "set")
    sizes = tuple(x.shape[axis] for axis in brackets.order)
    return table.reshape(sizes).transpose(inverse(brackets.order))


def _scatter(
    at: LoweringContext,
    table: Value,
    values: Value,
    by_axis: dict[int, Value],
    reduce: str,
    include_self: bool = True,
) -> Value:
    if (kind := _KINDS.get(reduce)) is None or (reduce == "mean" and at.dtype is BOOL):
        raise Unsupported(f"opc has no reduction {reduce!r} of {at.dtype}")
    if at.dtype is BOOL and kind == "sum":  # In a byte, a count of 256 would be false.
        kind = "max"
    if not include_self:
        start = at.builder.full(identity(kind, table.dtype), table.dtype, values.shape)
        table = table.scatter("set", start, by_axis)
    table = table.scatter(kind, values, by_axis)
    if reduce != "mean":
        return table
    counts = at.builder.full(include_self, I64, table.shape)
    counts = counts.scatter("sum", at.builder.full(1, I64, values.shape), by_axis)
    counts = counts.apply("maximum", 1)
    if table.dtype.is_integer:
        return table.promote(I64).apply("floor_divide", counts)
    return table / counts.cast(table.dtype)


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


@lowers("gather")
def _gather(at: LoweringContext, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    x, axis = along(x, dim)
    if 0 in index.shape:
        return at.builder.full(0, at.dtype, at.shape)
    index = index.with_rank(x.rank)
    table = x.corner(with_size(index.shape, axis, x.shape[axis]))
    return table.gather({axis: _checked(index, x, axis)})


def _operands(at: LoweringContext, reduce: str, *given: Operand) -> list[Value]:
    return [at.stored(x) if reduce == "set" else at.operand(x) for x in given]


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter_elements(
    at: LoweringContext,
    x: Value,
    dim: int,
    index: Value,
    source: Operand,
    reduce: str = "set",
    include_self: bool = True,
) -> Value:
    x, values = _operands(at, reduce, x, source)
    x, axis = along(x, dim)
    if 0 in index.shape:
        return x
    index = index.with_rank(x.rank)
    values = values.corner(index.shape) if values.rank else values.broadcast(index.shape)
    by_axis = {axis: _checked(index, x, axis)}
    shorter = (k for k in range(x.rank) if k != axis and index.shape[k] != x.shape[k])
    by_axis |= {k: index.coordinates(k) for k in shorter}
    return _scatter(at, x, values, by_axis, reduce, include_self)


lowers("scatter_add")(partial(_scatter_elements, reduce="sum"))


@lowers("index_reduce")
def _scatter_slices(
    at: LoweringContext,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str,
    include_self: bool,
) -> Value:
    (x, axis), (values, _) = (along(y, dim) for y in _operands(at, reduce, x, source))
    by_axis = {axis: _checked(index.with_rank(x.rank, axis), x, axis)}
    return _scatter(at, x, values, by_axis, reduce, include_self)
