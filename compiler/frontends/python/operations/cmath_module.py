"""`complex()` and the `cmath` module on traced scalars, as `math_module.py` has the real ones."""

from __future__ import annotations

import cmath
import functools
from collections.abc import Callable
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.computed import (
    ComputedBool,
    ComputedComplex,
    ComputedFloat,
    arithmetic,
    refuse,
)
from opc.compiler.frontends.python.operations import math_module
from opc.dialects.builder import Value
from opc.runtime.types.dtypes import C128

_OVERFLOWING = "exp", "sin", "cos", "sinh", "cosh"
_WITH_POLES = "log", "log10", "atan", "atanh"
_TOTAL = "sqrt", "tan", "tanh", "asin", "acos", "asinh", "acosh"


def _value(x: Any) -> Value:
    found = operands.operand(x)
    if isinstance(found, Value):
        found = operands.built_in(found, "a conversion to a Python number").rounded()
    return operands.as_dtype(found, C128)


def _is_complex(x: Any) -> bool:
    return operands.array(x).dtype.is_complex


def convert(real: Any = 0.0, imag: Any = None) -> ComputedComplex:
    """As `complex(real, imag)`. Only a complex operand adds to the other part."""
    if imag is None:
        return ComputedComplex(_value(real))
    a, b = _value(real), _value(imag)
    x = a.real - b.imag if _is_complex(imag) else a.real
    return ComputedComplex(x.complex(b.real + a.imag if _is_complex(real) else b.real))


def _row(name: str, number: Any) -> ComputedComplex:
    z = _value(number)
    result = z.apply(name)
    is_lost = result.apply("isnan").unless(z.apply("isnan"), False)
    is_infinite = result.apply("isinf") & z.apply("isfinite")
    math_module.require_domain(is_lost | is_infinite if name in _WITH_POLES else is_lost)
    if name in _OVERFLOWING:
        refuse(is_infinite, OverflowError, "math range error")
    return ComputedComplex(result)


def _log(z: Any, base: Any = None) -> Any:
    found = _row("log", z)
    return found if base is None else arithmetic("divide", found, _row("log", base))


def _predicate(name: str, z: Any) -> ComputedBool:
    return ComputedBool(_value(z).apply(name))


def _phase(number: Any) -> ComputedFloat:
    z = _value(number)
    return ComputedFloat(z.imag.apply("atan2", z.real))


def _rect(length: Any, angle: Any) -> ComputedComplex:
    r, phi = math_module.real(length), math_module.real(angle)
    math_module.require_domain(phi.apply("isinf") & r.apply("abs").apply("greater", 0))
    imag = phi.apply("equal", 0).where(phi * r.like(1).apply("copysign", r), r * phi.apply("sin"))
    return ComputedComplex((r * phi.apply("cos")).complex(imag))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{
        getattr(cmath, x): functools.partial(_row, x)
        for x in (*_OVERFLOWING, *_WITH_POLES, *_TOTAL)
    },
    **{getattr(cmath, x): functools.partial(_predicate, x) for x in ("isnan", "isinf", "isfinite")},
    cmath.log: _log,
    cmath.phase: _phase,
    cmath.polar: lambda z: (abs(convert(z)), _phase(z)),
    cmath.rect: _rect,
}
