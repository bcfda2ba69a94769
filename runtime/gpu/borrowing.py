"""Borrows other libraries' device memory and streams."""

from __future__ import annotations

from opc.runtime import _native
from opc.runtime.gpu import arrays
from opc.runtime.gpu.arrays import DeviceArray
from opc.runtime.gpu.devices import Device, Stream
from opc.runtime.types.arrays import span


def lasting_stream(device: Device, handle: int) -> Stream:
    """Another library's stream that is never destroyed, and so may be used at any time."""
    stream = Stream(device, handle=handle)
    context = device._context
    stream._queue = _native.Queue(context, handle) if handle else context.default_queue
    return stream


def borrow(capsule: object, device: Device, *, is_in_order: bool = False) -> DeviceArray:
    """The memory is ready for work on the current stream.

    It is kept until opc's work with it is done, unless its library `is_in_order` with that stream:
    then whatever reuses the memory comes later anyway.
    """
    descriptor = _native.from_capsule(capsule, arrays._Descriptor, is_in_order)
    low, size = span(descriptor.shape, descriptor.strides, descriptor.itemsize)
    buffer = device._context.borrow(descriptor.ctypes.data + low, size, descriptor, is_in_order)
    return DeviceArray(descriptor, buffer)
