"""Python numbers from traced scalars: `int`, `float`, `complex`, `round`, `.item()` and `math`.

Where the trace has had no loop or branch, these first wait for the program, and are Python's own.
Only if the function computes with the result, or goes on to a loop or a branch, does the program
make it: see `Choices`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python.computed import ComputedBool, ComputedFloat
from opc.compiler.frontends.python.interpreter.values import has_type, session
from opc.compiler.frontends.python.operands import Computed, TracedArray
from opc.compiler.frontends.python.operations import cmath_module, math_module
from opc.compiler.frontends.python.scalars import Symbolic, is_number, symbolic_complex
from opc.compiler.frontends.python.tracer import Tracer


def is_scalar(value: Any) -> bool:
    """Whether it is a traced one, that the program may treat as a Python number."""
    return has_item(value) and (type(value) is not Tracer or not value.ndim)


def has_item(value: Any) -> bool:
    """As `is_scalar`, but it may have axes."""
    if type(value) is not Tracer:
        return has_type(value, Computed)
    s = session()
    s.has_waiting_numbers |= not s.trace.binds_data
    return s.trace.binds_data and not value.place.latest.dtype.is_custom


def _float(x: Any) -> ComputedFloat:
    return ComputedFloat(math_module.real(x))


def item(x: Tracer) -> Any:
    if type(x) is Tracer and x.ndim:
        x = x.reshape(())
    if x.dtype == bool:
        return ComputedBool(x.value)
    if x.value.dtype.is_complex:
        return cmath_module.convert(x)
    return math_module.whole("trunc", x) if x.value.dtype.is_integer else _float(x)


def find(function: Any, value: Any, rest: Sequence[Any]) -> Callable[..., Any] | None:
    """What traces one of the built-in functions on it, if anything does."""
    if not is_scalar(value):
        return None
    if function is round and rest and rest[0] is not None:
        return np.round if type(value) is Tracer else None
    if function is int or (function is operator.index and value.dtype.kind in "iu"):
        return functools.partial(math_module.whole, "trunc")
    if function is round:
        return lambda x, *_: math_module.whole("round", x)
    return _float if function is float else cmath_module.convert if function is complex else None


def of_complex(args: Sequence[Any]) -> Callable[..., Any] | None:
    """What traces `complex(real, imag)`, if anything does."""
    if _are_scalars(args):
        return cmath_module.convert
    is_real = all(is_number(x) and not isinstance(x, complex) for x in args)
    return symbolic_complex if is_real and any(has_type(x, Symbolic) for x in args) else None


def _are_scalars(args: Sequence[Any]) -> bool:
    traced = [x for x in args if has_type(x, TracedArray)]
    return bool(traced) and all(map(is_scalar, traced))


def of_math(function: Any, args: Sequence[Any]) -> Callable[..., Any] | None:
    found = math_module.FUNCTIONS.get(function) or cmath_module.FUNCTIONS.get(function)
    return found if _are_scalars(args) else None
