"""Calls a user's external kernel from a GPU's host plan."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from opc.runtime.compiled.external_kernels import Callee, ExternalKernel, Places
from opc.runtime.gpu.arrays import DeviceArray, _Descriptor
from opc.runtime.gpu.devices import Device
from opc.runtime.gpu.memory import Buffer


def callee(
    kernel: ExternalKernel, device: Device, reads: Sequence[Buffer], writes: Sequence[Buffer]
) -> Callee:
    """For one run, whose arrays all lie in these buffers."""

    def buffer_at(address: int) -> Buffer:
        return next(b for b in (*writes, *reads) if 0 <= address - b.block.address < b.block.size)

    def call(places: Places, shape: tuple[int, ...], _: object) -> None:
        # The kernel may use these arrays through opc, on any stream, so the books must be right.
        queue, blocks = device._queue(), ([b.block for b in reads], [b.block for b in writes])
        with device._context:
            queue.after(*blocks)
        if not kernel.implementation.address:
            pairs = zip(kernel.arrays(_Descriptor, places, shape, None), places, strict=True)
            kernel.call_python([DeviceArray(x, device, buffer_at(at)) for x, (at, _) in pairs])
        else:
            if device._context.driver.is_simulated:  # So that a CPU's kernel serves there too.
                queue.synchronize()
            kernel.call_c(places, shape, device.index, queue.handle)
        with device._context:
            queue.before(*blocks)

    return Callee(struct.pack("P", 0), call, kernel.fail)
