"""Whether arithmetic on `i64[]` values, which wraps around, gives what Python's integers would."""

from __future__ import annotations

import functools
import operator
from typing import Any

from opc.compiler.frontends.python.integers import ANY
from opc.dialects.builder import Value
from opc.runtime.types.dtypes import F64, I64


def fits_beside(name: str, a: Any, b: Any, x: Value, y: Value) -> Value | None:
    """Beside a constant, the other operand need only lie in a range."""
    constant, value = (a, y) if type(a) is int else (b, x)
    if type(constant) is not int or name not in ("add", "subtract", "multiply"):
        return None
    least, most = I64.limits
    if name == "multiply":
        low, high = (least, most)[:: 1 if constant > 0 else -1]
        low, high = -(-low // constant), high // constant
    elif name == "subtract" and value is y:
        low, high = constant - most, constant - least
    else:
        shift = constant if name == "add" else -constant
        low, high = least - shift, most - shift
    tests = [value.apply("greater_equal", low)] if low > least else []
    tests += [value.apply("less_equal", high)] if high < most else []
    return functools.reduce(operator.and_, tests) if tests else None


def fits(name: str, x: Value, y: Value, result: Value) -> Value | None:
    """Whether the result, which wraps around, is the true one. None if it always is."""

    def differ(a: Value, b: Value) -> Value:
        return a.apply("bitwise_xor", b)

    if name in ("add", "subtract"):
        signs = differ(x, result) & (differ(y, result) if name == "add" else differ(x, y))
        return signs.apply("greater_equal", 0)
    if name == "floor_divide":
        return x.apply("not_equal", -ANY) | y.apply("not_equal", -1)
    if name == "lshift":
        return result.apply("bitwise_right_shift", y).apply("equal", x)
    if name not in ("multiply", "pow"):
        return None
    # A result that has wrapped is off by 2**64 at least, and the estimate by far less.
    error = x.cast(F64).apply(name, y.cast(F64)) - result.cast(F64)
    return error.apply("abs").apply("less", float(ANY))
