"""Traces a call of a NumPy function or ufunc, with its keywords and its `out=`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from opc.compiler.frontends.python import operands, orders
from opc.compiler.frontends.python.dispatch.numpy_functions import FUNCTIONS, VIEWS
from opc.compiler.frontends.python.dispatch.ufuncs import MATMULS, ufunc_function
from opc.compiler.frontends.python.memory import Place, Stored
from opc.compiler.frontends.python.operations import arithmetic, einsum, updates
from opc.compiler.frontends.python.recording import (
    as_tracers,
    assign,
    call,
    deliver,
    record,
    record_array,
)
from opc.dialects.builder import Value
from opc.runtime import tree
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.types import byte_order, dtypes

_MAKE_ARRAYS: tuple[Callable[..., Any], ...] = (
    *(np.array, np.copy, np.where, np.select, np.full, np.full_like),
    *(np.zeros, np.zeros_like, np.ones, np.ones_like, np.empty, np.empty_like),
    *(np.cov, np.cross, np.block, np.pad, np.resize),
)
"""The NumPy functions that give a 0-d array where the others give a scalar."""

_WIDEN_TO_OUT: tuple[Callable[..., Any], ...] = (
    *(np.sum, np.prod, np.mean, np.trace),
    *(np.cumsum, np.cumprod, np.cumulative_sum, np.cumulative_prod),
    *(np.nansum, np.nanprod, np.nanmean, np.nancumsum, np.nancumprod),
)
"""Those that compute in a dtype as wide as that of `out=`."""

_BROADCAST_TO_OUT: tuple[Callable[..., Any], ...] = (np.clip, np.round, np.around)
"""Those that NumPy builds on a ufunc. The others need an `out=` of the result's own shape."""


