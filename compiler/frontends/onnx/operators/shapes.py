"""Operators that make, measure or rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.graph import DTYPES
from opc.compiler.frontends.onnx.known import Given
from opc.compiler.frontends.onnx.operators.common import (
    axes_of,
    axis_of,
    common_shape,
    conform,
    padded,
    require,
    scalar,
    unless_empty,
)
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.onnx.unrolling import Site
from opc.compiler.frontends.python.operands import LONGEST, trace
from opc.compiler.frontends.python.operations import creation, indexing, manipulation, selection
from opc.compiler.frontends.python.scalars import size as python_size
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, Shape, at_least, equal, product
from opc.runtime.types.dtypes import I64


def _numbers(sizes: Sequence[Expr]) -> list[Any]:
    """As the tracer's own functions take them."""
    return [python_size(trace(), size) for size in sizes]


def _shape_from(given: Given) -> Shape:
    shape = tuple(known.sizes(given))
    for size in shape:
        require(at_least(size, 0), f"the shape {trace().show(shape)} has a negative size")
    return shape


@operator("Constant")
def _constant(
    *,
    value: NDArray[Any] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    arrays = [] if value is None else [value]
    arrays += [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    arrays += [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    require(len(arrays) == 1, "it needs exactly one value")
    return known.constant(arrays[0])


@operator("ConstantOfShape")
def _constant_of_shape(shape: Value, *, value: NDArray[Any] | None = None) -> Value:
    fill = known.constant(np.zeros((), np.float32) if value is None else value)
    return scalar(fill).broadcast(_shape_from(shape))


@operator("EyeLike")
def _eye_like(x: Value, *, k: int, dtype: int = 0) -> Value:
    require(x.rank == 2, "it needs a matrix")
    diagonal = creation.beside_diagonal(x.shape[0], x.shape[1], "equal", k)
    return diagonal.promote(DTYPES.get(dtype, x.dtype))


@operator("Trilu")
def _trilu(x: Value, k: Value | None = None, *, upper: int) -> Value:
    require(x.rank >= 2, "it needs at least two axes")
    offset = x.coordinates(x.rank - 1) - x.coordinates(x.rank - 2)
    kept = offset.apply("greater_equal" if upper else "less_equal", scalar(k) if k else 0)
    return kept.where(x, 0)


@operator("Shape")
def _shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    sizes = x.shape[start:end]
    if all(size.is_constant for size in sizes):
        return known.constant(np.array([size.offset for size in sizes], np.int64))
    return x.builder.concat([x.builder.size(size).reshape((ONE,)) for size in sizes], 0)


@operator("Size")
def _size(x: Value) -> Value:
    return x.builder.size(product(x.shape))


@operator("Reshape")
def _reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    t, sizes = trace(), known.sizes(shape)
    for k, size in enumerate(sizes):
        require(at_least(size, -1), f"the shape {t.show(sizes)} has a size below -1")
        is_own = k < x.rank and size == x.shape[k]
        if t.depends_on_values(size):
            copied = x.shape[k] if k < x.rank and not (allowzero or is_own) else ZERO
            problem = "a size that depends on data cannot be -1, nor a 0 that stands for another"
            for least in ZERO, t.facts.minimum(copied, 1):
                require(at_least(size, least), problem)
        elif not allowzero and not is_own and t.decide(equal(size, 0), "for Reshape"):
            require(k < x.rank, f"a 0 in the shape {t.show(sizes)} has no size to copy")
            sizes[k] = x.shape[k]
    return manipulation.reshape(x, _numbers(sizes))


@operator("Flatten")
def _flatten(x: Value, *, axis: int) -> Value:
    require(abs(axis) <= x.rank, f"axis {axis} is out of range")
    return x.reshape((product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze")
def _squeeze(x: Value, axes: Given | None = None) -> Value:
    return manipulation.squeeze(x, None if axes is None else known.numbers(axes))


@operator("Unsqueeze")
def _unsqueeze(x: Value, axes: Given) -> Value:
    return manipulation.expand_dims(x, known.numbers(axes))


@operator("Transpose")
def _transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return manipulation.permute_dims(x, perm)


@operator("Expand")
def _expand(x: Value, shape: Value) -> Value:
    t, sizes = trace(), _shape_from(shape)
    whole = common_shape([x.shape, sizes])
    conform(t.builder.full(0, I64, sizes), whole)
    return conform(x, whole).broadcast(whole)


@operator("Tile")
def _tile(x: Value, repeats: Value) -> Value:
    counts = known.sizes(repeats)
    require(len(counts) == x.rank, "it needs a count for each axis")
    return selection.tile(x, _numbers(counts))


@operator("Concat")
def _concat(*pieces: Value, axis: int) -> Value:
    # A piece that is always empty may have any other sizes, as that of a Loop of no steps has.
    k, rank = axis_of(pieces[0], axis), pieces[0].rank
    require(all(x.rank == rank for x in pieces), "its inputs must have equally many axes")
    return manipulation.concat([x for x in pieces if x.shape[k] != 0] or pieces, k)


@operator("Split")
def _split(
    x: Value, split: Given | None = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> list[Value]:
    facts, length = trace().facts, x.shape[k := axis_of(x, axis)]
    if lengths := () if split is None else _shape_from(split):
        require(num_outputs is None, "it cannot have both lengths and num_outputs")
    elif num_outputs is None:
        lengths = (facts.floordiv(length, outputs),) * outputs
    else:
        require(num_outputs == outputs, f"num_outputs must be {outputs}")
        each = facts.floordiv(length + outputs - 1, outputs)
        lengths = (*(each,) * (outputs - 1), length - each * (outputs - 1))
        require(at_least(lengths[-1], 0), f"axis {k} is too short for {outputs} pieces")
    problem = f"lengths {trace().show(lengths)} do not cut axis {k} into {outputs} pieces"
    require(len(lengths) == outputs, problem)
    require(equal(sum(lengths, ZERO), length), problem)
    starts = accumulate(lengths, initial=ZERO)
    return [x.narrow(k, start, size) for start, size in zip(starts, lengths, strict=False)]


@operator("Slice")
def _slice(
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
    *,
    site: Site,
) -> Value:
    t, firsts, lasts = trace(), site.bounds(starts), site.bounds(ends)
    chosen = axes_of(x, known.numbers(axes) if axes else range(len(firsts)))
    strides = known.numbers(steps) if steps else [1] * len(firsts)
    require(len({*map(len, (firsts, lasts, chosen, strides))}) == 1, "its lists differ in length")
    items = [slice(None)] * x.rank
    for k, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        # Unlike in NumPy, going down from before the first element starts at it.
        if step < 0 and t.varies(first):
            first = t.facts.maximum(first, -x.shape[k])
        elif step < 0 and not t.decide(at_least(first + x.shape[k], 0), "for Slice"):
            first = ZERO
        # A bound that stands for "as far as it goes" is left out, which keeps the length simple.
        way = 1 if step > 0 else -1
        start = None if -way * first.offset >= LONGEST else python_size(t, first)
        stop = None if way * last.offset >= LONGEST else python_size(t, last)
        items[k] = slice(start, stop, step)
    return indexing.getitem(x, tuple(items))


@operator("Pad")
def _pad(
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"],
) -> Value:
    widths, chosen = known.sizes(pads), axes_of(x, known.numbers(axes) if axes else None)
    require(len(widths) == 2 * len(chosen), "it needs two pads for each axis")
    value = scalar(fill) if (fill := unless_empty(fill)) else x.like(0)
    for k, before, after in zip(chosen, widths, widths[len(chosen) :], strict=False):
        if mode == "constant":
            x = padded(x, k, before, after, value)
            continue
        kept = [trace().facts.minimum(width, 0) for width in (before, after)]
        x = padded(x, k, kept[0], kept[1], value)
        if kept != [before, after]:
            require(at_least(x.shape[k], 1), f"axis {k} has no elements to repeat")
            x = x.continued(k, before - kept[0], after - kept[1], mode)
    return x


@operator("DepthToSpace")
def _depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"]) -> Value:
    require(x.rank == 4 and blocksize > 0, "it needs four axes, and a positive blocksize")
    (n, depth, h, w), b = x.shape, Expr.of(blocksize)
    c = trace().facts.floordiv(depth, b * b)
    require(equal(c * b * b, depth), "the channels do not divide into blocks")
    if mode == "DCR":
        x = x.reshape((n, b, b, c, h, w)).transpose([0, 3, 4, 1, 5, 2])
    else:
        x = x.reshape((n, c, b, b, h, w)).transpose([0, 1, 4, 2, 5, 3])
    return x.reshape((n, c, h * b, w * b))


@operator("SpaceToDepth")
def _space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    require(x.rank == 4 and blocksize > 0, "it needs four axes, and a positive blocksize")
    (n, c), b = x.shape[:2], Expr.of(blocksize)
    h, w = (trace().facts.floordiv(size, b) for size in x.shape[2:])
    for blocks, size in zip((h, w), x.shape[2:], strict=True):
        require(equal(blocks * b, size), "the image does not divide into blocks")
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return x.reshape((n, c, h, b, w, b)).transpose(order).reshape((n, c * b * b, h, w))
