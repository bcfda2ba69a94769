"""The functions in the `opc` namespace, with the array API standard's names and signatures.

While a function is being traced they record operations. On plain arrays, those that compute run
as a compiled kernel, and those that only make or rearrange an array call their NumPy namesake.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from opc.compiler.jit import Jitted
from opc.compiler.trace import (
    arithmetic,
    context,
    creation,
    manipulation,
    operands,
    reductions,
    selection,
)
from opc.compiler.trace.scalars import is_number
from opc.compiler.trace.tracer import assign, record, record_view
from opc.runtime import dtypes
from opc.runtime.errors import BoundsError, DeviceError, DTypeError, Error, ShapeError

P = ParamSpec("P")
Axes = int | tuple[int, ...]
Shape = int | tuple[int, ...]


def computed(*static: str) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Makes a tracing function public. On plain arrays it is compiled, with these static."""

    def decorate(function: Callable[P, Any]) -> Callable[P, Any]:
        @functools.cache
        def compiled() -> Jitted:
            return Jitted(public, "cpu", frozenset(static), warn=False)

        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            if context.current() is None:
                arrays = (np.asarray(x) if isinstance(x, list | tuple) else x for x in args)
                return compiled()(*arrays, **kwargs)
            out = kwargs.pop("out", None)
            result = record(function, *args, **kwargs)
            return result if out is None else assign(out, result, function.__name__)

        return public

    return decorate


def _like_numpy(*, view: bool = False) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    def decorate(function: Callable[P, Any]) -> Callable[P, Any]:
        name = function.__name__

        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            if kwargs.pop("device", None) not in (None, "cpu"):
                raise DeviceError(f"{name}: the only device is 'cpu'")
            if context.current() is not None:
                return (record_view if view else record)(function, *args, **kwargs)
            try:
                return getattr(np, name)(
                    *args,
                    **({"axis": 0} if name == "expand_dims" and len(args) < 2 else {}) | kwargs,
                )
            except Error:
                raise
            except (IndexError, ValueError, TypeError) as error:
                kind = (
                    BoundsError
                    if isinstance(error, IndexError)
                    else ShapeError
                    if isinstance(error, ValueError)
                    else DTypeError
                )
                raise kind(f"{name}: {error}") from None

        return public

    return decorate


def _elementwise(name: str) -> Callable[..., Any]:
    ufunc = getattr(np, name, None)
    traced = arithmetic.UFUNCS[ufunc] if ufunc else functools.partial(arithmetic.apply, name)

    def unary(x: Any, /) -> Any:
        return traced(x)

    def binary(x1: Any, x2: Any, /) -> Any:
        return traced(x1, x2)

    function: Callable[..., Any] = binary if ufunc and ufunc.nin == 2 else unary
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Elementwise {name}" + (f", as `numpy.{name}`." if ufunc else ".")
    return computed()(function)


abs = _elementwise("abs")
acos = _elementwise("acos")
acosh = _elementwise("acosh")
add = _elementwise("add")
asin = _elementwise("asin")
asinh = _elementwise("asinh")
atan = _elementwise("atan")
atan2 = _elementwise("atan2")
atanh = _elementwise("atanh")
bitwise_and = _elementwise("bitwise_and")
bitwise_invert = _elementwise("bitwise_invert")
bitwise_left_shift = _elementwise("bitwise_left_shift")
bitwise_or = _elementwise("bitwise_or")
bitwise_right_shift = _elementwise("bitwise_right_shift")
bitwise_xor = _elementwise("bitwise_xor")
ceil = _elementwise("ceil")
conj = _elementwise("conj")
copysign = _elementwise("copysign")
cos = _elementwise("cos")
cosh = _elementwise("cosh")
divide = _elementwise("divide")
equal = _elementwise("equal")
erf = _elementwise("erf")
exp = _elementwise("exp")
expm1 = _elementwise("expm1")
floor = _elementwise("floor")
floor_divide = _elementwise("floor_divide")
greater = _elementwise("greater")
greater_equal = _elementwise("greater_equal")
hypot = _elementwise("hypot")
isfinite = _elementwise("isfinite")
isinf = _elementwise("isinf")
isnan = _elementwise("isnan")
less = _elementwise("less")
less_equal = _elementwise("less_equal")
log = _elementwise("log")
log1p = _elementwise("log1p")
log2 = _elementwise("log2")
log10 = _elementwise("log10")
logaddexp = _elementwise("logaddexp")
logical_and = _elementwise("logical_and")
logical_not = _elementwise("logical_not")
logical_or = _elementwise("logical_or")
logical_xor = _elementwise("logical_xor")
maximum = _elementwise("maximum")
minimum = _elementwise("minimum")
multiply = _elementwise("multiply")
negative = _elementwise("negative")
nextafter = _elementwise("nextafter")
not_equal = _elementwise("not_equal")
positive = _elementwise("positive")
pow = _elementwise("pow")
reciprocal = _elementwise("reciprocal")
remainder = _elementwise("remainder")
sign = _elementwise("sign")
signbit = _elementwise("signbit")
sin = _elementwise("sin")
sinh = _elementwise("sinh")
sqrt = _elementwise("sqrt")
square = _elementwise("square")
subtract = _elementwise("subtract")
tan = _elementwise("tan")
tanh = _elementwise("tanh")
trunc = _elementwise("trunc")


