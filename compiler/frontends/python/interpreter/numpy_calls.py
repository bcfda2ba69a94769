"""Calls of NumPy's functions. NumPy is not patched, so here they find their way to the tracer."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from opc.compiler.frontends.python.constants import is_constant
from opc.compiler.frontends.python.dispatch.calls import apply_function, apply_ufunc
from opc.compiler.frontends.python.dispatch.numpy_functions import FUNCTIONS, VIEWS
from opc.compiler.frontends.python.interpreter import (
    array_methods,
    arrays,
    containers,
    heap,
    lifting,
    natives,
    plain_builtins,
    plain_numpy,
    plain_polynomials,
    promotion,
    purity,
)
from opc.compiler.frontends.python.interpreter.array_methods import Method, as_array
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.values import (
    PLAIN,
    Proxy,
    call,
    example,
    has_type,
    is_host_array,
    leaves,
    rebuilt,
    session,
    type_of,
)
from opc.compiler.frontends.python.library.building import grids, joining
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.recording import record_array
from opc.compiler.frontends.python.scalars import Symbolic, SymbolicFloat, SymbolicInt
from opc.runtime.errors import TraceError
from opc.runtime.types import dtypes

_FILLING = {np.zeros, np.ones, np.full, np.eye, np.identity, np.arange, np.tri, np.indices}
_CREATING = {*_FILLING, np.linspace, np.logspace, np.geomspace, np.fft.fftfreq, np.fft.rfftfreq}
_RESHAPING = {np.reshape, np.ndarray.reshape}
_ELEMENTWISE = {np.where, np.clip, np.select, np.copyto, np.full_like, np.isclose, np.nan_to_num}
_ON_EACH = {np.atleast_1d, np.atleast_2d, np.atleast_3d}
_TEXT = {np.array2string, np.array_str, np.array_repr, np.format_float_positional}
_WORTH_KEEPING_NARROW = 256
"""In bytes."""

FOLLOWED: dict[Any, Any] = {
    np.allclose: plain_builtins.allclose,
    np.array_equal: plain_builtins.array_equal,
    **plain_numpy.FUNCTIONS,
    **plain_polynomials.FUNCTIONS,
}
"""Plain Python stands for each, since it gives a Python value, calls a user's function, or is only
other functions of NumPy's in turn."""

SUBSCRIPTED: dict[int, Any] = {
    id(np.r_): joining.along_axis,
    id(np.c_): functools.partial(joining.along_axis, axis=-1, rank=2, place=0),
    id(np.mgrid): functools.partial(grids.grid, sparse=False),
    id(np.ogrid): functools.partial(grids.grid, sparse=True),
}
"""What traces a subscript of each object, by its id."""

CONVERSIONS: dict[Any, Any] = {
    np.asarray: as_array,
    np.asanyarray: as_array,
    np.array: functools.partial(as_array, copy=True),
    np.ascontiguousarray: functools.partial(as_array, order="C", ndmin=1),
    np.asfortranarray: functools.partial(as_array, order="F", ndmin=1),
}


