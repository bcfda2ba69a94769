"""Functions that pick or rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opc.compiler.api.functions.wrappers import Axes, Shape, computed, like_numpy
from opc.compiler.frontends.python.library.building import padding
from opc.compiler.frontends.python.operations import manipulation, selection


@like_numpy(view=True)
def reshape(x: Any, /, shape: Shape, *, copy: bool | None = None) -> Any:
    """The same elements in C order, under another shape. One size may be -1."""
    return manipulation.reshape(x, shape)


@like_numpy(view=True)
def permute_dims(x: Any, /, axes: tuple[int, ...]) -> Any:
    """`x` with its axes in this order."""
    return manipulation.permute_dims(x, axes)


@like_numpy(view=True)
def transpose(x: Any, /, axes: tuple[int, ...] | None = None) -> Any:
    """`permute_dims`, which by default reverses the axes."""
    return manipulation.permute_dims(x, axes)


@like_numpy(view=True)
def matrix_transpose(x: Any, /) -> Any:
    """`x` with its last two axes swapped."""
    return manipulation.swapaxes(x, -1, -2)


@like_numpy(view=True)
def moveaxis(x: Any, source: Axes, destination: Axes, /) -> Any:
    """`x` with some axes moved, and the others in their old order."""
    return manipulation.moveaxis(x, source, destination)


@like_numpy(view=True)
def flip(x: Any, /, *, axis: Axes | None = None) -> Any:
    """`x` reversed along some axes, by default all."""
    return manipulation.flip(x, axis)


@like_numpy(view=True)
def squeeze(x: Any, /, axis: Axes | None = None) -> Any:
    """`x` without axes of length 1."""
    return manipulation.squeeze(x, axis)


@like_numpy(view=True)
def expand_dims(x: Any, /, axis: Axes = 0) -> Any:
    """`x` with new axes of length 1."""
    return manipulation.expand_dims(x, axis)


@like_numpy(view=True)
def broadcast_to(x: Any, /, shape: Shape) -> Any:
    """`x` repeated to fill a shape."""
    return manipulation.broadcast_to(x, shape)


@like_numpy(view=True)
def broadcast_arrays(*arrays: Any) -> Any:
    """The arrays, each broadcast to their common shape."""
    return manipulation.broadcast_arrays(*arrays)


@like_numpy(view=True)
def split(x: Any, /, indices_or_sections: int | Sequence[int], axis: int = 0) -> Any:
    """A list of that many equal parts of `x`, or of the parts between those indices."""
    return manipulation.split(x, indices_or_sections, axis)


@like_numpy(view=True)
def unstack(x: Any, /, *, axis: int = 0) -> Any:
    """A tuple of the arrays at each index of an axis."""
    return manipulation.unstack(x, axis)


@like_numpy()
def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Any:
    """The arrays joined along an axis that they have."""
    return manipulation.concat(arrays, axis)


@like_numpy()
def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Any:
    """The arrays joined along a new axis."""
    return manipulation.stack(arrays, axis)


@like_numpy()
def roll(x: Any, /, shift: Axes, *, axis: Axes | None = None) -> Any:
    """`x` shifted, with what leaves at one end coming in at the other."""
    return manipulation.roll(x, shift, axis)


@like_numpy()
def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    """`x` with a border, as from `numpy.pad`: constant, edge, reflect, mean and so on."""
    is_default = type(constant_values) is int and not constant_values
    options = {} if is_default else {"constant_values": constant_values}
    return padding.pad(x, pad_width, mode, **options)


@like_numpy()
def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Any:
    """Each element along an axis, that many times: one count for all, or one for each."""
    return selection.repeat(x, repeats, axis)


@like_numpy()
def tile(x: Any, repetitions: tuple[int, ...], /) -> Any:
    """That many copies of all of `x` along each axis."""
    return selection.tile(x, repetitions)


@like_numpy()
def tril(x: Any, /, *, k: int = 0) -> Any:
    """`x` with zeros above the `k`th diagonal of its last two axes."""
    return selection.triangle("tril", x, k)


@like_numpy()
def triu(x: Any, /, *, k: int = 0) -> Any:
    """`x` with zeros below the `k`th diagonal of its last two axes."""
    return selection.triangle("triu", x, k)


@computed("axis")
def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Any:
    """The elements at those indices along an axis, or in all of `x` flattened."""
    return selection.take(x, indices, axis)


@computed("axis")
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Any:
    """From each line of `x` along an axis, the elements that the same line of `indices` names."""
    return selection.take_along_axis(x, indices, axis)
