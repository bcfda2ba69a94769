"""Arrays in the other byte order, as from a FITS file. Kernels see only native copies of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar, cast

import numpy as np

from opc.runtime.types.arrays import descriptor, host_twin

T = TypeVar("T")


def is_swapped(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.dtype.isnative


def is_swapped_dtype(value: object) -> bool:
    """Whether it is, or spells, a dtype in the other order."""
    if isinstance(value, str):
        return value.startswith(">") and value[1:].isalnum() and not np.dtype(value).isnative
    return isinstance(value, np.dtype) and not value.isnative


def native(array: T) -> T:
    """A copy without gaps, if it is swapped; or else itself."""
    if not isinstance(array, np.ndarray) or array.dtype.isnative:
        return array
    return cast(T, array.astype(array.dtype.newbyteorder("=")))


def _native_twin(array: Any) -> Any:
    """The same, with its own strides."""
    if not is_swapped(array):
        return array
    twin = host_twin(array).view(array.dtype.newbyteorder("="))
    twin[...] = array
    return twin


def swapped(array: Any) -> Any:
    """A result, in the other order. A device has only one."""
    return array.astype(array.dtype.newbyteorder()) if isinstance(array, np.ndarray) else array


def adapted(executable: Any, arrays: Iterable[Any]) -> Any:
    """An executable for calls with inputs and outputs like these."""
    return _OnCopies(executable) if any(map(is_swapped, arrays)) else executable


class _OnCopies:
    def __init__(self, executable: Any) -> None:
        self._executable, self.about = executable, executable.about

    def __call__(self, inputs: tuple[Any, ...], outs: tuple[Any, ...]) -> Any:
        if not self._takes(inputs):
            return None
        copies, own_outs = tuple(map(native, inputs)), tuple(map(_native_twin, outs))
        if not self._takes(copies):  # The program was compiled for those very strides.
            copies = tuple(map(_native_twin, inputs))
        try:
            results = self._executable(copies, own_outs)
        finally:
            updates = ((inputs[k], copies[k]) for k in self.about.interface.updated)
            for given, own in (*updates, *zip(outs, own_outs, strict=True)):
                if own is not given:
                    given[...] = own
        return results and (*outs, *results[len(outs) :])

    def _takes(self, inputs: tuple[Any, ...]) -> bool:
        return not self._executable.plan(tuple(map(descriptor, inputs)))[0]
