"""A `Choice` among arrays of one shape and several dtypes.

What computes with it is traced for each. The result of a Program or a transform takes their
promotion instead, and so does a long list that mixes them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.interpreter import purity
from opc.compiler.frontends.python.interpreter.values import (
    Choice,
    example,
    has_type,
    is_host_array,
    leaves,
    resolved,
)
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.recording import record
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.builder import Value

_MOST_SPLIT = 3


def arrays_of(choice: Choice) -> dict[int, Tracer]:
    """By their numbers; or none, unless all its options are arrays of one shape."""
    options = {k: resolved(choice.options[k]) for k in choice.possible()}
    shapes = {x.place.latest.shape if type(x) is Tracer else None for x in options.values()}
    return options if len(shapes) == 1 and None not in shapes else {}


def is_of_dtypes(value: Any) -> bool:
    """Whether it is a choice among arrays that differ in dtype, and not in shape."""
    return type(value) is Choice and len({x.dtype for x in arrays_of(value).values()}) > 1


def few(items: Iterable[Any]) -> list[Any]:
    """Without its choices among dtypes if they are many, since each split doubles the paths."""
    found = list({id(x): x for x in items}.values())
    others = [x for x in found if not is_of_dtypes(x)]
    return found if len(found) - len(others) <= _MOST_SPLIT else others


def to_split(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Choice | None:
    """One among a call's arguments, if that call computes with arrays and is not followed."""
    real = example(function)
    if (top := purity.package(real)) == "operator" or any(real is x for x in (len, abs, divmod)):
        computes = any(has_type(x, TracedArray) or is_host_array(x) for x in args[:2])
    else:
        computes = top == "numpy" or (top == "opc" and not purity.is_interpreters(real))
    if not computes:
        return None
    return next(filter(is_of_dtypes, [*args, *kwargs.values(), *few(leaves(args, kwargs))]), None)


def select(selector: Value, arrays: Mapping[int, Value]) -> Value:
    """In the promotion of their dtypes."""
    dtype = operands.result_type(x.dtype for x in arrays.values())
    (_, found), *others = ((k, x.promote(dtype)) for k, x in arrays.items())
    for number, array in others:
        found = selector.apply("equal", number).where(array, found)
    return found


def merged(choice: Choice) -> Any:
    """A copy of whichever array it is. Any other choice stays as it is."""
    arrays = {k: x.value for k, x in arrays_of(choice).items()}
    return record(lambda: select(choice.selector, arrays)) if arrays else choice
