"""The reductions that skip NaN. Each is the plain one, under a mask or with NaN replaced."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.operands import array
from opc.compiler.frontends.python.operations import arithmetic, manipulation, reductions
from opc.compiler.frontends.python.operations.numpy_reductions import REDUCTIONS, refuse_out
from opc.dialects.builder import Value
from opc.dialects.reductions import identity
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types.dtypes import BOOL, from_numpy

_Traced = Callable[..., Value]


def _replaced(x: Value, fill: float) -> Value:
    return x.unless(x.apply("isnan"), fill) if x.dtype.is_inexact else x


def _counted(x: Value, where: Any, operation: str) -> Value:
    """The mask of the elements that take part."""
    present = x.apply("isnan").apply("bitwise_invert")
    if where is True:
        return present
    if (mask := array(where)).dtype is not BOOL:
        raise DTypeError(f"{operation}: where= must be bool, not {mask.dtype}; compare it with 0")
    return present & manipulation.spread(mask, x.shape, operation)


def _total(plain: Callable[..., Any], fill: int) -> _Traced:
    @functools.wraps(REDUCTIONS[plain])
    def function(a: Any, *args: Any, **kwargs: Any) -> Value:
        value = operands.built_in(a, f"nan{plain.__name__}")
        return REDUCTIONS[plain](_replaced(value, fill), *args, **kwargs)  # type: ignore[no-any-return]

    return function


def _extreme(kind: str) -> _Traced:
    name = f"nan{kind}"

    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Value:
        refuse_out(name, out)
        x = operands.built_in(a, name)
        reduced = functools.partial(reductions.reduce, kind, axis=axis, keepdims=keepdims)
        if not x.dtype.is_inexact:
            return reduced(x, initial=initial, where=where, operation=name)
        nothing, start = identity(kind, x.dtype), None
        if initial is not None:
            start = operands.as_dtype(operands.operand(initial), x.dtype)
        first = start and _replaced(start, nothing)
        found = reduced(_replaced(x, nothing), initial=first, where=where, operation=name)
        has_any = reductions.any_(_counted(x, where, name), axis, keepdims)
        return has_any.where(found, start or math.nan)

    return function


def _search(kind: str) -> _Traced:
    name = f"nan{kind}"

    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Value:
        refuse_out(name, out)
        x = operands.built_in(a, name)
        if not x.dtype.is_inexact:
            return reductions.search(kind, x, axis, keepdims)
        found = reductions.search(kind, _replaced(x, identity(kind, x.dtype)), axis, keepdims)
        is_blank = reductions.any_(reductions.all_(x.apply("isnan"), axis))
        computed.refuse(is_blank, ShapeError, f"{name}: a slice holds nothing but NaN")
        return found

    return function


def _moment(plain: Callable[..., Any]) -> _Traced:
    name, traced = f"nan{plain.__name__}", REDUCTIONS[plain]

    @functools.wraps(traced)
    def function(*args: Any, **kwargs: Any) -> Value:
        given = inspect.signature(traced).bind(*args, **kwargs).arguments
        if skips := (x := operands.built_in(given["a"], name)).dtype.is_inexact:
            if (dtype := given.get("dtype")) is not None and not from_numpy(dtype).is_inexact:
                raise DTypeError(f"{name} of floats cannot give {np.dtype(dtype)}; use astype")
            given["where"] = _counted(x, given.get("where", True), name)
        found: Value = traced(**given)
        lost = given.get("correction", given.get("ddof"))
        if not skips or lost is None:
            return found
        # With no degree of freedom left, the plain one would give infinity.
        count = reductions.count_nonzero(given["where"], given.get("axis"), given.get("keepdims"))
        return found.unless(arithmetic.apply("less_equal", count, lost), math.nan)

    return function


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.nansum: _total(np.sum, 0),
    np.nanprod: _total(np.prod, 1),
    np.nancumsum: _total(np.cumsum, 0),
    np.nancumprod: _total(np.cumprod, 1),
    np.nanmax: _extreme("max"),
    np.nanmin: _extreme("min"),
    np.nanargmax: _search("argmax"),
    np.nanargmin: _search("argmin"),
    np.nanmean: _moment(np.mean),
    np.nanvar: _moment(np.var),
    np.nanstd: _moment(np.std),
}
