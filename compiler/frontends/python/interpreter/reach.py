"""Which objects native code could get at, from what it is given."""

from __future__ import annotations

import gc
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from opc.compiler.frontends.python.interpreter import purity
from opc.compiler.frontends.python.interpreter.values import PLAIN, TRACED, Proxy, has_type

Reached = dict[int, Any]
"""By id."""

_INERT = PLAIN | {np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + "efdFD"}
"""Nothing can change one of these, so two calls that are given it need no order."""


def items(values: Iterable[Any]) -> Reached:
    """The objects behind these values, and those that they hold directly."""
    given = [x.example for x in values if type(x) is Proxy]
    return {id(x): x for x in (*given, *gc.get_referents(*given)) if type(x) not in _INERT}


def everything(values: Iterable[Any], *, through_code: bool = False) -> Reached:
    """`through_code` takes in what the users' classes and functions among them name."""
    return _walk([x.example for x in values if type(x) is Proxy], through_code=through_code)


def is_any_reached(count: int, *objects: Any) -> bool:
    """Whether one of the others can be got at from the first `count`."""
    found = _walk(list(objects[:count]), through_code=False)
    return any(id(x) in found for x in objects[count:])


def _walk(pending: list[Any], *, through_code: bool) -> Reached:
    found: Reached = {}
    while pending:
        if type(x := pending.pop()) in _INERT or id(x) in found or has_type(x, (Proxy, *TRACED)):
            continue
        found[id(x)] = x
        if isinstance(x, types.ModuleType):
            found[id(vars(x))] = vars(x)
        elif isinstance(x, type) and through_code and not purity.is_library(x):
            pending += *vars(x).values(), *x.__bases__
        elif isinstance(x, types.FunctionType) and through_code:
            pending += *(x.__closure__ or ()), x.__defaults__
            if not purity.is_library(x):
                found[id(x.__globals__)] = x.__globals__
                pending += _named_by(x)
        elif not isinstance(x, _OPAQUE):
            pending += *gc.get_referents(x), getattr(x, "__dict__", None)
    return found


_OPAQUE = type, types.FunctionType, types.BuiltinFunctionType, types.CodeType, np.ndarray


def _named_by(function: types.FunctionType) -> Iterator[Any]:
    names = set(_names(function.__code__))
    for value in map(function.__globals__.get, names):
        yield value
        if isinstance(value, types.ModuleType) and not purity.is_library_module(value.__name__):
            yield from map(vars(value).get, names)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, types.CodeType) else ()
