"""Borrows other libraries' device memory and streams."""

from __future__ import annotations

from opc.runtime import _native
from opc.runtime.gpu import arrays
from opc.runtime.gpu.arrays import DeviceArray
from opc.runtime.gpu.devices import Device, Stream
from opc.runtime.gpu.memory import Borrowed, Buffer
from opc.runtime.types.arrays import span


def lasting_stream(device: Device, handle: int) -> Stream:
    """Another library's stream that is never destroyed, and so may be used at any time."""
    stream = Stream(device, handle=handle)
    stream._is_foreign = False
    if not handle:
        stream._queue = device._default_queue
    return stream


def borrow(capsule: object, device: Device, *, is_in_order: bool = False) -> DeviceArray:
    """The memory is ready for work on the current stream.

    It is kept until opc's work with it is done, unless its library `is_in_order` with that stream:
    then whatever reuses the memory comes later anyway.
    """
    shadow = _native.from_capsule(capsule, arrays._Shadow, is_in_order)
    low, size = span(shadow.shape, shadow.strides, shadow.itemsize)
    block = Borrowed(shadow.ctypes.data + low, size)
    block.lender = shadow
    if is_in_order:
        return DeviceArray(shadow, device, Buffer(block, [], None))
    with device._context:
        device._allocator.return_borrowed()
    return DeviceArray(shadow, device, Buffer(block, device._allocator.borrowed, None))
