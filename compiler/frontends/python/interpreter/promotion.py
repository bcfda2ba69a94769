"""One array in place of a `Choice` among arrays of one shape, where no path can be taken for each.

That is so for the result of a Program or a transform, and for a long list that is joined.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.interpreter.values import Choice, resolved
from opc.compiler.frontends.python.recording import record
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.builder import Value


def _arrays(choice: Choice) -> dict[int, Tracer]:
    """By their numbers; or none, unless all its options are arrays of one shape."""
    options = {k: resolved(choice.options[k]) for k in choice.possible()}
    shapes = {x.place.latest.shape if type(x) is Tracer else None for x in options.values()}
    return options if len(shapes) == 1 and None not in shapes else {}


def is_of_dtypes(value: Any) -> bool:
    """Whether it is a choice among arrays that differ in dtype, and not in shape."""
    return type(value) is Choice and len({x.dtype for x in _arrays(value).values()}) > 1


def select(selector: Value, arrays: Mapping[int, Value]) -> Value:
    """In the promotion of their dtypes."""
    dtype = operands.result_type(x.dtype for x in arrays.values())
    (_, found), *others = ((k, x.promote(dtype)) for k, x in arrays.items())
    for number, array in others:
        found = selector.apply("equal", number).where(array, found)
    return found


def merged(choice: Choice) -> Any:
    """A copy of whichever array it is. Any other choice stays as it is."""
    arrays = {k: x.value for k, x in _arrays(choice).items()}
    return record(lambda: select(choice.selector, arrays)) if arrays else choice
