"""`opc.grad` and `opc.value_and_grad`."""

from __future__ import annotations

from typing import Any

from opc.compiler.api.jit import Jitted
from opc.compiler.api.transforms.deriving import Argnums, Function, Partial, derived
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.transforms import tape
from opc.runtime.errors import DTypeError, ShapeError


def grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Jitted:
    """A function that gives the gradient of `fn`, which must return one float.

    The gradient is with respect to the positional argument `argnums`, and is nested like it. For
    several `argnums` it is a tuple. With `has_aux`, `fn` returns `(result, aux)`, and this function
    gives `(gradient, aux)`.
    """
    return _derivative("grad", fn, argnums, has_aux)


def value_and_grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Jitted:
    """Like `grad`, but the function gives `(what fn returns, gradient)`."""
    return _derivative("value_and_grad", fn, argnums, has_aux)


def _derivative(operation: str, fn: Function, argnums: Argnums, has_aux: bool) -> Jitted:
    def differentiate(call: Partial, has_aux: bool) -> Any:
        value, pullback, aux = tape.vjp(operation, call.function, call.primals, has_aux=has_aux)
        _require_one_float(operation, title_of(fn), value)
        gradient = call.select(pullback(1.0))
        if operation == "grad":
            return (gradient, aux) if has_aux else gradient
        return (value, aux) if has_aux else value, gradient

    return derived(operation, fn, argnums, has_aux, differentiate)


def _require_one_float(operation: str, name: str, result: Any) -> None:
    needs, result = f"{operation}: {name} must return one float", follow.opened(result)
    if not tape.is_numeric(result):
        raise DTypeError(
            f"{needs}, not a {type(result).__name__}; use has_aux=True for (result, aux), "
            "or opc.vjp"
        )
    value = operands.array(result)
    if value.rank:
        raise ShapeError(
            f"{needs}, a scalar, not an array of shape {operands.trace().show(value.shape)}; "
            "sum it, or use opc.vjp"
        )
    if value.dtype.kind != "f":
        way_out = (
            "take its .real or abs" if value.dtype.is_complex else "only floats have gradients"
        )
        raise DTypeError(f"{needs}, not {value.dtype}; {way_out}")
