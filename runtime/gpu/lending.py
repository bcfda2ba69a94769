"""Lends device memory to other libraries, by DLPack and by `__cuda_array_interface__`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opc.runtime import _native
from opc.runtime.errors import DeviceError
from opc.runtime.gpu import devices
from opc.runtime.gpu.devices import Device
from opc.runtime.gpu.memory import Borrowed, Buffer
from opc.runtime.gpu.queues import Queue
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
    return devices.find(_PLATFORMS[kind], index)


def _default_number(device: Device) -> int:
    """The protocols avoid CUDA's stream 0, whose meaning depends on how a library was built."""
    return 1 if device._context.driver.vendor == "cuda" else 0


def stream_number(device: Device) -> int:
    """The current stream, as both protocols number it."""
    return device._queue().handle or _default_number(device)


class _Lent:
    """Keeps an array for another library, whose work on a queue may outlast its hold on it."""

    __slots__ = ("_buffer", "_queue")

    def __init__(self, buffer: Buffer, queue: Queue) -> None:
        self._buffer, self._queue = buffer, queue

    def __del__(self) -> None:
        # It takes no lock, since it may run inside one.
        self._queue.issued += 1
        block = self._buffer.block
        block.users = block.users | {self._queue: self._queue.issued}


def lend(
    array: DeviceArray, queue: Queue | None, *, is_versioned: bool, is_copy: bool = False
) -> object:
    """A capsule for use on a queue that lasts, or else on streams that opc cannot follow."""
    buffer = array._buffer
    if not queue and not isinstance(buffer.block, Borrowed):
        buffer._home = array.device._allocator.escaped
    owner = _Lent(buffer, queue) if queue else buffer
    return _native.to_capsule(
        array._descriptor, owner, place_of(array.device), is_versioned, is_copy
    )


def _wait(queue: Queue, array: DeviceArray) -> None:
    """For readers too, since the other library may write."""
    with array.device._context:
        queue.before((), [array._buffer.block])


def to_dlpack(
    array: DeviceArray,
    stream: int | None,
    max_version: tuple[int, int] | None,
    wanted: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    device, is_versioned = array.device, max_version is not None and max_version[0] >= 1
    if wanted is not None and tuple(wanted) != place_of(device):
        if tuple(wanted) != DLPACK_CPU or copy is False:
            raise BufferError(f"the array is on {device}, and can be copied only to the CPU")
        return _native.to_capsule(host := array.numpy(), host, DLPACK_CPU, is_versioned, True)
    if copy:
        array = array.copy()
    if stream == -1:
        return lend(array, None, is_versioned=is_versioned, is_copy=bool(copy))
    default = _default_number(device)
    unclear = (0,) if default else (1, 2)
    if stream is not None and (type(stream) is not int or stream < 0 or stream in unclear):
        raise BufferError(f"{stream!r} is not a stream of {device}; the default one is {default}")
    if stream in (None, default):
        _wait(queue := device._default_queue, array)
        return lend(array, queue, is_versioned=is_versioned, is_copy=bool(copy))
    _wait(Queue(device._context, stream), array)  # The stream may be gone after this call.
    return lend(array, None, is_versioned=is_versioned, is_copy=bool(copy))


def cuda_array_interface(array: DeviceArray) -> dict[str, Any]:
    """Version 3. The stream must last as long as the array, and only the default one is sure to."""
    descriptor = array._descriptor
    _wait(array.device._default_queue, array)
    return {
        "version": 3,
        "shape": descriptor.shape,
        "strides": None if descriptor.flags.c_contiguous else descriptor.strides,
        "typestr": descriptor.dtype.str,
        "descr": descriptor.dtype.descr,
        "data": (descriptor.ctypes.data if descriptor.size else 0, not descriptor.flags.writeable),
        "stream": 1,
    }
