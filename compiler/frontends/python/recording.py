"""Calls a tracing function, which gives IR values, on behalf of code that expects tracers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.context import Trace, owned
from opc.compiler.frontends.python.locations import user_location
from opc.compiler.frontends.python.memory import Place, Stored, keeps_c_order
from opc.compiler.frontends.python.operations import updates
from opc.compiler.frontends.python.scalars import Symbolic
from opc.dialects.builder import Value
from opc.runtime import tree


def call(function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> tuple[Trace, Any]:
    """Calls one of the tracing functions for the user's line."""
    trace = context.current()
    if trace is None:
        leaves = (leaf for _, leaf in tree.leaves((args, kwargs)))
        trace = owned(next(x._trace for x in leaves if isinstance(x, Stored | Symbolic)))
    trace.builder.location = user_location()
    return trace, function(*args, **kwargs)


def as_tracers(trace: Trace, result: Any, given: Any, *, is_scalar: bool) -> Any:
    """The values in `result`, as new arrays that were made from `given`."""
    in_order = all(keeps_c_order(leaf) for _, leaf in tree.leaves(given))

    def wrap(_: tree.Path, x: Any) -> Any:
        if isinstance(x, Value):
            return trace.tracer(Place(x, in_order=in_order, is_scalar=is_scalar))
        return x

    return tree.map_leaves(wrap, result)


def record(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Like `call`, but gives the result alone, with tracers for its values."""
    return as_tracers(*call(function, args, kwargs), (args, kwargs), is_scalar=True)


def record_array(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Like `record`, where NumPy's result is an array even if it has no axes."""
    return as_tracers(*call(function, args, kwargs), (args, kwargs), is_scalar=False)


def assign(out: Any, result: Any, operation: str, where: Any = True) -> Any:
    """`out[...] = result`, as for a ufunc's `out=`."""
    record(updates.store, out, result, operation, where)
    return out


def deliver(out: Any, result: Any, operation: str) -> Any:
    """The result, or `out` holding it, for a function that does not broadcast to its `out=`."""
    if out is None:
        return result
    record(updates.require_out_shape, out, result, operation)
    return assign(out, result, operation)
