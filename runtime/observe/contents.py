"""Looks at the elements of an array, on the host or on a device."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.runtime.types.arrays import descriptor, host_twin, is_array, is_on_device


def on_host(array: Any) -> Any:
    """Unlike `.numpy()`, it keeps the strides, and leaves a bad index for the user to find."""
    return array._download() if is_on_device(array) else array


def snapshot(array: Any) -> Any:
    """A copy on the host, with the same strides."""
    if is_on_device(array):
        return on_host(array)
    np.copyto(twin := host_twin(array), array)
    return twin


def checksum(array: NDArray[Any], earlier: str = "") -> str:
    """Of any earlier checksum, and then the bytes of its elements in C order."""
    digest = hashlib.sha256(earlier.encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def may_overlap(a: Any, b: Any) -> bool:
    if not (is_array(a) and is_array(b)) or is_on_device(a) != is_on_device(b):
        return False
    return bool(np.may_share_memory(descriptor(a), descriptor(b)))


def not_finite(array: NDArray[Any], *, only_nan: bool = False) -> NDArray[np.bool_]:
    """Where an element, or any field of one, is a NaN or an infinity."""
    found = np.zeros(array.shape, bool)
    if array.dtype.names:
        for name in array.dtype.names:
            part = not_finite(array[name], only_nan=only_nan)
            found |= part.any(tuple(range(array.ndim, part.ndim)))
    elif array.dtype.kind in "fc" or array.dtype.name == "bfloat16":
        with np.errstate(all="ignore"):
            found |= np.isnan(array) if only_nan else ~np.isfinite(array)
    return found
