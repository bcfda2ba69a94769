"""What makes a tracing function public, so that it takes plain arrays too."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from opc.compiler.api.jit import Jitted
from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.dispatch.calls import apply_function, record_view
from opc.compiler.frontends.python.recording import assign, record, record_array
from opc.runtime import foreign, tree
from opc.runtime.errors import BoundsError, DeviceError, DTypeError, Error, ShapeError
from opc.runtime.types.arrays import from_lists, is_array, is_on_device

P = ParamSpec("P")
Axes = int | tuple[int, ...]
Shape = int | tuple[int, ...]

_ERRORS: dict[type[Exception], type[Error]] = {
    IndexError: BoundsError,
    ValueError: ShapeError,
    TypeError: DTypeError,
}
"""What NumPy's errors become. One for an axis is both of the first two."""


def computed(*static: str) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Makes a tracing function public. On plain arrays it is compiled, with these static."""

    def decorate(function: Callable[P, Any]) -> Callable[P, Any]:
        @functools.cache
        def compiled() -> Jitted:
            return Jitted(public, None, frozenset(static), warns=False, gives_new_arrays=True)

        @functools.cache
        def places() -> list[int]:
            """Those at which a tuple is a shape or some axes, and no array."""
            return [k for k, x in enumerate(inspect.signature(function).parameters) if x in static]

        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            if context.current() is None:
                arrays = (
                    from_lists(x, function.__name__)
                    if isinstance(x, list | tuple) and k not in places() and not foreign.found_in(x)
                    else x
                    for k, x in enumerate(args)
                )
                return compiled()(*arrays, **kwargs)
            out = kwargs.pop("out", None)
            result = record(function, *args, **kwargs)
            return result if out is None else assign(out, result, function.__name__)

        return public

    return decorate


def _is_not_numpy(value: object) -> bool:
    return is_on_device(value) or foreign.is_foreign(value)


def _takes(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def like_numpy(*, view: bool = False) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Makes a tracing function public. On plain arrays its NumPy namesake runs instead.

    On device arrays and other libraries' it is compiled, with every other argument static.
    """

    def decorate(function: Callable[P, Any]) -> Callable[P, Any]:
        name = function.__name__

        @functools.cache
        def compiled(static: frozenset[str]) -> Jitted:
            return Jitted(public, None, static, warns=False, gives_new_arrays=True)

        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            if kwargs.pop("device", None) not in (None, "cpu"):
                raise DeviceError(
                    f"{name}: the only device is 'cpu'; move the result with to_device"
                )
            if context.current() is not None:
                if not _takes(function, args, kwargs):  # Outside a trace, NumPy might take them.
                    return apply_function(getattr(np, name), args, kwargs)
                return (record_view if view else record_array)(function, *args, **kwargs)
            try:
                if any(_is_not_numpy(leaf) for _, leaf in tree.leaves([args, kwargs])):
                    given = inspect.signature(function).bind(*args, **kwargs).arguments
                    data = {p[0] for p, x in tree.leaves(given) if is_array(x) or _is_not_numpy(x)}
                    return compiled(frozenset(given.keys() - data))(*args, **kwargs)
                return getattr(np, name)(
                    *args,
                    **({"axis": 0} if name == "expand_dims" and len(args) < 2 else {}) | kwargs,
                )
            except Error:
                raise
            except tuple(_ERRORS) as error:
                kind = next(ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))
                raise kind(f"{name}: {error}") from None

        return public

    return decorate
