"""The `math` module on traced scalars: each function gives a Python number, or Python's error."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.computed import (
    ComputedBool,
    ComputedFloat,
    ComputedInt,
    arithmetic,
    as_integer,
    refuse,
)
from opc.dialects.builder import Value
from opc.dialects.special import special
from opc.runtime.types.dtypes import F64


def real(x: Any) -> Value:
    """As `float(x)`."""
    found = operands.operand(x)
    if isinstance(found, Value):
        found = operands.built_in(found, "a conversion to a Python number").rounded()
    return operands.as_dtype(found, F64)


def whole(rounding: str, x: Any) -> Any:
    """As `int(x)`, `round(x)`, `math.floor(x)` and the like."""
    if type(x) is ComputedInt:
        return x
    value = operands.built_in(x, "a conversion to a Python number")
    value = real(x) if value.dtype.is_complex else value
    is_exact = value.dtype.kind != "f" or rounding == "trunc"
    return as_integer(value if is_exact else real(x).apply(rounding))


def require_domain(is_outside: Value) -> None:
    refuse(is_outside, ValueError, "math domain error")


def _require_range(result: Value, *given: Value) -> None:
    overflows = result.apply("isinf")
    for x in given:
        overflows &= x.apply("isfinite")
    refuse(overflows, OverflowError, "math range error")


_OUTSIDE: dict[str, Callable[[Value], Value]] = {
    "sqrt": lambda x: x.apply("less", 0),
    "log1p": lambda x: x.apply("less_equal", -1),
    "acosh": lambda x: x.apply("less", 1),
    "atanh": lambda x: x.apply("abs").apply("greater_equal", 1),
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x.apply("less_equal", 0)),
    **dict.fromkeys(("sin", "cos", "tan"), lambda x: x.apply("isinf")),
    **dict.fromkeys(("asin", "acos"), lambda x: x.apply("abs").apply("greater", 1)),
}
_OVERFLOWING = "exp", "exp2", "expm1", "sinh", "cosh"
_TOTAL = "atan", "atan2", "tanh", "asinh", "cbrt", "erf", "erfc", "copysign", "nextafter"


def _row(name: str, *args: Any) -> ComputedFloat:
    x, *others = map(real, args)
    if name in _OUTSIDE:
        require_domain(_OUTSIDE[name](x))
    result = x.apply(name, *others)
    if name in _OVERFLOWING:
        _require_range(result, x)
    return ComputedFloat(result)


def _gamma(kind: str, number: Any) -> ComputedFloat:
    x = real(number)
    is_pole = x.apply("less_equal", 0) & x.apply("floor").apply("equal", x)
    require_domain(is_pole if kind == "gamma" else is_pole & x.apply("isfinite"))
    _require_range(result := special(kind, x), x)
    return ComputedFloat(result.unless(x.apply("isinf"), math.inf))


def _predicate(name: str, x: Any) -> ComputedBool:
    return ComputedBool(real(x).apply(name))


def _log(x: Any, base: Any = None) -> Any:
    return (
        _row("log", x) if base is None else arithmetic("divide", _row("log", x), _row("log", base))
    )


def _pow(base: Any, exponent: Any) -> ComputedFloat:
    x, y = real(base), real(exponent)
    result, are_finite = x.apply("pow", y), x.apply("isfinite") & y.apply("isfinite")
    require_domain(
        (result.apply("isnan") | (x.apply("equal", 0) & y.apply("less", 0))) & are_finite
    )
    _require_range(result, x, y)
    return ComputedFloat(result)


def _fmod(dividend: Any, divisor: Any) -> ComputedFloat:
    x, y = real(dividend), real(divisor)
    result = x.apply("fmod", y)
    require_domain(result.apply("isnan") & x.apply("equal", x) & y.apply("equal", y))
    return ComputedFloat(result)


def _hypot(*coordinates: Any) -> ComputedFloat:
    lengths = (real(x).apply("abs") for x in coordinates)
    return ComputedFloat(functools.reduce(lambda a, b: a.apply("hypot", b), lengths))


def _modf(number: Any) -> tuple[ComputedFloat, ComputedFloat]:
    x = real(number)
    fraction = (x - x.apply("trunc")).unless(x.apply("isinf"), 0).apply("copysign", x)
    return ComputedFloat(fraction), ComputedFloat(x.apply("trunc"))


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> ComputedBool:
    x, y = real(a), real(b)
    scale = x.apply("abs").apply("maximum", y.apply("abs"))
    is_near = (
        (x - y)
        .apply("abs")
        .apply("less_equal", (real(rel_tol) * scale).apply("maximum", real(abs_tol)))
    )
    return ComputedBool(x.apply("equal", y) | (is_near & scale.apply("isfinite")))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(math, x): functools.partial(_row, x) for x in (*_OUTSIDE, *_OVERFLOWING, *_TOTAL)},
    **{getattr(math, x): functools.partial(_predicate, x) for x in ("isnan", "isinf", "isfinite")},
    **{getattr(math, x): functools.partial(whole, x) for x in ("floor", "ceil", "trunc")},
    math.fabs: functools.partial(_row, "abs"),
    math.degrees: lambda x: ComputedFloat(real(x) * (180 / math.pi)),
    math.radians: lambda x: ComputedFloat(real(x) * (math.pi / 180)),
    math.gamma: functools.partial(_gamma, "gamma"),
    math.lgamma: functools.partial(_gamma, "gammaln"),
    math.log: _log,
    math.pow: _pow,
    math.fmod: _fmod,
    math.hypot: _hypot,
    math.modf: _modf,
    math.isclose: _isclose,
}
