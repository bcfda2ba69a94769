"""Basic indexing. Lengths are exact for every size, so a slice never needs a guard on one."""

from __future__ import annotations

from typing import Any

import numpy as np

from opc.compiler.trace import operands
from opc.compiler.trace.operands import Traced, trace
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, at_least
from opc.runtime.errors import BoundsError, ShapeError, TraceError


def getitem(x: Any, key: Any) -> Value:
    value = operands.array(x)
    starts, steps, lengths, shape = [], [], [], []
    sizes = iter(value.shape)
    for item in _spelled_out(key, value.rank):
        if item is None:
            shape.append(ONE)
            continue
        size = next(sizes)
        start, step, length = (
            span(item, size) if isinstance(item, slice) else (_position(item, size), 1, ONE)
        )
        starts.append(start)
        steps.append(step)
        lengths.append(length)
        shape += [length] if isinstance(item, slice) else []
    if any(start != 0 for start in starts) or set(steps) - {1} or tuple(lengths) != value.shape:
        value = value.slice(starts, steps, tuple(lengths))
    return value.reshape(tuple(shape))


def _spelled_out(key: Any, rank: int) -> list[Any]:
    """The index with one item for each axis, and None for each new one."""
    items = list(key) if isinstance(key, tuple) else [key]
    for item in items:
        if isinstance(item, Traced | list | tuple | bool | np.bool_) or (
            isinstance(item, np.ndarray) and item.ndim
        ):
            raise TraceError(
                "indexing with an array or a mask is not supported; "
                "use slices and integers, or opc.where(mask, a, b)"
            )
    ellipses = [k for k, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None for item in items) - len(ellipses)
    if len(ellipses) > 1:
        raise BoundsError("an index can have only one '...'")
    if used > rank:
        raise BoundsError(f"{used} indices are too many for an array of {rank} axes")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (rank - used)
    return items


def _counts_from_start(position: Expr) -> bool:
    return trace().decide(at_least(position, 0), "for an index")


def _position(item: Any, size: Expr) -> Expr:
    given = operands.expr(item, "an index")
    from_start = _counts_from_start(given)
    if not trace().can_assume(at_least(size, given + 1 if from_start else -given), "for an index"):
        index, length = (trace().show([e])[1:-2] for e in (given, size))
        raise BoundsError(f"index {index} is out of range for an axis of length {length}")
    return given if from_start else size + given


def span(item: slice, size: Expr) -> tuple[Expr, int, Expr]:
    """The start, step and length of a slice. Where the length is 0, the start may be anything."""
    step = 1 if item.step is None else operands.integer(item.step, "a slice's step")
    if step == 0:
        raise ShapeError("a slice's step cannot be 0")
    step = max(min(step, 1 << 40), -(1 << 40))
    low, high = (item.start, item.stop)[:: 1 if step > 0 else -1]
    # The ends, as the half-open range that the slice lies in. Going down, it is shifted by one.
    shift = int(step < 0)
    begin, end = ZERO, size
    if low is not None:
        begin = operands.expr(low, "a slice's bound")
        begin = (
            begin + shift
            if _counts_from_start(begin)
            else trace().facts.maximum(size + begin + shift, 0)
        )
    if high is not None:
        end = operands.expr(high, "a slice's bound")
        end = (
            trace().facts.minimum(end + shift, size)
            if _counts_from_start(end)
            else size + end + shift
        )
    facts = trace().facts
    length = facts.maximum(facts.floordiv(end - begin + abs(step) - 1, abs(step)), 0)
    return begin if step > 0 else end - 1, step, length
