"""The strides that NumPy would give a view, which decide whether reshaping it makes a copy."""

from __future__ import annotations

from opc.compiler.frontends.python.operands import trace
from opc.dialects.base import ArrayOp
from opc.dialects.builder import with_size
from opc.dialects.expr import ONE, ZERO, Condition, Expr, Shape, at_least, dense_strides, equal
from opc.dialects.indexed import GatherOp
from opc.dialects.reinterpret import ReinterpretOp
from opc.dialects.sources import IotaOp
from opc.dialects.views import BroadcastOp, ReshapeOp, SliceOp, TransposeOp, WindowOp

Strides = tuple[Expr, ...]
Order = tuple[int, ...]
"""An array's axes, from the slowest in memory to the fastest."""


def dense_in(order: Order, shape: Shape, itemsize: int) -> Strides:
    dense = dense_strides(tuple(shape[k] for k in order), itemsize)
    return tuple(dense[order.index(k)] for k in range(len(shape)))


def holds(condition: Condition) -> bool:
    return trace().decide(condition, "for whether a reshaped array shares memory")


def regroups(step: ArrayOp) -> bool:
    """Whether this is a reshape that does more than add and drop axes of size 1."""
    return isinstance(step, ReshapeOp) and _long(step.inputs[0].shape) != _long(step.array.shape)


def _long(shape: Shape) -> list[Expr]:
    return [size for size in shape if size != 1]


def after(step: ArrayOp, strides: Strides) -> Strides | None:
    """None if no strides describe the result, so that NumPy would copy."""
    old, new = step.inputs[0].shape, step.array.shape
    match step:
        case SliceOp():
            return tuple(stride * k for stride, k in zip(strides, step.step.data, strict=True))
        case WindowOp():
            axis, along = step.axis.data, strides[step.axis.data]
            return (*with_size(strides, axis, along * step.stride.data), along * step.dilation.data)
        case TransposeOp():
            return tuple(strides[axis] for axis in step.axes.data)
        case BroadcastOp():
            kept = (ZERO if n == 1 else stride for n, stride in zip(old, strides, strict=True))
            return (*(ZERO,) * (len(new) - len(old)), *kept)
        case ReshapeOp() if not regroups(step):
            kept = (stride for n, stride in zip(old, strides, strict=True) if n != 1)
            return tuple(ZERO if n == 1 else next(kept) for n in new)
        case ReshapeOp():
            dense = dense_strides(old, step.array.dtype.size)
            is_dense = all(n == 1 or a == b for n, a, b in zip(old, strides, dense, strict=True))
            if is_dense or not holds(at_least(step.array.size, 2)):
                return dense_strides(new, step.array.dtype.size)
            return _reshaped(old, strides, new)
        case ReinterpretOp() if step.resizes:
            return (*strides[:-1], Expr.of(step.array.dtype.size))
        case GatherOp() if is_diagonal(step):
            across = sum((strides[k] for k in step.axes.data), ZERO)
            return tuple(across if k in step.axes.data else s for k, s in enumerate(strides))
    return strides  # A gather at one index only moves the start.


def likely_after(step: ArrayOp, strides: Strides) -> Strides | None:
    """The same with no guard, where only their order matters."""
    if not regroups(step):
        return after(step, strides)
    old = zip(step.inputs[0].shape, strides, strict=True)
    found = [abs(trace().likely(stride)) for n, stride in old if n != 1]
    is_in_order = all(found) and found == sorted(found, reverse=True)
    return dense_strides(step.array.shape, 1) if is_in_order else None


def is_diagonal(gather: GatherOp) -> bool:
    _, first, *others = gather.operands
    return isinstance(first.owner, IotaOp) and others == [first]


def _reshaped(old: Shape, strides: Strides, new: Shape) -> Strides | None:
    """Each new axis must lie within one run of evenly spaced elements."""
    runs: list[tuple[Expr, Expr]] = []
    for size, stride in zip(old, strides, strict=True):
        if holds(equal(size, 1)):
            continue
        if runs and holds(equal(runs[-1][1], stride * size)):
            size *= runs.pop()[0]
        runs.append((size, stride))
    found, taken = [], ONE
    for size in reversed(new):
        if not runs:
            found.append(ZERO)
            continue
        length, stride = runs[-1]
        found.append(stride * taken)
        taken *= size
        if holds(equal(taken, length)):
            runs.pop()
            taken = ONE
        elif holds(at_least(taken, length)):
            return None
    return tuple(reversed(found))
