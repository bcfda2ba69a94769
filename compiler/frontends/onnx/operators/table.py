"""The table of operators.

An operator is a function from values to values. Its parameters take the node's inputs by position,
and its attributes by name, with ONNX's defaults filled in. The signature is also the claim of what
is supported: a node is refused if it has an attribute that is no parameter, or a value that a
`Literal` does not list. A parameter `version` gets the opset in which the operator last changed,
`outputs` the number of the node's outputs, `site` its `Site`, and `key` its source of random keys.

An operator of another domain has that in front of its name, as in `com.microsoft.MatMulNBits`. The
onnx package has no schema for it, so its signature and its `dtypes` say all that a node may have.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from opc.compiler.frontends.onnx import schemas
from opc.dialects.builder import Value
from opc.runtime.system import forks

OLDEST, NEWEST = 11, 29
"""The opsets whose every change to these operators is followed."""

_F = TypeVar("_F", bound=Callable[..., Value | Sequence[Value]])


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Value | Sequence[Value]]
    leading: tuple[Any, ...]
    """Arguments in front of the inputs, for a function that serves several operators."""

    @forks.cached_property
    def attributes(self) -> Mapping[str, tuple[Any, ...]]:
        """Each with the values that it may have, or with none if it may have any."""
        parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        return {p.name: _choices(p.annotation) for p in list(parameters)[len(self.leading) :]}

    def apply(self, inputs: Sequence[Value | None], named: Mapping[str, Any]) -> Sequence[Value]:
        taken = {name: value for name, value in named.items() if name in self.attributes}
        results = self.function(*self.leading, *inputs, **taken)
        return [results] if isinstance(results, Value) else results


def _choices(annotation: Any) -> tuple[Any, ...]:
    """Of a list, those of each item."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Sequence:
        return _choices(arguments[0])
    return arguments if origin is Literal else ()


OPERATORS: dict[str, Operator] = {}


def operator(name: str, *leading: Any, dtypes: schemas.Groups | None = None) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        if dtypes is not None:
            schemas.declare(name, functools.partial(function, *leading), dtypes)
        OPERATORS[name] = Operator(function, leading)
        return function

    return register
