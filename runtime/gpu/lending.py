"""Lends device memory to other libraries, by DLPack and by `__cuda_array_interface__`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opc.runtime import _native
from opc.runtime.errors import DeviceError
from opc.runtime.gpu import devices, driver
from opc.runtime.gpu.devices import Device
from opc.runtime.types.arrays import DLPACK_CPU

if TYPE_CHECKING:
    from opc.runtime.gpu.arrays import DeviceArray

_PLATFORMS = {2: "cuda", 10: "hip", 13: "cuda"}
"""By DLPack's numbers. The last is managed memory."""
_SIMULATED = 12
"""DLPack's device for experiments. Its index is a simulator's warp, plus its own index."""


def place_of(device: Device) -> tuple[int, int]:
    if device._context.driver.is_simulated:
        return _SIMULATED, device._target.warp + device.index
    platform = device._context.driver.platform
    return next(kind for kind, name in _PLATFORMS.items() if name == platform), device.index


def device_at(place: tuple[int, int], what: str) -> Device:
    kind, index = place
    if kind == _SIMULATED and index // 32 in (1, 2):
        return devices.find(f"gpu-sim:{index // 32 * 32}", index % 32)
    if kind not in _PLATFORMS:
        raise DeviceError(
            f"{what} is on a device of DLPack's type {kind!r}, where opc cannot run; "
            "move it to the CPU, or to a GPU from NVIDIA or AMD"
        )
    device = devices.find(_PLATFORMS[kind], index)
    driver.refuse_second_hip(device._context.driver)
    return device


def _default_number(device: Device) -> int:
    """The protocols avoid CUDA's stream 0, whose meaning depends on how a library was built."""
    return 0 if device._context.driver.is_hip else 1


def stream_number(device: Device) -> int:
    """The current stream, as both protocols number it."""
    return device._context.queue().handle or _default_number(device)


class _Lent:
    """Keeps an array for another library, whose work on a queue may outlast its hold on it."""

    __slots__ = ("_buffer", "_queue")

    def __init__(self, buffer: _native.Buffer, queue: _native.Queue) -> None:
        self._buffer, self._queue = buffer, queue

    def __del__(self) -> None:
        self._queue.note_read(self._buffer)


def lend(
    array: DeviceArray, queue: _native.Queue | None, *, is_versioned: bool, is_copy: bool = False
) -> object:
    """A capsule for use on a queue, or else on streams that opc cannot follow."""
    owner: _native.Buffer | _Lent = array._buffer
    if queue and not queue.is_transient:
        owner = _Lent(array._buffer, queue)
    else:
        array._buffer.escape()
    return _native.to_capsule(
        array._descriptor, owner, place_of(array.device), is_versioned, is_copy
    )


def to_dlpack(
    array: DeviceArray,
    stream: int | None,
    max_version: tuple[int, int] | None,
    wanted: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    device, is_versioned = array.device, max_version is not None and max_version[0] >= 1
    context = device._context
    if wanted is not None and tuple(wanted) != place_of(device):
        if tuple(wanted) != DLPACK_CPU or copy is False:
            raise BufferError(f"the array is on {device}, and can be copied only to the CPU")
        return _native.to_capsule(host := array.numpy(), host, DLPACK_CPU, is_versioned, True)
    driver.refuse_second_hip(context.driver)
    if copy:
        array = array.copy()
    if stream == -1:
        return lend(array, None, is_versioned=is_versioned, is_copy=bool(copy))
    default = _default_number(device)
    unclear = (0,) if default else (1, 2)
    if stream is not None and (type(stream) is not int or stream < 0 or stream in unclear):
        raise BufferError(f"{stream!r} is not a stream of {device}; the default one is {default}")
    is_default = stream in (None, default)
    queue = context.default_queue if is_default else _native.Queue(context, stream, True)
    queue.wait_for(array._buffer)
    return lend(array, queue, is_versioned=is_versioned, is_copy=bool(copy))


def cuda_array_interface(array: DeviceArray) -> dict[str, Any]:
    """Version 3. Its stream must last as long as the array, and may not be 0."""
    descriptor, context = array._descriptor, array.device._context
    driver.refuse_second_hip(context.driver)
    context.default_queue.wait_for(array._buffer)  # Some libraries ignore the stream.
    if not (stream := _default_number(array.device)):  # HIP has no other name for it.
        (queue := array.device._exchange_queue).wait_for(array._buffer)
        stream = queue.handle
    return {
        "version": 3,
        "shape": descriptor.shape,
        "strides": None if descriptor.flags.c_contiguous else descriptor.strides,
        "typestr": descriptor.dtype.str,
        "descr": descriptor.dtype.descr,
        "data": (descriptor.ctypes.data if descriptor.size else 0, not descriptor.flags.writeable),
        "stream": stream,
    }
