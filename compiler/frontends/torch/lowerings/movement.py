"""Operators that make elements from nothing, or move them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch.fx.node import map_arg

from opc.compiler.frontends.torch.lowerings.table import (
    LOWERINGS,
    LoweringContext,
    Operand,
    Size,
    along,
    full_names,
    lowers,
    static,
)
from opc.compiler.frontends.torch.tensors import fake
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, apply
from opc.runtime.types.dtypes import F64, I64

LIKE = full_names("empty_like full_like ones_like zeros_like fill.Scalar")
LIKE += full_names("new_empty new_empty_strided new_full new_ones new_zeros")
"""They take a tensor only for its shape or its dtype."""

COPIES = [*LIKE, *full_names("clone copy copy_ lift_fresh_copy")]
"""Those that are no faster in opc, unless they are fused with something else."""


@lowers("empty.memory_format empty_like empty_permuted empty_strided new_empty new_empty_strided")
@lowers("zeros zeros_like new_zeros")
def _zeros(at: LoweringContext, *shapes: object) -> Value:
    return at.builder.full(0, at.dtype, at.shape)


@lowers("ones ones_like new_ones")
def _ones(at: LoweringContext, *shapes: object) -> Value:
    return at.builder.full(1, at.dtype, at.shape)


@lowers("full full_like new_full scalar_tensor fill.Scalar")
def _full(at: LoweringContext, *arguments: Operand) -> Value:
    return at.stored(arguments[-1]).broadcast(at.shape)


@lowers("arange")
def _count(at: LoweringContext, end: Operand) -> Value:
    return at.builder.iota(at.shape[0])


@lowers("arange.start arange.start_step")
def _range(at: LoweringContext, start: Operand, end: Operand, step: Operand = 1) -> Value:
    exact = F64 if at.dtype.kind == "f" else I64
    steps = at.builder.iota(at.shape[0]).promote(exact)
    return at.stored(start, exact) + steps * at.stored(step, exact)


@lowers("view _unsafe_view _reshape_alias unsqueeze squeeze squeeze.dim squeeze.dims")
@lowers("alias detach clone lift_fresh_copy")
def _same_elements(at: LoweringContext, x: Value, *shape: object) -> Value:
    return x


@lowers("_to_copy")
def _convert(at: LoweringContext, x: Value, *dtype: object) -> Value:
    return at.stored(x)


LOWERINGS["prims.convert_element_type.default"] = _convert
LOWERINGS["opc.relayout.default"] = _same_elements


@lowers("copy copy_")
def _copy(at: LoweringContext, destination: Value, source: Value) -> Value:
    extra = max(source.rank - destination.rank, 0)
    return at.stored(source).reshape(source.shape[extra:]).broadcast(at.shape)


@lowers("expand")
def _expand(at: LoweringContext, x: Value, shape: object, implicit: bool) -> Value:
    return x.broadcast(at.shape)


@lowers("repeat")
def _repeat(at: LoweringContext, x: Value, counts: Sequence[Size]) -> Value:
    pairs = list(zip(map(Expr.of, counts), x.with_rank(len(counts)).shape, strict=True))
    spaced = x.reshape(tuple(n for _, size in pairs for n in (ONE, size)))
    return spaced.broadcast(tuple(n for pair in pairs for n in pair))


@lowers("permute")
def _permute(at: LoweringContext, x: Value, dims: Sequence[int]) -> Value:
    return x.transpose([dim % x.rank for dim in dims])


@lowers("t transpose.int")
def _swap(at: LoweringContext, x: Value, first: int = 0, second: int = -1) -> Value:
    x, a = along(x, first)
    b = second % x.rank
    return x.transpose([{a: b, b: a}.get(k, k) for k in range(x.rank)])


@lowers("flip")
def _flip(at: LoweringContext, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        x, axis = along(x, dim)
        x = x.flip(axis)
    return x


def _clamped_index(at: LoweringContext, index: Size | None, length: Expr) -> Expr:
    """Counted from the start, and moved to the nearest end if it is outside."""
    index = Expr.of(index or 0)
    if at.example(index) < 0:
        index += length
    return ZERO if at.example(index) < 0 else length if at.example(index - length) > 0 else index


@lowers("slice.Tensor")
def _slice(
    at: LoweringContext, x: Value, dim: int, start: Size | None, end: object, step: Size
) -> Value:
    x, axis = along(x, dim)
    starts = with_size((ZERO,) * x.rank, axis, _clamped_index(at, start, x.shape[axis]))
    return x.slice(starts, [static(step) if k == axis else 1 for k in range(x.rank)], at.shape)


@lowers("select.int")
def _select(at: LoweringContext, x: Value, dim: int, index: Size) -> Value:
    x, axis = along(x, dim)
    return x.narrow(axis, _clamped_index(at, index, x.shape[axis]), ONE)


@lowers("split.Tensor split_with_sizes")
def _split(at: LoweringContext, x: Value, sizes: object, dim: int) -> list[Value]:
    x, axis = along(x, dim)
    lengths = [array.shape[axis] for array in at.results if array]
    starts = accumulate(lengths, initial=ZERO)
    return [x.narrow(axis, start, length) for start, length in zip(starts, lengths, strict=False)]


@lowers("cat")
def _concat(at: LoweringContext, pieces: Sequence[Value], dim: int) -> Value:
    # An empty vector may be joined to anything.
    kept = [at.stored(x) for x in pieces if x.rank == len(at.shape)]
    axis = dim % len(at.shape)
    return at.builder.concat(kept, axis, at.shape[axis])


@lowers("constant_pad_nd")
def _pad(at: LoweringContext, x: Value, widths: Sequence[Size], fill: Operand) -> Value:
    for k in range(len(widths) // 2):
        axis, sides = x.rank - 1 - k, [Expr.of(width) for width in widths[2 * k : 2 * k + 2]]
        head, tail = (apply("max", width, ZERO) for width in sides)
        x = x.narrow(axis, head - sides[0], at.shape[axis] - head - tail)
        x = x.pad(axis, head, tail, at.stored(fill))
    return x


def _guard_start(at: LoweringContext, axis: int) -> None:
    """PyTorch guards which end an index counts from when it reads there, but not to write."""
    given: Sequence[Any] = map_arg(at.node.args, fake)
    x, start = given[0], given[3] if len(given) > 3 else None
    if start is not None and torch.SymInt in (type(start), type(x.shape[axis])):
        torch.ops.aten.slice.Tensor(x, axis, start)


@lowers("slice_scatter")
def _with_slice(
    at: LoweringContext,
    x: Value,
    part: Value,
    dim: int,
    start: Size | None,
    end: object,
    step: Size,
) -> Value:
    x, axis = along(x, dim)
    part, length = at.stored(part), x.shape[axis]
    _guard_start(at, axis)
    first = _clamped_index(at, start, length)
    if step != 1:
        indices = part.coordinates(axis) * at.stored(step, I64) + at.builder.size(first)
        return x.scatter("set", part, {axis: indices})
    stop = first + part.shape[axis]
    pieces = [x.narrow(axis, ZERO, first), part, x.narrow(axis, stop, length - stop)]
    return at.builder.concat(pieces, axis, length)


@lowers("select_scatter")
def _with_element(at: LoweringContext, x: Value, part: Value, dim: int, index: Size) -> Value:
    x, axis = along(x, dim)
    return _with_slice(at, x, part.reshape(with_size(x.shape, axis, ONE)), axis, index, None, 1)
