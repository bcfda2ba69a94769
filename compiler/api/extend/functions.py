"""The Python function by which a user's operator is called, with its gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opc.compiler.api.functions.wrappers import computed
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.operations import arithmetic, manipulation
from opc.compiler.frontends.python.recording import record
from opc.compiler.frontends.python.transforms import tape
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.types import registry
from opc.runtime.types.registry import Operator

Function = Callable[..., Any]


@functools.cache
def function_for(name: str) -> Function:
    """It finds the operator anew in each trace, so it outlives a replacement."""

    def plain(*inputs: Any) -> Any:
        return record(arithmetic.apply_named, name, *inputs)

    def function(*inputs: Any) -> Any:
        operator = registry.operators[name]
        if len(inputs) != operator.arity:
            raise DTypeError(
                f"{name} takes {operator.arity} operand(s), not {len(inputs)}"
                + "; if that is wrong, register it with arity=" * (not operator.is_built_in)
            )
        if operator.gradient is None or not tape.is_differentiating():
            return plain(*inputs)
        # The rule gives gradients of the result's shape, and the broadcast's own sums them.
        spread = record(arithmetic.in_common, name, inputs)
        return tape.custom_call(name, forward, functools.partial(backward, operator), tuple(spread))

    def forward(*inputs: Any) -> tuple[Any, tuple[Any, ...]]:
        return (y := function(*inputs)), (y, *inputs)

    def backward(operator: Operator, saved: tuple[Any, ...], g: Any) -> list[Any]:
        assert operator.gradient is not None
        found = follow.opened(follow.call(operator.gradient, g, *follow.closed(saved)))
        found = list(found) if isinstance(found, tuple | list) else [found]
        if len(found) != operator.arity:
            raise TraceError(f"the grad of {name} must give {operator.arity} gradient(s)")
        return [x if x is None else record(_chained, x, g) for x in found]

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The operator {name}, on traced values or on plain arrays."
    public = computed()(function)
    vars(public)["_opc_find"] = function_for
    return public


def _chained(found: Any, cotangent: Any) -> Any:
    """What a rule gave, with the cotangent's shape, and with 0 where 0 has turned into NaN."""
    grad = operands.array(cotangent)
    value = manipulation.spread(operands.array(found), grad.shape, "grad")
    if value.dtype.kind != "f" or grad.dtype.kind != "f":
        return value
    return value.unless(grad.apply("equal", 0) & value.apply("isnan"), 0)
