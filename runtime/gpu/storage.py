"""The device memory that a host plan asks for as it runs. `native/storage.c` calls this."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from opc.runtime.gpu import arrays
from opc.runtime.gpu.arrays import DeviceArray
from opc.runtime.gpu.devices import Device
from opc.runtime.gpu.memory import Buffer

_SPILL = -1
"""The slot of a launch's parameters."""


class Storage:
    """One call's. Each method gives an address, and adds its buffer to those that it `writes`."""

    __slots__ = ("_device", "_name", "_new_result", "_slots", "writes")

    def __init__(
        self,
        device: Device,
        name: str,
        new_result: Callable[[int, Sequence[int]], DeviceArray] | None = None,
    ) -> None:
        self._device, self._name, self._new_result = device, name, new_result
        self._slots: dict[int, Buffer] = {}
        self.writes: list[Buffer] = []

    def spill(self, parameters: bytes) -> int:
        """Takes the parameters that are too many for a launch."""
        copy = arrays.upload(np.frombuffer(parameters, np.uint8), self._device)
        return self._fill(_SPILL, copy._buffer)

    def reserve(self, slot: int, size: int, kept: int) -> int:
        device, queue = self._device, self._device._queue()
        with device._context:
            buffer = device._allocator.take(size, queue, self._name)
            if kept:
                old = self._slots[slot].block.address
                device._clock.copy("copy", buffer.block.address, old, kept, queue)
            return self._fill(slot, buffer)

    def place(self, result: int, shape: Sequence[int]) -> int:
        assert self._new_result is not None
        self.writes.append(buffer := self._new_result(result, shape)._buffer)
        return buffer.block.address

    def _fill(self, slot: int, buffer: Buffer) -> int:
        if old := self._slots.get(slot):
            with self._device._context:  # No other stream may have it before the launches so far.
                self._device._queue().after((), [old.block])
            self.writes.remove(old)
        self._slots[slot] = buffer
        self.writes.append(buffer)
        return buffer.block.address
