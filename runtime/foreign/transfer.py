"""`opc.to_device`, which takes any library's array."""

from __future__ import annotations

from typing import Any

from opc.runtime import foreign
from opc.runtime.gpu.arrays import DeviceArray, upload
from opc.runtime.gpu.devices import Device, find
from opc.runtime.types import byte_order
from opc.runtime.types.arrays import checked_array, from_lists


def to_device(x: Any, target: str | Device, index: int = 0) -> DeviceArray:
    """A copy of `x` on a device, made on the current stream; or `x` itself if it is there already.

    `target` is "hip", "cuda", "gpu-sim:32" or "gpu-sim:64", or one of `opc.devices()`.
    """
    device, what = find(target, index), "the array for to_device"
    if foreign.is_foreign(x):
        with foreign.Loans([x]) as loans:
            view = loans.borrow(x, lambda _: what)
            moved = to_device(view, device)
            return moved.copy() if moved is view else moved
    if isinstance(x, DeviceArray):
        if x.device is device:
            return x
        x = x.numpy()
    array = checked_array(from_lists(x, what) if isinstance(x, list | tuple) else x, what)
    array = byte_order.native(array)
    array = array if array.flags.forc else array.copy("K")
    return upload(array, device, None if array.flags.c_contiguous else array.strides, "to_device")