def record_view(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Like `record`, where NumPy's result would share memory with the argument."""
    is_broadcast = function is VIEWS[np.broadcast_to] or function.__name__ == "broadcast_to"
    if is_broadcast and args and (not isinstance(args[0], Stored) or args[0].place.is_scalar):
        args = record_array(operands.array, args[0]), *args[1:]  # Only an array has views.
    trace, result = call(function, args, kwargs)
    given = [*args, *kwargs.values()]
    is_ravel = function is VIEWS[np.ravel]
    is_paired = function.__name__ in ("broadcast_arrays", "ix_")

    def wrap(path: tree.Path, x: Any) -> Any:
        source = given[int(str(path[0])) if is_paired else 0]
        if isinstance(x, Value) and isinstance(source, Stored):
            # The pieces of an unstacked vector are scalars.
            if not x.rank and (source.place.is_scalar or (path and not is_paired)):
                return trace.tracer(x)
            shares = not (source.place.is_scalar or kwargs.get("copy"))
            if shares and (place := source.place.view(x, is_ravel=is_ravel)):
                if kwargs.get("copy") is False:
                    place.refuse_copy()
                return trace.tracer(place)
        return as_tracers(trace, x, given, is_scalar=False)

    made = tree.map_leaves(wrap, result)
    if is_broadcast:
        made.place.read_only = True  # Even if it has kept its shape.
    return made


def record_einsum(*args: Any, out: Any = None, dtype: Any = None, **options: Any) -> Any:
    """Where NumPy's einsum only picks and reorders elements, its result is a view."""
    if unknown := options.keys() - {"optimize"}:
        raise TraceError(f"np.einsum does not trace with {min(unknown)}=; use dtype= and astype")
    _, source, *others = einsum.with_subscripts(args)
    if out is not None and dtype is None:
        dtype = record(updates.accumulator_dtype, out, [source, *others])
    trace, value = call(einsum.einsum, args, {"dtype": dtype})
    view = source.place.view(value) if isinstance(source, Stored) and value.rank else None
    place = view or Place(value, in_order=False, is_scalar=True)
    return deliver(out, trace.tracer(place), "einsum")


def apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    prefix = "np." if getattr(np, ufunc.__name__, None) is ufunc else ""
    name = prefix + ufunc.__name__ + ("" if method == "__call__" else f".{method}")
    function = ufunc_function(ufunc, "__call__" if method == "at" else method) or _unsupported(name)
    if method == "at":
        return record(updates.at, ufunc, function, *inputs)
    if method in ("reduce", "accumulate") or ufunc in MATMULS:
        (out,) = kwargs.get("out", [None])
        if out is not None:  # First, since NumPy's own `@=` also passes keywords that do not trace.
            record(updates.place_of, out, name)
        options = {k: v for k, v in _given(kwargs).items() if k != "out"}
        if out is not None and ufunc not in MATMULS and options.get("dtype") is None:
            options["dtype"] = record(updates.accumulator_dtype, out, inputs)
        result = record(function, *inputs, **options)
        if ufunc not in MATMULS and "where" not in options:
            orders.follow_reduction(result, inputs[0], options.get("axis", 0))
        return deliver(out, result, name)
    outs = kwargs.get("out", (None,) * ufunc.nout)
    known = {"out", "dtype"} | (set() if any(out is None for out in outs) else {"where"})
    if unknown := kwargs.keys() - known:
        raise TraceError(f"{name} does not trace with {min(unknown)}=; use np.where and astype")
    given = inputs
    if kwargs.get("dtype") is not None:
        inputs = record(_in_dtype, name, inputs, dtypes.from_numpy(kwargs["dtype"]), ufunc)
    result = record(function, *inputs)
    found = result if ufunc.nout > 1 else [result]
    for x in found if method == "__call__" else ():
        orders.follow(x, given)
    if kwargs.get("dtype") is not None:
        if found[0].dtype != (wanted := dtypes.from_numpy(kwargs["dtype"])).numpy:
            raise DTypeError(f"{name} cannot give {wanted}; convert its result with astype")
    results = tuple(
        x if out is None else assign(out, x, name, kwargs.get("where", True))
        for out, x in zip(outs, found, strict=True)
    )
    return results if ufunc.nout > 1 else results[0]


def apply_function(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Traces one of NumPy's functions."""
    name = f"{function.__module__.replace('numpy', 'np', 1)}.{function.__name__}"
    if function is np.einsum:
        return record_einsum(*args, **kwargs)
    traced = VIEWS.get(function) or FUNCTIONS.get(function) or _unsupported(name)
    kwargs = _given(kwargs)
    out = kwargs.pop("out", None)
    try:
        bound = inspect.signature(traced).bind(*args, **kwargs)
    except TypeError as error:
        raise TraceError(f"{name} does not trace with these arguments: {error}") from None
    bound.arguments = _given(bound.arguments)
    first = bound.args[0] if bound.args and isinstance(bound.args[0], Stored) else None
    if function is np.real and first is not None and first.value.dtype.is_custom:
        return record(arithmetic.real, first)
    if function in (np.real, np.imag) and first is not None and first.value.dtype.is_complex:
        return record_view(arithmetic.real if function is np.real else arithmetic.imag, first)
    if function in VIEWS:
        result = record_view(traced, *bound.args, **bound.kwargs)
        if function is np.diff and not bound.arguments.keys() & {"prepend", "append"}:
            orders.follow(result, bound.args)
        return result
    if function is np.astype and first is not None and not kwargs.get("copy", True):
        wanted = bound.args[1]
        is_swapped = byte_order.is_swapped_dtype(wanted)
        if (dtypes.from_numpy(wanted), is_swapped) == (first.value.dtype, first.place.is_swapped):
            first.place.round()
            return first
    if out is not None and function in _WIDEN_TO_OUT and bound.arguments.get("dtype") is None:
        bound.arguments["dtype"] = record(updates.accumulator_dtype, out, bound.args[:1])
    is_scalar = first is not None and first.place.is_scalar
    is_array = function in _MAKE_ARRAYS or (function is np.astype and not is_scalar)
    result = (record_array if is_array else record)(traced, *bound.args, **bound.kwargs)
    orders.follow_function(result, function, bound.arguments)
    if out is not None and function in _BROADCAST_TO_OUT:
        return assign(out, result, name)
    return deliver(out, result, name)


def _in_dtype(
    name: str, inputs: Sequence[Any], dtype: dtypes.DType, ufunc: np.ufunc
) -> Sequence[Any]:
    """A ufunc's `dtype=` is that of its result, which says nothing of a comparison's inputs."""
    if all(loop.endswith(("?", "O")) for loop in ufunc.types):
        if dtype is not dtypes.BOOL:
            raise DTypeError(f"{name} gives bool, not {dtype}; convert its result with astype")
        return inputs
    return [operands.same_kind(name, operands.operand(x), dtype) for x in inputs]


def _given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Less those that hold NumPy's mark of an omitted argument, which wrappers pass on."""
    omitted = vars(np)["_NoValue"]
    return {name: value for name, value in arguments.items() if value is not omitted}


def _unsupported(name: str) -> NoReturn:
    raise TraceError(
        f"{name} does not trace; call it outside the jitted function or through opc.external, "
        "or write it with the functions that docs/functions.md lists"
    )
