"""Calls of NumPy's functions. NumPy is not patched, so here they find their way to the tracer."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python.interpreter import (
    array_methods,
    arrays,
    containers,
    effects,
    lifting,
    purity,
)
from opc.compiler.frontends.python.interpreter.array_methods import Method, as_array
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.values import (
    Proxy,
    call,
    example,
    has_type,
    is_host_array,
    leaves,
    session,
)
from opc.compiler.frontends.python.numpy_functions import FUNCTIONS, VIEWS
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.tracer import apply_function, apply_ufunc

_CREATING = {np.zeros, np.ones, np.full, np.eye, np.identity, np.arange, np.linspace}
_ELEMENTWISE = {np.where, np.clip, np.select, np.copyto, np.full_like, np.isclose, np.nan_to_num}
_TEXT = {np.array2string, np.array_str, np.array_repr, np.format_float_positional}

_CONVERSIONS: dict[Any, Any] = {
    np.asarray: as_array,
    np.asanyarray: as_array,
    np.array: functools.partial(as_array, copy=True),
    np.ascontiguousarray: functools.partial(as_array, order="C", ndmin=1),
    np.asfortranarray: functools.partial(as_array, order="F", ndmin=1),
}


def trace(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], kind: Purity) -> Any:
    """The call's value, or `NotImplemented` if it is to be treated like any native call."""
    real = example(function)
    if function is np.empty or (
        function is np.ndarray and len(args) < 3 and "buffer" not in kwargs
    ):
        return call(np.zeros, *args, **kwargs)  # Which gives the same bits on each call.
    if kind is not Purity.PURE or type(function) is Proxy:
        return NotImplemented
    if type(real) is types.WrapperDescriptorType and hasattr(operator, real.__name__):
        return call(getattr(operator, real.__name__), *args)
    args = [_prepared(x) for x in args]
    kwargs = {name: _prepared(x) for name, x in kwargs.items()}
    if real in _CREATING:
        args = [_sizes(x) if k == 0 or real is not np.full else x for k, x in enumerate(args)]
        kwargs = {k: _sizes(x) if k in ("shape", "N", "M", "num") else x for k, x in kwargs.items()}
    given = list(leaves(args, kwargs))
    is_method = type(real) in purity.NATIVE_METHODS
    ufunc = args[0] if is_method and args and isinstance(args[0], np.ufunc) else None
    if not any(has_type(x, TracedArray) for x in given) or real in _TEXT:
        is_eager = real in _CREATING or isinstance(real, np.ufunc)
        if not (is_eager and any(has_type(x, Symbolic) for x in given)) or session().is_hosted():
            return effects.native(function, args, kwargs, kind)
    kwargs = {name: x for name, x in kwargs.items() if name != "like"}
    if ufunc is not None or isinstance(real, np.ufunc):
        through = functools.partial(
            _ufunc, real.__name__ if ufunc else "__call__", *[real][bool(ufunc) :]
        )
        return lifting.traced(real, args, kwargs, are_operands=True, through=through)
    if is_method and is_host_array(args[0]):
        return array_methods.call_method(
            Method(real.__name__), [_as_tracer(real, args), *args[1:]], kwargs
        )
    if real in _CONVERSIONS:
        return lifting.traced(real, args, kwargs, are_operands=True, through=_CONVERSIONS[real])
    if isinstance(real, type) and issubclass(real, np.generic):
        return lifting.traced(real, args, kwargs, through=functools.partial(_scalar, real))
    is_known = real in FUNCTIONS or real in VIEWS or real is np.einsum
    return lifting.traced(
        real,
        args,
        kwargs,
        are_operands=real in _ELEMENTWISE,
        gives_views=real in VIEWS,
        through=(lambda *a, **k: apply_function(real, a, k)) if is_known else None,
    )


def _prepared(value: Any) -> Any:
    if lifting.converts_to_array(value):
        return lifting.as_array(value)
    return containers.deeply_opened(value)


def _sizes(value: Any) -> Any:
    """Integers here are sizes, so that an array of zeros is a constant while they stay the same."""
    value = containers.opened(value)
    if has_type(value, tuple | list):
        return tuple(map(_sizes, value))
    is_integer = type(value) is Proxy and isinstance(value.example, int | np.integer)
    return (
        lifting.lift(call(int, value))
        if is_integer and type(value.example) is not int
        else lifting.lift(value)
        if is_integer
        else value
    )


def _as_tracer(method: Any, args: Sequence[Any]) -> Any:
    if any(x is args[0] for x in purity.written_by(method, args, {})):
        return arrays.promote(args[0])
    return lifting.traced(np.array, args[:1], {}, through=_CONVERSIONS[np.asarray])


def _ufunc(method: str, ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    if any(has_type(x, (TracedArray, Symbolic)) for x in args):
        return getattr(ufunc, method)(*args, **kwargs)
    count = {"__call__": ufunc.nin, "outer": 2, "at": 3}.get(method, 1)
    if method == "__call__" and args[count:]:
        kwargs["out"] = args[count:]
    elif args[count:]:
        kwargs |= zip(("axis", "dtype", "out"), args[count:], strict=False)
    if "out" in kwargs and type(kwargs["out"]) is not tuple:
        kwargs["out"] = (kwargs["out"],)
    return apply_ufunc(ufunc, method, args[:count], kwargs)


def _scalar(kind: Any, value: Any) -> Any:
    """As `np.float32(x)`, which also converts whole arrays."""
    array = apply_function(np.array, (value, kind), {})
    return array if array.ndim else array[()]
