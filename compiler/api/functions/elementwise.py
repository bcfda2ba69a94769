"""Functions of each element, and the promotion of dtypes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.api.functions.wrappers import computed
from opc.compiler.frontends.python.operations import arithmetic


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
    """The real part, which is all of a real `x`."""
    return arithmetic.real(x)


@computed()
def imag(x: Any, /) -> Any:
    """The imaginary part, which is 0 for a real `x`."""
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
