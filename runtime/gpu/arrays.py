"""Arrays in device memory, and moving them there and back."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from opc.runtime import _native
from opc.runtime.compiled import compiler
from opc.runtime.errors import BoundsError, DeviceError, DTypeError, ShapeError
from opc.runtime.gpu import layouts, lending
from opc.runtime.gpu.devices import Device
from opc.runtime.gpu.layouts import Strides
from opc.runtime.gpu.timing import Place
from opc.runtime.types.arrays import host_twin, span

_STAGED_BYTES = 64 << 10
"""A driver reads this much pageable memory at once. As in `native/gpu/queues.c`."""


class _Descriptor(np.ndarray[Any, Any]):
    """The class of a device array's descriptor. `descriptor` in `types/arrays.py` says what it is.

    Reading an element would crash, so not even a debugger may print one.
    """

    def __repr__(self) -> str:
        return f"<descriptor of {self.dtype}{list(self.shape)}>"

    __str__ = __repr__


class DeviceArray(_native.DeviceArray):
    """An array on a GPU, from `opc.to_device` or from a compiled function.

    Compiled functions compute with it. Indexing with integers, slices, `...` and None gives a view.
    """

    __slots__ = ("__weakref__",)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._descriptor.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._descriptor.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._descriptor.dtype

    @property
    def ndim(self) -> int:
        return self._descriptor.ndim

    @property
    def T(self) -> DeviceArray:
        return DeviceArray(self._descriptor.T, self._buffer)

    def numpy(self) -> NDArray[Any]:
        """A copy on the host. It waits for the current stream, and raises any error from that."""
        is_sparse = _span(self)[1] > 2 * self._descriptor.nbytes + (1 << 20)
        array = download(self.copy() if is_sparse else self)
        self.device._context.queue().synchronize()
        return array if array.flags.forc else array.copy("K")

    def _download(self) -> NDArray[Any]:
        return download(self)

    def copy(self) -> DeviceArray:
        """A copy on the same device, in C order."""
        assign(result := empty(self.device, self.dtype, self.shape, name="copy"), self)
        return result

    def __getitem__(self, index: Any) -> DeviceArray:
        items = [_basic(item) for item in (index if isinstance(index, tuple) else (index,))]
        try:
            # With an ellipsis NumPy gives a view, and never reads an element.
            view = self._descriptor[*items, *([] if ... in items else [...])]
        except IndexError as error:
            raise BoundsError(str(error)) from None
        except (TypeError, ValueError) as error:
            raise (DTypeError if isinstance(error, TypeError) else ShapeError)(str(error)) from None
        return DeviceArray(view, self._buffer)

    def __len__(self) -> int:
        return len(self._descriptor)

    def __iter__(self) -> Iterator[DeviceArray]:
        return (self[k] for k in range(len(self)))

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares its memory, and makes `stream` wait for opc's work with it."""
        return lending.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return lending.place_of(self.device)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return lending.cuda_array_interface(self)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise DeviceError(
            f"this array is on {self.device}, and is never copied to the host unasked; "
            "call its .numpy(), or compute with it through opc.jit or opc's functions"
        )

    def __bool__(self) -> NoReturn:
        self.__array__()

    __int__ = __float__ = __bool__

    def __eq__(self, other: object) -> bool:
        """Python would compare identities, and `x == 0` would quietly be False."""
        if isinstance(other, DeviceArray | np.ndarray | np.generic | int | float):
            self.__array__()
        return NotImplemented

    def __repr__(self) -> str:
        return f"<opc.DeviceArray {self.dtype}{list(self.shape)} on {self.device}>"


def _basic(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    raise DTypeError(
        f"a device array takes integers, slices, ... and None as indices, not a "
        f"{type(item).__name__}; use opc.take, or index it as an argument of a jitted function"
    )


def empty(
    device: Device,
    dtype: np.dtype[Any],
    shape: Sequence[int],
    strides: Strides | None = None,
    *,
    name: str,
) -> DeviceArray:
    """For work on the current stream. No strides means C order. The name is for reports."""
    return device._context.queue().empty(dtype, shape, strides or None, name)


def as_bytes(buffer: _native.Buffer) -> DeviceArray:
    byte = np.dtype(np.uint8)
    descriptor = _native.array_at(_Descriptor, byte, (buffer.size,), None, buffer.address)
    return DeviceArray(descriptor, buffer)


def upload(
    array: NDArray[Any], device: Device, strides: Strides | None = None, name: str = "argument"
) -> DeviceArray:
    result = empty(device, array.dtype, array.shape, strides, name=name)
    low, size = _span(result)
    if not size:
        return result
    is_laid_out = layouts.own(array) == layouts.own(result._descriptor)
    if size <= _STAGED_BYTES or not is_laid_out:
        staged = host_twin(result._descriptor)
        once = tuple(slice(None) if stride else slice(1) for stride in result.strides)
        staged[*once, ...] = array[*once, ...]
        array = staged
    device._clock.copy("upload", _place(result, low), _place(array, low), size)
    return result


def download(array: DeviceArray) -> NDArray[Any]:
    """A host array with the same strides. It waits for the current stream."""
    result, (low, size) = host_twin(array._descriptor), _span(array)
    array.device._clock.copy("download", _place(result, low), _place(array, low), size)
    return result


def assign(destination: DeviceArray, source: DeviceArray) -> None:
    """Copies between arrays of one shape and dtype that do not overlap."""
    low, size = _span(destination)
    if not size:
        return
    is_dense = size == source._descriptor.nbytes
    if not is_dense or layouts.own(destination._descriptor) != layouts.own(source._descriptor):
        compiler.load().assign(destination, source)
        return
    source.device._clock.copy("device copy", _place(destination, low), _place(source, low), size)


def _place(array: DeviceArray | NDArray[Any], offset: int) -> Place:
    if isinstance(array, DeviceArray):
        return array._buffer, array._descriptor.ctypes.data + offset
    return None, array.ctypes.data + offset


def _span(array: DeviceArray) -> tuple[int, int]:
    return span(array.shape, array.strides, array.dtype.itemsize)


_native.learn_device_arrays(DeviceArray, _Descriptor, assign)
