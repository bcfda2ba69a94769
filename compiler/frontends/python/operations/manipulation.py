"""Functions that rearrange elements, in terms of the dialect's four views and concat."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.computed import size as python_size
from opc.compiler.frontends.python.operands import TracedArray, array, trace
from opc.compiler.frontends.python.operations import indexing
from opc.compiler.frontends.python.scalars import is_number
from opc.dialects.builder import REPEATING_MODES, Value, with_size
from opc.dialects.elementwise import broadcast_shape
from opc.dialects.expr import ONE, ZERO, Expr, at_least, equal, product
from opc.runtime import limits
from opc.runtime.errors import DTypeError, ShapeError, TraceError
from opc.runtime.types.dtypes import BOOL


def reshape(x: Any, shape: Any) -> Value:
    value, t = array(x), trace()
    sizes = operands.lengths(shape, "reshape")
    problem = f"an array of shape {t.show(value.shape)} cannot become {t.show(sizes)}"
    total = product(value.shape)
    unknown = [k for k, size in enumerate(sizes) if not t.decide(at_least(size, 0), "for reshape")]
    if len(unknown) > 1:
        raise ShapeError(f"reshape: {problem}; only one size can be -1")
    for k in unknown:
        rest = product(sizes[:k] + sizes[k + 1 :])
        quotient, leftover = total.split_multiples(rest)
        if leftover != 0 or t.example(rest) == 0:
            t.require(at_least(rest, 1), "reshape", f"{problem}; -1 is ambiguous beside 0")
            quotient = t.facts.floordiv(total, rest)
        sizes[k] = quotient
    t.require(equal(product(sizes), total), "reshape", f"{problem}; it must keep its elements")
    return value.reshape(tuple(sizes))


def permute_dims(x: Any, axes: Any = None) -> Value:
    value = array(x)
    order = operands.axes(axes, value.rank, "transpose")[:: -1 if axes is None else 1]
    if len(order) != value.rank:
        raise ShapeError(f"transpose: {tuple(order)} must list each of the {value.rank} axes")
    return value.transpose(order)


def moveaxis(x: Any, source: Any, destination: Any) -> Value:
    value = array(x)
    old, new = (operands.axes(axes, value.rank, "moveaxis") for axes in (source, destination))
    if len(old) != len(new):
        raise ShapeError("moveaxis: there must be one destination for each source")
    moved, rest = dict(zip(new, old, strict=True)), (k for k in range(value.rank) if k not in old)
    return value.transpose([moved[k] if k in moved else next(rest) for k in range(value.rank)])


def swapaxes(x: Any, first: Any, second: Any) -> Value:
    value = array(x)
    a, b = (operands.axis(axis, value.rank, "swapaxes") for axis in (first, second))
    return value.transpose([{a: b, b: a}.get(k, k) for k in range(value.rank)])


def flip(x: Any, axis: Any = None) -> Value:
    value = array(x)
    axes = operands.axes(axis, value.rank, "flip")
    return indexing.getitem(
        value, tuple(np.s_[:: -1 if k in axes else 1] for k in range(value.rank))
    )


def expand_dims(x: Any, axis: Any = 0) -> Value:
    value = array(x)
    rank, sizes = value.rank + len(operands.listed(axis)), iter(value.shape)
    new = operands.axes(axis, rank, "expand_dims")
    return value.reshape(tuple(ONE if k in new else next(sizes) for k in range(rank)))


def at_least_rank(x: Any, rank: int) -> Value:
    return array(x).with_rank(rank)


def with_axis(x: Any, axis: Any, operation: str) -> tuple[Value, int]:
    """The array and the axis to work along. If either has none, the array is flattened."""
    value = array(x)
    if axis is None or not value.rank:
        value = value.reshape((product(value.shape),))
    return value, operands.axis(0 if axis is None else axis, value.rank, operation)


def squeeze(x: Any, axis: Any = None) -> Value:
    value, t = array(x), trace()
    axes = operands.axes(axis, value.rank, "squeeze")
    if axis is None:
        lengths = [size for size in value.shape if t.depends_on_values(size)]
        if any(t.settle(equal(size, 1), "for squeeze") is None for size in lengths):
            t.wanted = [name for size in lengths for name in size.names if name in t.inner]
            raise TraceError(
                f"squeeze: the rank that is left of shape {t.show(value.shape)} depends on values; "
                "name the axis, or use ravel"
            )
        axes = [k for k in axes if t.decide(equal(value.shape[k], 1), "for squeeze")]
    for k in axes:
        problem = f"axis {k} of shape {t.show(value.shape)} does not have length 1"
        t.require(equal(value.shape[k], 1), "squeeze", problem)
    return value.reshape(tuple(size for k, size in enumerate(value.shape) if k not in axes))


def broadcast_to(x: Any, shape: Any) -> Value:
    return spread(array(x), operands.shape(shape, "broadcast_to"), "broadcast_to")


def spread(value: Value, shape: tuple[Expr, ...], operation: str) -> Value:
    ready = operands.conform(value, shape, operation)
    if ready is None:
        raise ShapeError(
            f"{operation}: shape {trace().show(value.shape)} does not broadcast to "
            f"{trace().show(shape)}; counting from the last axis, each size must be equal or 1"
        )
    return ready.broadcast(shape)


def broadcast_arrays(*arrays: Any) -> tuple[Value, ...]:
    values = operands.broadcast("broadcast_arrays", [array(x) for x in arrays])
    return tuple(value.broadcast(broadcast_shape([v.shape for v in values])) for value in values)


def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    blanks = [
        trace().builder.full(False, BOOL, operands.shape(x, "broadcast_shapes")) for x in shapes
    ]
    return shape_of(broadcast_arrays(*blanks)[0]) if blanks else ()


def _along(value: Value, axis: int, item: Any) -> Value:
    return indexing.getitem(value, (*[slice(None)] * axis, item))


def split(x: Any, sections: Any, axis: Any = 0, *, evenly: bool = True) -> list[Value]:
    value, t = array(x), trace()
    k = operands.axis(axis, value.rank, "split")
    if isinstance(sections, TracedArray) and array(sections).rank == 1:
        sections = list(cast("Iterable[Any]", sections))
    if operands.is_sequence(sections):
        ends = [None, *sections, None]
        return [_along(value, k, slice(*ends[n : n + 2])) for n in range(len(ends) - 1)]
    count, length = operands.integer(sections, "the number of sections"), value.shape[k]
    if count < 1:
        raise ShapeError(f"split: there must be at least one section, not {count}")
    if evenly:
        problem = (
            f"axis {k} of shape {t.show(value.shape)} does not divide into {count}; use array_split"
        )
        t.require(equal(t.facts.mod(length, count), 0), "split", problem)
    each, longer = t.facts.floordiv(length, count), ZERO if evenly else t.facts.mod(length, count)
    limits.check_operations(count)
    starts = [each * n + t.facts.minimum(n, longer) for n in range(count + 1)]
    return [value.narrow(k, starts[n], starts[n + 1] - starts[n]) for n in range(count)]


def unstack(x: Any, axis: Any = 0) -> tuple[Value, ...]:
    value = array(x)
    k = operands.axis(axis, value.rank, "unstack")
    limits.check_operations(count := trace().specialise(value.shape[k]))
    return tuple(_along(value, k, n) for n in range(count))


def pieces(arrays: Any, operation: str) -> list[Value]:
    if isinstance(arrays, TracedArray):
        return list(unstack(arrays))
    if not isinstance(arrays, Sequence | np.ndarray):
        raise DTypeError(
            f"{operation} takes a list or tuple of arrays, not a {type(arrays).__name__}"
        )
    if not len(arrays):
        raise ShapeError(f"{operation} needs at least one array")
    limits.check_operations(len(arrays))
    return [array(x) for x in arrays]


def concat(arrays: Any, axis: Any = 0) -> Value:
    values, t = pieces(arrays, "concat"), trace()
    if axis is None:
        if any(map(is_number, given := arrays if isinstance(arrays, Sequence) else ())):
            # Only here does NumPy join Python numbers as they are, and so keep them weak.
            common = operands.result_type(weak := [operands.operand(x) for x in given])
            values = [operands.as_dtype(x, common) for x in weak]
        values, axis = [reshape(value, -1) for value in values], 0
    first = values[0]
    k = operands.axis(axis, first.rank, "concat")
    for value in values[1:]:
        shapes = f"{t.show(first.shape)} and {t.show(value.shape)}"
        problem = f"the shapes {shapes} may differ only on axis {k}"
        if value.rank != first.rank:
            raise ShapeError(f"concat: {problem}")
        for size, wanted in zip(
            with_size(value.shape, k, first.shape[k]), first.shape, strict=True
        ):
            t.require(equal(size, wanted), "concat", problem)
    dtype = operands.result_type(values)
    return t.builder.concat([value.promote(dtype) for value in values], k)


def stack(arrays: Any, axis: Any = 0) -> Value:
    values = pieces(arrays, "stack")
    for value in values[1:]:
        operands.require_shape("stack", value, values[0].shape)
    k = operands.axis(axis, values[0].rank + 1, "stack")
    return concat([expand_dims(value, k) for value in values], k)


def roll(x: Any, shift: Any, axis: Any = None) -> Value:
    value, t = array(x), trace()
    if axis is None:
        return roll(reshape(value, -1), shift, 0).reshape(value.shape)
    shifts, axes = operands.listed(shift), operands.listed(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll: {len(shifts)} shifts do not match {len(axes)} axes")
    for n in range(max(len(shifts), len(axes))):
        k = operands.axis(axes[n % len(axes)], value.rank, "roll")
        by, length = shifts[n % len(shifts)], value.shape[k]
        if (type(by) is int or isinstance(by, np.integer)) and abs(int(by)) > operands.LONGEST:
            by = int(by) % max(t.specialise(length), 1)
        moved = t.facts.mod(operands.expr(by, "a shift"), t.facts.maximum(length, 1))
        value = t.builder.concat(
            [value.narrow(k, length - moved, moved), value.narrow(k, ZERO, length - moved)], k
        )
    return value


def pad(x: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Value:
    """With a constant, or by one of the `REPEATING_MODES`."""
    value, t = array(x), trace()
    if mode in REPEATING_MODES:
        return _continued(value, pairs(pad_width, value.rank, "pad_width"), mode)
    widths, fills = (
        pairs(pad_width, value.rank, "pad_width"),
        pairs(constant_values, value.rank, "constant_values"),
    )
    for k, (lengths, numbers) in enumerate(zip(widths, fills, strict=True)):
        before, after = (
            spread(
                operands.as_dtype(operands.operand(number), value.dtype),
                with_size(value.shape, k, length),
                "pad",
            )
            for length, number in zip(operands.shape(lengths, "pad"), numbers, strict=True)
        )
        value = t.builder.concat([before, value, after], k)
    return value


def _continued(value: Value, widths: list[list[Any]], mode: str) -> Value:
    for k, lengths in enumerate(widths):
        before, after = operands.shape(lengths, "pad")
        if trace().decide(at_least(before + after, 1), "for pad"):
            problem = f"axis {k} is empty, so it can be extended only with mode='constant'"
            trace().require(at_least(value.shape[k], 1), "pad", problem)
            value = value.continued(k, before, after, mode)
    return value


def pairs(given: Any, rank: int, what: str) -> list[list[Any]]:
    """A (before, after) for each axis, from any of the shorter forms that `np.pad` takes."""

    def has_axes(x: Any) -> bool:
        return array(x).rank > 0 if isinstance(x, TracedArray | Value) else operands.is_sequence(x)

    def listed(x: Any) -> list[Any]:
        is_traced = isinstance(x, TracedArray | Value)
        return list(unstack(x)) if is_traced and has_axes(x) else operands.listed(x)

    items = listed(given)
    rows = [listed(item) for item in items] if any(map(has_axes, items)) else [items]
    if len(rows) not in (1, rank) or any(
        len(row) not in (1, 2) or any(map(has_axes, row)) for row in rows
    ):
        raise ShapeError(f"pad: {what} must be a number, a pair, or a pair for each of {rank} axes")
    return [row * (2 // len(row)) for row in rows * (rank if len(rows) == 1 else 1)]


def shape_of(x: Any) -> tuple[Any, ...]:
    return tuple(python_size(trace(), size) for size in array(x).shape)
