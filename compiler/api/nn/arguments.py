"""Checks that several operators share."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.dialects.attributes import Number
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import Shape, equal
from opc.runtime.errors import DTypeError, ShapeError


def floats(operation: str, *arrays: Any) -> list[Value]:
    values = [operands.array(x) for x in arrays]
    dtype = operands.result_type(values)
    if dtype.kind != "f":
        raise DTypeError(f"{operation} is defined for floats, not {dtype}; convert with astype")
    return [value.promote(dtype) for value in values]


def indices(operation: str, what: str, x: Any) -> Value:
    value = operands.array(x)
    if not value.dtype.is_integer:
        raise DTypeError(
            f"{operation}: the {what} must be integers, not {value.dtype}; convert with astype"
        )
    return operands.as_indices(value)


def number(operation: str, what: str, given: Any) -> str:
    """A setting that is compiled in, as the IR spells it."""
    if not isinstance(given, numbers.Real):
        kind = (
            "an array" if isinstance(given, operands.TracedArray) else f"a {type(given).__name__}"
        )
        raise DTypeError(f"{operation}: {what} must be a Python number, not {kind}")
    return Number.spell(float(given))


def choice(operation: str, what: str, given: Any, known: Sequence[str]) -> str:
    if not isinstance(given, str) or given not in known:
        raise ShapeError(
            f"{operation}: {what} cannot be {given!r}; choose one of {', '.join(map(repr, known))}"
        )
    return given


def flag(given: Any) -> bool | None:
    """A flag that is not set is left out of the IR."""
    return bool(given) or None


def uses_tanh(operation: str, approximate: Any) -> bool | None:
    return flag(choice(operation, "approximate", approximate, ("none", "tanh")) == "tanh")


def halved(operation: str, x: Value, axis: int) -> Shape:
    t, length = trace(), x.shape[axis]
    problem = f"axis {axis} of shape {t.show(x.shape)} is odd; choose one that splits in halves"
    t.require(equal(t.facts.mod(length, 2), 0), operation, problem)
    return with_size(x.shape, axis, t.facts.floordiv(length, 2))
