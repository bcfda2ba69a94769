"""Which arguments are data, and which values are the same."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from opc.runtime import _native, tree
from opc.runtime.errors import DeviceError, DTypeError, ShapeError
from opc.runtime.tree import Path
from opc.runtime.types import dtypes

if TYPE_CHECKING:
    from opc.runtime.gpu.arrays import DeviceArray
    from opc.runtime.gpu.devices import Device


def is_array(value: object) -> bool:
    """On the host or on a device."""
    kinds = np.ndarray, np.generic, _native.DeviceArray
    return issubclass(type(value), kinds) and not isinstance(value, str)


def is_on_device(value: object) -> TypeGuard[DeviceArray]:
    return issubclass(type(value), _native.DeviceArray)


def shadow(value: Any) -> Any:
    """Has the dtype, shape and strides of `value`. If that is on a device, nothing else works."""
    return value._shadow if isinstance(value, _native.DeviceArray) else value


def device_of(leaves: Iterable[tuple[Path, Any]], target: str | None) -> Device | None:
    """The one device that the arrays are on, which must run the target; or None for the host."""
    places: dict[Device | None, str] = {}
    for path, leaf in leaves:
        if is_on_device(leaf):
            places.setdefault(leaf.device, tree.show(path))
        elif isinstance(leaf, np.ndarray) and (leaf.ndim or path[0] == "out="):
            places.setdefault(None, tree.show(path))
    where = ", and ".join(f"{name} is on {place or 'the host'}" for place, name in places.items())
    if len(places) > 1:
        raise DeviceError(
            f"{where}; move them to one device with opc.to_device or .numpy(), or tensors with .to"
        )
    device = next(iter(places), None)
    if device and target is not None and not device._runs(target):
        raise DeviceError(
            f"{where}, but the target is {target}; move the arrays with opc.to_device or .numpy(), "
            "or compile for their device"
        )
    return device


def is_data(value: object) -> bool:
    """Whether a value is passed at run time, unless it is declared static. As in `call.c`."""
    if type(value) is int:
        return -(1 << 63) <= value < 1 << 63
    return type(value) is float or is_array(value)


def checked_shadow(value: Any, what: str) -> NDArray[Any]:
    """For those who need no elements, and so can take a device array too."""
    return value._shadow if is_on_device(value) else checked_array(value, what)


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


def identity(value: object) -> Hashable:
    """Equal for values that compile alike: 1, 1.0 and True differ, as do 0.0 and -0.0."""

    def of_leaf(leaf: Any) -> tuple[Any, ...]:
        kind = type(leaf)
        if isinstance(leaf, float | np.floating):
            return kind, struct.pack("d", leaf)
        if isinstance(leaf, np.generic):
            return kind, leaf.dtype, leaf.tobytes()
        if isinstance(leaf, frozenset):
            return kind, frozenset(map(identity, leaf))
        is_record = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__attrs_attrs__")
        is_real = hasattr(kind, "__float__") and not isinstance(leaf, int)
        if is_record or is_real or isinstance(leaf, complex | range | slice):
            return kind, leaf, repr(leaf)  # Its own == is too loose.
        return kind, leaf

    return tree.outline(value, identity), tuple(of_leaf(leaf) for _, leaf in tree.leaves(value))
