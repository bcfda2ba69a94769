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
    descriptor = _native.from_capsule(capsule, arrays._Descriptor, is_in_order)
    low, size = span(descriptor.shape, descriptor.strides, descriptor.itemsize)
    block = Borrowed(descriptor.ctypes.data + low, size)
    block.lender = descriptor
    if is_in_order:
        return DeviceArray(descriptor, device, Buffer(block, [], None))
    with device._context:
        device._allocator.return_borrowed()
    return DeviceArray(descriptor, device, Buffer(block, device._allocator.borrowed, None))
