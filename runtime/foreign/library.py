"""How arrays pass between opc and a library that it knows only by the standard protocols."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from opc.runtime import _native
from opc.runtime.errors import DTypeError, Error

if TYPE_CHECKING:
    from opc.runtime.gpu.devices import Stream

T = TypeVar("T")
Name = Callable[[], str]
"""What to call an array in a message. Finding that out can wait for an error."""

ON_HOST = 1, 3, 11
"""The kinds of device that are the CPU's memory, pinned or not."""


class Library:
    is_torch = False

    def borrow(self, value: Any, name: Name) -> Any:
        """A NumPy array or a device array over the same memory, and read-only if that is."""
        try:
            return self._view(value, name)
        except Error:
            raise
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise DTypeError(
                f"{name()} is a {type(value).__name__} that cannot share its memory "
                f"({str(error).strip().partition(chr(10))[0]}); convert it to a dense array, on "
                "one device, of a dtype that opc has"
            ) from None

    def _view(self, value: Any, name: Name) -> Any:
        if not hasattr(value, "__dlpack__"):
            return np.asarray(memoryview(value))
        if (place := value.__dlpack_device__())[0] in ON_HOST:
            return _native.from_capsule(_capsule(value), np.ndarray, False)
        from opc.runtime.gpu import borrowing, lending

        device = lending.device_at(place, name())
        capsule = _capsule(value, stream=lending.stream_number(device))
        return borrowing.borrow(capsule, device)

    def give(self, array: Any) -> Any:
        """A result, as one of the library's arrays."""
        return array

    def streams_of(self, values: list[Any]) -> list[Stream]:
        """Those on which the library expects work with these arrays, if it has such a thing."""
        return []

    def mark_written(self, value: Any) -> None:
        pass

    def without_gradient(self, value: Any) -> Any:
        return value

    def check_captured(self, value: Any) -> None:
        """Whether a function may read it from outside."""

    def untraced(self, work: Callable[[], T]) -> T:
        """Does the work where the library's own compiler cannot take it for a user's code."""
        return work()


ANY = Library()


def _capsule(value: Any, **options: Any) -> object:
    """One from before DLPack 1 cannot say that it is read-only, and so is taken to be."""
    try:
        return value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return value.__dlpack__(**options)
