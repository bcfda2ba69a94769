"""Arrays that are compiled in: `opc.constant`, and the copies that a function's programs share."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from opc.runtime import foreign
from opc.runtime.system import forks
from opc.runtime.types import byte_order
from opc.runtime.types.arrays import checked_array, from_lists, is_array, is_on_device


class _Contents(bytes):
    """The memory of a constant. NumPy never lets an array over `bytes` be written."""

    @forks.cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self).digest()


def constant(array: Any, /) -> NDArray[Any]:
    """A read-only copy on the host, which a function that captures it compiles in and packs.

    It is for weights that never change. Any other captured array is read on each call.
    """
    array = on_host(array, "the array for constant")
    return np.ndarray(array.shape, array.dtype, _Contents(array.tobytes()))


def on_host(value: Any, what: str) -> NDArray[Any]:
    """Any library's array, or nested lists, as a NumPy array in this machine's byte order."""
    if foreign.is_foreign(value):
        return byte_order.native(np.asarray(foreign.copied(value)))
    if is_on_device(value):
        return value.numpy()
    array = checked_array(value if is_array(value) else from_lists(value, what), what)
    return byte_order.native(array)


def _base(array: Any) -> object:
    while isinstance(array, np.ndarray):
        array = array.base
    return array


def is_constant(value: object) -> bool:
    """Whether it is from `constant`, or is a view of such an array."""
    return type(value) is np.ndarray and type(_base(value)) is _Contents


def is_transposed_constant(array: NDArray[Any]) -> bool:
    """Whether it is `w.mT`, for a `w` from `constant`."""
    return array.ndim > 1 and not array.flags.c_contiguous and _is_whole_constant(array.mT)


def _is_whole_constant(array: NDArray[Any]) -> bool:
    memory = _base(array)
    return type(memory) is _Contents and array.flags.c_contiguous and len(memory) == array.nbytes


class Constants:
    """One copy of each content, for as long as a program of the function has it."""

    def __init__(self) -> None:
        self._copies = weakref.WeakValueDictionary[Hashable, NDArray[Any]]()

    def freeze(self, array: NDArray[Any]) -> NDArray[Any]:
        memory = _base(array) if _is_whole_constant(array) else array.tobytes()
        assert isinstance(memory, bytes)
        digest = memory.digest if type(memory) is _Contents else hashlib.sha256(memory).digest()
        content = array.dtype, array.shape, digest
        return self._copies.setdefault(content, np.ndarray(array.shape, array.dtype, memory))


class Origin(NamedTuple):
    """Where the array was that a constant is a copy of: its first element, and its bounds."""

    first: int
    strides: tuple[int, ...]
    low: int
    high: int


class TraceConstants:
    def __init__(self, shared: Constants) -> None:
        self.freeze = shared.freeze
        self._keys: dict[int, str] = {}
        self.by_key: dict[str, NDArray[Any]] = {}
        self.origins: dict[str, Origin] = {}

    def key(self, frozen: NDArray[Any], original: NDArray[Any] | None = None) -> str:
        key = self._keys.setdefault(id(frozen), f"constant{len(self._keys)}")
        self.by_key[key] = frozen
        if original is not None and key not in self.origins:
            self.origins[key] = Origin(
                original.ctypes.data, original.strides, *byte_bounds(original)
            )
        return key
