"""Operators that read or write at indices that are data."""

from __future__ import annotations

from typing import Literal

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.evaluation import fixed
from opc.compiler.frontends.onnx.operators.common import along, axis_of, require, scalar
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import indexing, manipulation, selection
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, Shape, at_least, equal
from opc.dialects.nn.positions import from_start
from opc.runtime.types.dtypes import BOOL, I64, U8

_Reduction = Literal["none", "add", "mul", "max", "min"]
_KINDS = {"none": "set", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


@operator("Gather")
def _gather(x: Value, indices: Value, *, axis: int) -> Value:
    k, index = axis_of(x, axis), known.peek(indices)
    if index is None or index.shape != ():
        return selection.take(x, indices, k)
    if index.dtype != object:
        return indexing.getitem(x, (*[slice(None)] * k, index.item()))
    # A loop's own number is a slice, which needs no check and can be vectorised.
    at, facts = index.item(), trace().facts
    if facts.nonnegative(at) and facts.nonnegative(x.shape[k] - 1 - at):
        return x.narrow(k, at, ONE).reshape(x.shape[:k] + x.shape[k + 1 :])
    return selection.take(x, indices, k)


def _check_elements(x: Value, indices: Value, axis: int) -> None:
    require(x.rank == indices.rank, "the indices must have as many axes as the data")
    for k in set(range(x.rank)) - {axis}:
        require(at_least(x.shape[k], indices.shape[k]), f"the indices are too long on axis {k}")


@operator("GatherElements")
def _gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    _check_elements(x, indices, k := axis_of(x, axis))
    table = x.corner(with_size(indices.shape, k, x.shape[k]))
    return table.gather({k: indices.promote(I64)})


def _scatter(x: Value, values: Value, indices: dict[int, Value], reduction: str) -> Value:
    if x.dtype is BOOL and reduction != "none":
        kind = "max" if reduction in ("add", "max") else "min"
        return x.cast(U8).scatter(kind, values.cast(U8), indices).cast(BOOL)
    require(reduction in ("none", "add") or not x.dtype.is_complex, "it needs real numbers")
    return x.scatter(_KINDS[reduction], values, indices)


@operator("ScatterElements")
def _scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int, reduction: _Reduction = "none"
) -> Value:
    _check_elements(x, indices, k := axis_of(x, axis))
    operands.require_shape("updates", updates, indices.shape)
    by_axis = {n: updates.coordinates(n) for n in range(x.rank) if x.shape[n] != updates.shape[n]}
    return _scatter(x, updates, by_axis | {k: indices.promote(I64)}, reduction)


def _addressed(x: Value, indices: Value, batch: int) -> tuple[Value, dict[int, Value], Shape]:
    """The table and each axis's indices for a gather, and the shape that ONNX gives its result."""
    require(0 <= batch < min(x.rank, indices.rank), "it has too few axes")
    depth, walked = fixed(indices.shape[-1]), indices.shape[batch:-1]
    require(1 <= depth <= x.rank - batch, f"each index must have 1 to {x.rank - batch} numbers")
    for k in range(batch):
        require(equal(x.shape[k], indices.shape[k]), "the batch axes must agree")
    table = x.reshape((*x.shape[:batch], *(ONE,) * len(walked), *x.shape[batch:]))
    spread = (*indices.shape[:-1], *(ONE,) * (x.rank - batch))
    by_axis = {
        batch + len(walked) + k: indexing.getitem(indices, (..., k)).promote(I64).reshape(spread)
        for k in range(depth)
    }
    return table, by_axis, (*indices.shape[:-1], *x.shape[batch + depth :])


@operator("GatherND")
def _gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    table, by_axis, shape = _addressed(x, indices, batch_dims)
    return table.gather(by_axis).reshape(shape)


@operator("ScatterND")
def _scatter_nd(
    x: Value, indices: Value, updates: Value, *, reduction: _Reduction = "none"
) -> Value:
    table, by_axis, shape = _addressed(x, indices, 0)
    operands.require_shape("updates", updates, shape)
    walked = indices.rank - 1
    values = updates.reshape((*shape[:walked], *(ONE,) * len(by_axis), *shape[walked:]))
    return _scatter(table, values, by_axis, reduction).reshape(x.shape)


@operator("TensorScatter")
def _tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Value:
    k = axis_of(cache, axis)
    require(
        k > 0 and update.rank == cache.rank, "it needs equal ranks, and an axis after the batch"
    )
    operands.require_shape("update", update, with_size(cache.shape, k, update.shape[k]))
    require(at_least(cache.shape[k], update.shape[k]), "the update is longer than the cache")
    at, length = update.coordinates(k), cache.shape[k]
    at = at + along(starts, 0, update) if starts else at
    if mode == "circular":
        at = at.apply("remainder", cache.builder.size(length))
    else:
        at = from_start(at, length)
    return cache.scatter("set", update, {k: at})


@operator("OneHot")
def _one_hot(indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    builder, (length,) = trace().builder, known.sizes(scalar(depth).promote(I64))
    require(at_least(length, 0), "its depth cannot be negative")
    require(values.rank == 1, "it needs two values")
    require(equal(values.shape[0], 2), "it needs two values")
    at = manipulation.expand_dims(indices.promote(I64), axis)
    at, k = at.apply("less", 0).where(at + builder.size(length), at), axis_of(at, axis)
    is_hot = at.apply("equal", at.filler(0, k, length).coordinates(k))
    return is_hot.where(indexing.getitem(values, 1), indexing.getitem(values, 0))


@operator("ReverseSequence")
def _reverse_sequence(
    x: Value, lengths: Value, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]
) -> Value:
    require(x.rank >= 2 and batch_axis != time_axis, "it needs an axis each for batch and time")
    time, length = x.coordinates(time_axis), along(lengths, batch_axis, x)
    at = time.apply("less", length).where(length - 1 - time, time)
    # A negative length gets an index that is out of range, as too long a one does.
    beyond = x.builder.size(x.shape[time_axis])
    return x.gather({time_axis: length.apply("less", 0).where(beyond, at)})