def call_numpy(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """For one of its pure functions, classes or methods."""
    if function is np.empty or (
        function is np.ndarray and len(args) < 3 and "buffer" not in kwargs
    ):
        return call(np.zeros, *args, **kwargs)  # Which gives the same bits on each call.
    if type(function) is types.WrapperDescriptorType and hasattr(operator, function.__name__):
        return call(getattr(operator, function.__name__), *args)
    args, kwargs = rebuilt(list(args), _prepared), rebuilt(dict(kwargs), _prepared)
    if function in _CREATING:
        args = [x if k and function is np.full else _sizes(x) for k, x in enumerate(args)]
        kwargs = {k: _sizes(x) if k in ("shape", "N", "M", "num") else x for k, x in kwargs.items()}
    if function in _RESHAPING and args and is_constant(example(args[0])):
        args = [args[0], *map(_pinned, args[1:])]  # It has few shapes, and stays a constant.
    s, given = session(), list(leaves(args, kwargs))
    takes_sizes = function in _CREATING or isinstance(function, np.ufunc)
    takes_sizes |= function in CONVERSIONS and any(map(_is_open, given))
    is_symbolic = any(has_type(x, Symbolic) for x in given) and not s.is_hosted()
    is_traced = any(has_type(x, TracedArray) for x in given) or (takes_sizes and is_symbolic)
    is_traced = is_traced or (
        function in _FILLING and s.site in s.choices.created and not s.is_hosted()
    )
    is_traced = is_traced or (_widens_constant(function, args, kwargs) and not s.is_hosted())
    if not is_traced or function in _TEXT:
        found = natives.run(function, args, kwargs, Purity.PURE)
        if function in _FILLING and is_host_array(found) and found.memory and found.is_local:
            found.memory.created_at = s.site
        return found
    if function in _ON_EACH and len(args) > 1 and not kwargs:
        return tuple(call(function, x) for x in args)
    if function is np.arange and _has_float_steps(args, kwargs):
        return call(heap.constant(plain_numpy.arange), *args, **kwargs)
    if function in FOLLOWED:
        return call(heap.constant(FOLLOWED[function]), *args, **kwargs)
    return _trace(function, args, {name: x for name, x in kwargs.items() if name != "like"})


def subscript(maker: Any, key: Any) -> Any:
    """`np.r_[key]` and its kin. A dense grid is cheaper to compute in place than to read."""
    real, key = example(maker), rebuilt([key], _prepared)[0]
    given = list(leaves(key))
    is_traced = any(has_type(x, TracedArray) for x in given) or (
        not session().is_hosted()
        and (real is np.mgrid or any(has_type(x, Symbolic) for x in given))
    )
    if not is_traced:
        return natives.pure(operator.getitem, maker, key)

    def through(_: Any, key: Any) -> Any:
        return record_array(SUBSCRIPTED[id(real)], key)

    return lifting.traced(operator.getitem, (maker, key), {}, through=through)


def _trace(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    through: Any = None
    if type(function) in purity.NATIVE_METHODS and is_host_array(args[0]):
        receiver = _as_tracer(function, args)
        return array_methods.call_method(Method(function.__name__), [receiver, *args[1:]], kwargs)
    if isinstance(function, np.ufunc):
        through = functools.partial(_ufunc, "__call__", function)
    elif getattr(function, "__objclass__", None) is np.ufunc:
        through = functools.partial(_ufunc, function.__name__)
    elif isinstance(function, type) and issubclass(function, np.generic):
        through = functools.partial(_scalar, function)
    elif function is np.poly1d:
        through = _refuse_polynomial
    elif function in CONVERSIONS:
        through = CONVERSIONS[function]
    elif function in FUNCTIONS or function in VIEWS or function is np.einsum:
        known = functools.partial(_function, function)
        options = {"are_operands": function in _ELEMENTWISE, "gives_views": function in VIEWS}
        return lifting.traced(function, args, kwargs, through=known, **options)
    return lifting.traced(function, args, kwargs, are_operands=bool(through), through=through)


def _has_float_steps(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether `np.arange` is given a float, and only the program can find its length."""
    if len(args) not in (1, 2, 3) or not kwargs.keys() <= {"stop", "step", "dtype"}:
        return False
    bounds = [*args, *(x for name, x in kwargs.items() if name != "dtype")]
    has_float = any(issubclass(type_of(x), float | np.floating) for x in bounds)
    return has_float and lifting.needs_program(bounds)


def _refuse_polynomial(*_: Any, **__: Any) -> NoReturn:
    raise TraceError(
        "np.poly1d needs the values of its coefficients, to drop leading zeros; keep them in an "
        "array, and use np.polyval(coefficients, x)"
    )


def _widens_constant(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Folding `w.astype(np.float32)` would compile in the wide copy, and not the narrow weights."""
    if function is not np.ndarray.astype or not is_constant(array := example(args[0])):
        return False
    try:
        wanted = np.dtype(example(args[1] if args[1:] else kwargs.get("dtype")))
        narrow, wide = map(dtypes.from_numpy, (array.dtype, wanted))
    except TypeError:
        return False
    is_built_in = not (narrow.is_custom or wide.is_custom)
    return is_built_in and wide.size > narrow.size and array.nbytes >= _WORTH_KEEPING_NARROW


def _is_open(number: Any) -> bool:
    """Whether a Program's spec gives it no value."""
    if type(number) is SymbolicInt:
        return session().trace.example(number.expr) is None
    return isinstance(number, SymbolicFloat) and number.example is None


def _function(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return apply_function(function, args, kwargs)


def _prepared(value: Any) -> Any:
    if lifting.converts_to_array(value):
        return lifting.as_array(value)
    return _promoted(containers.deeply_opened(value))


def _promoted(value: Any) -> Any:
    if has_type(value, tuple | list) and any(type(x) not in PLAIN for x in value):
        return rebuilt(value, _promoted)
    return promotion.merged(value) if promotion.is_of_dtypes(value) else value


def _sizes(value: Any) -> Any:
    """Integers here are sizes, so that an array of zeros is a constant while they stay the same."""
    value = containers.opened(value)
    if has_type(value, tuple | list):
        return tuple(map(_sizes, value))
    if type(value) is not Proxy or not isinstance(value.example, int | np.integer):
        return value
    return lifting.lift(value if type(value.example) is int else call(int, value))


def _pinned(shape: Any) -> Any:
    if has_type(shape, tuple | list):
        return tuple(map(_pinned, shape))
    return heap.pin(shape) if type(shape) is Proxy else shape


def _as_tracer(method: Any, args: Sequence[Any]) -> Any:
    if any(x is args[0] for x in purity.written_by(method, args, {})):
        return arrays.promote(args[0])
    return lifting.traced(np.array, args[:1], {}, through=CONVERSIONS[np.asarray])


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
