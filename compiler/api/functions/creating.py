"""Functions that make an array from sizes and numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from opc.compiler.api.functions.wrappers import Shape, like_numpy
from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.operations import creation
from opc.runtime.errors import DeviceError


@like_numpy(view=True)
def asarray(
    obj: Any, /, *, dtype: Any = None, device: str | None = None, copy: bool | None = None
) -> Any:
    """An array from an array, a number or nested lists."""
    return creation.asarray(obj, dtype)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Any:
    """A NumPy array that shares the memory of another library's. A traced array stays as it is."""
    if context.current() is not None:
        return asarray(x, device=device, copy=copy)
    if device not in (None, "cpu"):
        raise DeviceError("from_dlpack: the only device is 'cpu'; move the result with to_device")
    return np.from_dlpack(x, device="cpu" if device else None, copy=copy)


@like_numpy()
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: str | None = None
) -> Any:
    """Evenly spaced numbers from `start` up to, and without, `stop`."""
    return creation.arange(start, stop, step, dtype)


@like_numpy()
def full(shape: Shape, fill_value: Any, *, dtype: Any = None, device: str | None = None) -> Any:
    """An array of one value."""
    return creation.full(shape, fill_value, dtype)


@like_numpy()
def zeros(shape: Shape, *, dtype: Any = None, device: str | None = None) -> Any:
    """An array of zeros, float64 by default."""
    return creation.full(shape, 0.0, dtype)


@like_numpy()
def ones(shape: Shape, *, dtype: Any = None, device: str | None = None) -> Any:
    """An array of ones, float64 by default."""
    return creation.full(shape, 1.0, dtype)


@like_numpy()
def empty(shape: Shape, *, dtype: Any = None, device: str | None = None) -> Any:
    """An array of unspecified values, float64 by default."""
    return creation.full(shape, 0.0, dtype)


@like_numpy()
def empty_like(x: Any, /, *, dtype: Any = None, device: str | None = None) -> Any:
    """Unspecified values, with the shape and by default the dtype of `x`."""
    return creation.full_like(x, 0, dtype)


@like_numpy()
def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: str | None = None) -> Any:
    """An array of one value, with the shape and by default the dtype of `x`."""
    return creation.full_like(x, fill_value, dtype)


@like_numpy()
def zeros_like(x: Any, /, *, dtype: Any = None, device: str | None = None) -> Any:
    """Zeros, with the shape and by default the dtype of `x`."""
    return creation.full_like(x, 0, dtype)


@like_numpy()
def ones_like(x: Any, /, *, dtype: Any = None, device: str | None = None) -> Any:
    """Ones, with the shape and by default the dtype of `x`."""
    return creation.full_like(x, 1, dtype)


@like_numpy()
def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, which by default is the last."""
    return creation.linspace(start, stop, num, endpoint, dtype)[0]


@like_numpy()
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Any = None,
    device: str | None = None,
) -> Any:
    """A matrix with ones on the diagonal `k` above the main one, and zeros elsewhere."""
    return creation.eye(n_rows, n_cols, k, dtype)


@like_numpy()
def meshgrid(*arrays: Any, indexing: str = "xy") -> Any:
    """Each vector repeated over the grid that they span. "xy" swaps the first two axes."""
    return creation.meshgrid(arrays, indexing)
