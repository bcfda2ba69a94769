"""Calls a user's external kernel from a GPU's host plan."""

from __future__ import annotations

import struct
from typing import Any

from opc.runtime.compiled.external_kernels import Callee, ExternalKernel, Places
from opc.runtime.gpu.arrays import DeviceArray, _Descriptor


def callee(kernel: ExternalKernel) -> Callee:
    def call(places: Places, shape: tuple[int, ...], buffers: Any) -> None:
        """The run's arrays all lie in those buffers."""
        owners = [next(b for b in buffers if 0 <= at - b.address < b.size) for at, _ in places]
        descriptors = kernel.arrays(_Descriptor, places, shape, None)
        kernel.call_python([DeviceArray(*pair) for pair in zip(descriptors, owners, strict=True)])

    return Callee(struct.pack("P", kernel.implementation.address), call, kernel.fail)
