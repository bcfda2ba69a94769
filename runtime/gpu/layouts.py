"""The strides that a host array gets on a device."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from opc.runtime import _native
from opc.runtime.types.arrays import span

Strides = tuple[int, ...]


def own(array: NDArray[Any]) -> Strides | None:
    """Its own, if they keep every element aligned."""
    strides = tuple(s if n > 1 else 0 for n, s in zip(array.shape, array.strides, strict=True))
    return None if any(stride % array.itemsize for stride in strides) else strides


def packed(array: NDArray[Any], gap: int = 0) -> Strides:
    """Strides of the kinds that a program was specialised on, with gaps of `gap` elements."""
    axes, size = _native.describe_layout(array), array.itemsize
    assert axes is not None
    strides, dense, reach = [0] * array.ndim, 0, size
    for axis in sorted(range(array.ndim), key=lambda axis: axes[axis][1]):
        other = (max(reach, abs(dense)) + gap * size) * (1 if array.strides[axis] > 0 else -1)
        strides[axis] = {"0": 0, "+": size, "-": -size, "d": dense, "o": other}[axes[axis][0]]
        dense = strides[axis] * array.shape[axis]
        reach += abs(strides[axis]) * (array.shape[axis] - 1)
    return tuple(strides)


def smallest(array: NDArray[Any]) -> Strides | None:
    """None for C order. Windows that overlap are smaller as they are than packed."""
    if array.flags.c_contiguous:
        return None
    choices = filter(None, [own(array), packed(array)])
    return min(choices, key=lambda strides: span(array.shape, strides, array.itemsize)[1])


def closest(array: NDArray[Any]) -> Strides | None:
    """For a program that depends on there being gaps, as one that reshapes a view may."""
    return None if array.flags.c_contiguous else own(array) or packed(array, gap=1)
