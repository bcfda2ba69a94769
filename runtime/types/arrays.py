"""What counts as an array, on the host or on a device, and which bytes it spans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from opc.runtime import _native, tree
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types import dtypes

if TYPE_CHECKING:
    from opc.runtime.gpu.arrays import DeviceArray

DLPACK_CPU = 1, 0
"""The host, as DLPack numbers devices."""


def is_array(value: object) -> bool:
    """On the host or on a device."""
    kinds = np.ndarray, np.generic, _native.DeviceArray
    return issubclass(type(value), kinds) and not isinstance(value, str)


def is_on_device(value: object) -> TypeGuard[DeviceArray]:
    return issubclass(type(value), _native.DeviceArray)


descriptor = _native.descriptor
"""A device array's descriptor, or any other value as it is.

A descriptor is an ndarray that only describes a device array: it has the same dtype, shape,
strides and address. So the code that checks host arrays and makes views of them serves devices
too. That address is not the host's, and touching an element would crash.
"""


def checked_descriptor(value: Any, what: str) -> NDArray[Any]:
    """As `checked_array`, for a caller that reads no elements and so can take a device array."""
    return value._descriptor if is_on_device(value) else checked_array(value, what)


def checked_array(value: Any, what: str) -> NDArray[Any]:
    """A plain array over the same memory, if opc can compute with it as NumPy would."""
    kind = type(value)
    if kind is not np.ndarray and isinstance(value, np.ndarray):
        if hasattr(value, "mask") and hasattr(value, "filled"):
            raise DTypeError(
                f"{what} is a masked array, and opc would ignore its mask; pass .filled(value), "
                "or pass .data and .mask and combine them with opc.where"
            )
        if any(
            getattr(kind, m) is not getattr(np.ndarray, m) for m in ("__array_ufunc__", "__mul__")
        ):
            raise DTypeError(
                f"{what} is a {kind.__name__}, whose arithmetic is its own; "
                "pass np.asarray(...) of it if plain array arithmetic is what you mean"
            )
    array = np.asarray(value)
    try:
        dtypes.from_numpy(array.dtype)
    except DTypeError as error:
        raise DTypeError(f"{what}: {error}") from None
    return array


def from_lists(nested: Any, what: str) -> NDArray[Any]:
    """Nested lists as an array. `np.asarray` alone would drop the mask of an array among them."""
    for _, leaf in tree.leaves(nested):
        if isinstance(leaf, np.ndarray):
            checked_array(leaf, f"an array in {what}")
    try:
        return np.asarray(nested)
    except ValueError as error:
        raise ShapeError(f"a nested list in {what} is not an array: {error}") from None


def span(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """The offset of an array's lowest byte from its first element, and the bytes from there on."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + itemsize


def host_twin(array: NDArray[Any]) -> NDArray[Any]:
    """A new array with the same strides."""
    if array.flags.c_contiguous:
        return np.empty(array.shape, array.dtype)
    low, size = span(array.shape, array.strides, array.dtype.itemsize)
    return np.ndarray(array.shape, array.dtype, np.empty(size, np.uint8), -low, array.strides)
