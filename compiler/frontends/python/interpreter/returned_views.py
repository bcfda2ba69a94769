"""The steps of a script that take a view of an array, as the function did of its tracer.

On the host nearly each is one call of NumPy's, since a view must cost next to nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opc.compiler.frontends.python import strides
from opc.compiler.frontends.python.computed import ComputedInt
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.memory import Placement, Sharing
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value
from opc.dialects.complex_parts import PartOp
from opc.dialects.expr import ONE, Expr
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


def read_only(array: Any, flag: Value | bool) -> Any:
    """A view that cannot be written, where the flag holds."""
    if isinstance(flag, Value):
        return _call(_read_only, array, _result(flag))
    return _call(_read_only, array, True) if flag else array


def either(flag: Value, yes: Any, no: Any) -> Register:
    return session().recorder.call(_either, _result(flag), yes, no)


def placed(copy: Any, base: Any, placement: Placement) -> Register:
    """The view of `base` that the program has a copy of, if the path taken has made it one."""
    numbers = session().trace.builder.concat([x.reshape((ONE,)) for x in placement], 0)
    return session().recorder.call(_placed, copy, base, _result(numbers))


def _result(value: Value) -> Register:
    results = session().results
    return results.on_host(results.add(value))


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
                found = _result(Value(s.trace.builder, index))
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


def _either(flag: Any, yes: Any, no: Any) -> Any:
    return yes if flag else no


def _placed(copy: Any, base: Any, numbers: Any) -> Any:
    sharing, offset, *steps = numbers.tolist()
    if sharing == Sharing.SAME:
        return base
    if sharing == Sharing.NONE or 0 in copy.shape:
        return copy
    return _anywhere(_strided, base, copy.shape, offset, steps)


def _strided(base: Any, shape: tuple[int, ...], offset: int, steps: Sequence[int]) -> Any:
    """`offset` and `steps` count the elements of `base` in C order, whatever its layout."""
    if base.flags.c_contiguous:
        size = base.itemsize
        return np.ndarray(shape, base.dtype, base, offset * size, [k * size for k in steps])
    first = np.unravel_index(offset, base.shape)
    seconds = (
        np.unravel_index(offset + k * (n > 1), base.shape)
        for k, n in zip(steps, shape, strict=True)
    )
    along = [np.subtract(second, first) @ base.strides for second in seconds]
    return as_strided(base[*first, ...], shape, along)


def _read_only(array: Any, flag: Any) -> Any:
    if flag:
        (array := array.view()).flags.writeable = False
    return array


def _at(array: Any, before: tuple[slice, ...], index: Any) -> Any:
    return array[*before, index.item(), None]


def _reshaped(array: Any, shape: tuple[int, ...]) -> Any:
    # A copy of a descriptor would read the device's memory.
    return array.reshape(shape, copy=None if type(array) is np.ndarray else False)
