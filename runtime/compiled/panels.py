"""Constants as a program's kernels read them.

A matmul's constant operand is packed when the program is loaded, once for all that use it.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from opc.runtime.compiled.interface import Interface, Panels
from opc.runtime.types import dtypes

_packed: weakref.WeakValueDictionary[tuple[int, Panels], NDArray[Any]]
_packed = weakref.WeakValueDictionary()
"""By the identity of their source, which the programs that hold them keep alive too."""


def constants_of(interface: Interface, given: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """One for each of the interface's keys, among which one may repeat."""
    packed = {each.key: _shared(each, given[each.source]) for each in interface.panels}
    return [packed[key] if key in packed else given[key] for key in interface.constants]


def _shared(panels: Panels, source: NDArray[Any]) -> NDArray[Any]:
    place = id(source), replace(panels, key="", source="")
    if (found := _packed.get(place)) is None:
        found = _packed[place] = pack(panels, source)
        weakref.finalize(found, id, source)  # Keeps another array from taking that identity.
    return found


def pack(panels: Panels, source: NDArray[Any]) -> NDArray[Any]:
    source = source.reshape(-1).view(source.real.dtype)  # Each part has panels of its own.
    first = source[panels.offset // source.itemsize :]
    bits = as_strided(first.view(f"u{source.itemsize}"), panels.shape, panels.strides)
    matrix = bits.reshape(panels.matrices).view(source.dtype)
    packed = _aligned_zeros(panels.packed, dtypes.spelled(panels.dtype).numpy)
    whole, rest = divmod(matrix.shape[-1], panels.width)
    for k in range(panels.group):
        rows = matrix[..., k :: panels.group, :]
        target = packed[..., : rows.shape[-2], :, k]
        strips = rows[..., : whole * panels.width].reshape(*rows.shape[:-1], whole, panels.width)
        target[..., :whole, :, :] = strips.swapaxes(-2, -3)
        target[..., whole:, :, :rest] = rows[..., None, :, whole * panels.width :]
    packed.flags.writeable = False
    return packed


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)