@computed()
def round(x: Any, /) -> Any:
    """The nearest whole number, and the even one of two. An integer stays as it is."""
    return arithmetic.round_(x)


@computed()
def real(x: Any, /) -> Any:
    """The real part, which is all of `x`."""
    return operands.array(x)


@computed()
def imag(x: Any, /) -> Any:
    """The imaginary part, which is 0."""
    return arithmetic.imag(x)


@computed()
def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """`x` limited to the range from `min` to `max`."""
    return arithmetic.clip(x, min, max)


@computed()
def where(condition: Any, x1: Any, x2: Any, /) -> Any:
    """`x1` where the condition holds, and `x2` elsewhere."""
    return arithmetic.where(condition, x1, x2)


@computed("dtype")
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Any:
    """`x` converted. A float that is out of an integer type's range saturates, and NaN gives 0."""
    return arithmetic.astype(x, dtype)


@computed("axis", "dtype", "keepdims")
def sum(x: Any, /, *, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The sum over some axes, by default all. Bools and integers are added in 64 bits."""
    return reductions.fold("sum", x, axis, dtype, keepdims)


@computed("axis", "dtype", "keepdims")
def prod(x: Any, /, *, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The product over some axes, by default all. Bools and integers are multiplied in 64 bits."""
    return reductions.fold("prod", x, axis, dtype, keepdims)


@computed("axis", "keepdims")
def max(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The greatest element over some axes, or NaN if there is one. They cannot be empty."""
    return reductions.fold("max", x, axis, keepdims=keepdims)


@computed("axis", "keepdims")
def min(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The least element over some axes, or NaN if there is one. They cannot be empty."""
    return reductions.fold("min", x, axis, keepdims=keepdims)


@computed("axis", "keepdims")
def mean(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The average over some axes, by default all. That of integers is float64."""
    return reductions.mean(x, axis, keepdims=keepdims)


@computed("axis", "keepdims")
def var(
    x: Any, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Any:
    """The sum of squared distances from the mean, divided by their count less `correction`."""
    return reductions.dispersion("var", x, axis, None, correction, keepdims)


@computed("axis", "keepdims")
def std(
    x: Any, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Any:
    """The square root of `var`."""
    return reductions.dispersion("std", x, axis, None, correction, keepdims)


@computed("axis", "keepdims")
def any(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """Whether any element is not 0, over some axes."""
    return reductions.any_(x, axis, keepdims)


@computed("axis", "keepdims")
def all(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """Whether no element is 0, over some axes."""
    return reductions.all_(x, axis, keepdims)


@computed("axis", "keepdims")
def count_nonzero(x: Any, /, *, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """How many elements are not 0, over some axes."""
    return reductions.count_nonzero(x, axis, keepdims)


@computed("axis", "keepdims")
def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Any:
    """The position of the first NaN, or else of the first greatest element."""
    return reductions.search("argmax", x, axis, keepdims)


@computed("axis", "keepdims")
def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Any:
    """The position of the first NaN, or else of the first least element."""
    return reductions.search("argmin", x, axis, keepdims)


@computed("axis", "dtype", "include_initial")
def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    """The running sum along an axis. With `include_initial` it starts with an extra 0."""
    return reductions.cumulative("sum", x, axis, dtype, include_initial)


@computed("axis", "dtype", "include_initial")
def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    """The running product along an axis. With `include_initial` it starts with an extra 1."""
    return reductions.cumulative("prod", x, axis, dtype, include_initial)


@computed("axis")
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Any:
    """From each line of `x` along an axis, the elements that the same line of `indices` names."""
    return selection.take_along_axis(x, indices, axis)


@_like_numpy(view=True)
def asarray(
    obj: Any, /, *, dtype: Any = None, device: str | None = None, copy: bool | None = None
) -> Any:
    """An array from an array, a number or nested lists."""
    return creation.asarray(obj, dtype)


@_like_numpy()
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: str | None = None
) -> Any:
    """Evenly spaced numbers from `start` up to, and without, `stop`."""
    return creation.arange(start, stop, step, dtype)


@_like_numpy()
def full(shape: Shape, fill_value: Any, *, dtype: Any = None, device: str | None = None) -> Any:
    """An array of one value."""
    return creation.full(shape, fill_value, dtype)


@_like_numpy()
def zeros(shape: Shape, *, dtype: Any = None, device: str | None = None) -> Any:
    """An array of zeros, float64 by default."""
    return creation.full(shape, 0.0, dtype)


@_like_numpy()
def ones(shape: Shape, *, dtype: Any = None, device: str | None = None) -> Any:
    """An array of ones, float64 by default."""
    return creation.full(shape, 1.0, dtype)


@_like_numpy()
def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: str | None = None) -> Any:
    """An array of one value, with the shape and by default the dtype of `x`."""
    return creation.full_like(x, fill_value, dtype)


@_like_numpy()
def zeros_like(x: Any, /, *, dtype: Any = None, device: str | None = None) -> Any:
    """Zeros, with the shape and by default the dtype of `x`."""
    return creation.full_like(x, 0, dtype)


@_like_numpy()
def ones_like(x: Any, /, *, dtype: Any = None, device: str | None = None) -> Any:
    """Ones, with the shape and by default the dtype of `x`."""
    return creation.full_like(x, 1, dtype)


@_like_numpy(view=True)
def reshape(x: Any, /, shape: Shape, *, copy: bool | None = None) -> Any:
    """The same elements in C order, under another shape. One size may be -1."""
    return manipulation.reshape(x, shape)


@_like_numpy(view=True)
def permute_dims(x: Any, /, axes: tuple[int, ...]) -> Any:
    """`x` with its axes in this order."""
    return manipulation.permute_dims(x, axes)


@_like_numpy(view=True)
def transpose(x: Any, /, axes: tuple[int, ...] | None = None) -> Any:
    """`permute_dims`, which by default reverses the axes."""
    return manipulation.permute_dims(x, axes)


@_like_numpy(view=True)
def matrix_transpose(x: Any, /) -> Any:
    """`x` with its last two axes swapped."""
    return manipulation.swapaxes(x, -1, -2)


@_like_numpy(view=True)
def moveaxis(x: Any, source: Axes, destination: Axes, /) -> Any:
    """`x` with some axes moved, and the others in their old order."""
    return manipulation.moveaxis(x, source, destination)


@_like_numpy(view=True)
def flip(x: Any, /, *, axis: Axes | None = None) -> Any:
    """`x` reversed along some axes, by default all."""
    return manipulation.flip(x, axis)


@_like_numpy(view=True)
def squeeze(x: Any, /, axis: Axes | None = None) -> Any:
    """`x` without axes of length 1."""
    return manipulation.squeeze(x, axis)


@_like_numpy(view=True)
def expand_dims(x: Any, /, axis: Axes = 0) -> Any:
    """`x` with new axes of length 1."""
    return manipulation.expand_dims(x, axis)


@_like_numpy(view=True)
def broadcast_to(x: Any, /, shape: Shape) -> Any:
    """`x` repeated to fill a shape."""
    return manipulation.broadcast_to(x, shape)


@_like_numpy(view=True)
def broadcast_arrays(*arrays: Any) -> Any:
    """The arrays, each broadcast to their common shape."""
    return manipulation.broadcast_arrays(*arrays)


@_like_numpy(view=True)
def split(x: Any, /, indices_or_sections: int | Sequence[int], axis: int = 0) -> Any:
    """A list of that many equal parts of `x`, or of the parts between those indices."""
    return manipulation.split(x, indices_or_sections, axis)


@_like_numpy(view=True)
def unstack(x: Any, /, *, axis: int = 0) -> Any:
    """A tuple of the arrays at each index of an axis."""
    return manipulation.unstack(x, axis)


@_like_numpy()
def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Any:
    """The arrays joined along an axis that they have."""
    return manipulation.concat(arrays, axis)


@_like_numpy()
def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Any:
    """The arrays joined along a new axis."""
    return manipulation.stack(arrays, axis)


@_like_numpy()
def roll(x: Any, /, shift: Axes, *, axis: Axes | None = None) -> Any:
    """`x` shifted, with what leaves at one end coming in at the other."""
    return manipulation.roll(x, shift, axis)


@_like_numpy()
def pad(x: Any, /, pad_width: Any, *, constant_values: Any = 0) -> Any:
    """`x` with a constant border, given as for `numpy.pad`."""
    return manipulation.pad(x, pad_width, constant_values)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype that these promote to. Python numbers are weak."""
    kinds = (
        dtypes.BOOL
        if type(x) is bool
        else x
        if is_number(x)
        else dtypes.from_numpy(x if isinstance(x, type) else getattr(x, "dtype", x))
        for x in arrays_and_dtypes
    )
    return operands.result_type(kinds).numpy
