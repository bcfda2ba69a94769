"""The steps of a script that take a view of an array, as the function did of its tracer.

On the host nearly each is one call of NumPy's, since a view must cost next to nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import strides
from opc.compiler.frontends.python.computed import ComputedInt
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.values import session
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value
from opc.dialects.complex_parts import PartOp
from opc.dialects.expr import Expr
from opc.dialects.indexed import GatherOp
from opc.dialects.reinterpret import ReinterpretOp
from opc.dialects.views import BroadcastOp, SliceOp, TransposeOp, WindowOp, windows_of
from opc.runtime import _native
from opc.runtime.types.arrays import is_on_device

_ALL = slice(None)


def can_take(step: ArrayOp) -> bool:
    if not isinstance(step, GatherOp) or strides.is_diagonal(step):
        return True
    return all(index.size == 1 for index in step.inputs[1:])


def take(array: Any, steps: Sequence[ArrayOp]) -> Any:
    """With no steps, a view of all of it, which is still another object."""
    for step in steps:
        array = _take(array, step)
    return array if steps else _call(operator.getitem, array, ...)


def _take(array: Any, step: ArrayOp) -> Any:
    s, shape = session(), step.array.shape
    match step:
        case TransposeOp():
            return _call(np.ndarray.transpose, array, step.axes.data)
        case PartOp():
            return _call(getattr, array, ("real", "imag")[step.PART])
        case ReinterpretOp():
            return _call(np.ndarray.view, array, step.array.dtype.numpy)
        case GatherOp() if strides.is_diagonal(step):
            along = step.inputs[1].shape
            kept, gone = sorted(step.axes.data, key=lambda axis: along[axis] == 1)
            order = [*(k for k in range(len(shape)) if k not in (kept, gone)), kept, gone]
            array = _call(np.ndarray.diagonal, array, 0, kept, gone)
            array = _call(operator.getitem, array, (..., None))
            return _call(np.ndarray.transpose, array, tuple(map(order.index, range(len(shape)))))
        case GatherOp():
            for axis, index in zip(step.axes.data, step.operands[1:], strict=True):
                found = s.results.on_host(s.results.add(Value(s.trace.builder, index)))
                array = _call(_at, array, (_ALL,) * axis, found)
            return array
        case SliceOp():
            return _sliced(array, step)
        case WindowOp():
            window = step.axis.data, step.stride.data, step.dilation.data
            return _call(windows_of, array, *window, *map(_size, shape))
        case BroadcastOp():
            return _call(np.broadcast_to, array, shape_of(shape), True)
    return _call(_reshaped if s.device else np.ndarray.reshape, array, shape_of(shape))


def _sliced(array: Any, step: SliceOp) -> Register:
    """A slice that runs backwards may have no index to stop at, so a second one cuts it short."""
    runs = list(zip(step.start.data, step.step.data, step.array.shape, strict=True))
    key = [
        _made(slice, _size(at), _size(at + n * by) if by > 0 else None, by) for at, by, n in runs
    ]
    view = _call(operator.getitem, array, _made(_native.pack, *key))
    if all(by > 0 for _, by, _ in runs):
        return view
    key = [_made(slice, _size(n)) if by < 0 else _ALL for _, by, n in runs]
    return _call(operator.getitem, view, _made(_native.pack, *key))


def shape_of(shape: Sequence[Expr]) -> Any:
    return _made(_native.pack, *map(_size, shape))


def _size(size: Expr) -> Any:
    s = session()
    if s.trace.varies(size):
        return s.results.of_tracer(ComputedInt(size))
    with s.early():
        return s.parameters.size(size)


def _made(kind: Any, *parts: Any) -> Any:
    is_constant = not any(type(x) is Register for x in parts)
    return kind(*parts) if is_constant else session().recorder.derive(kind, *parts)


def _call(function: Any, array: Any, *args: Any) -> Register:
    s = session()
    return s.recorder.call(*[_anywhere] * bool(s.device), function, array, *args)


def _anywhere(function: Any, array: Any, *args: Any) -> Any:
    if is_on_device(array):
        return type(array)(function(array._descriptor, *args), array._buffer)
    return function(array, *args)


def _at(array: Any, before: tuple[slice, ...], index: Any) -> Any:
    return array[*before, index.item(), None]


def _reshaped(array: Any, shape: tuple[int, ...]) -> Any:
    # A copy of a descriptor would read the device's memory.
    return array.reshape(shape, copy=None if type(array) is np.ndarray else False)
