"""The attributes of traced arrays and numbers, and where PyTorch gives a method another meaning."""

from __future__ import annotations

import operator
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opc.compiler.frontends.python.dispatch.calls import apply_function
from opc.compiler.frontends.python.interpreter import (
    array_objects,
    conversions,
    heap,
    lifting,
    natives,
)
from opc.compiler.frontends.python.interpreter.flat import FlatIterator
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.values import call, has_type, session, type_of
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime.errors import TraceError

_CONVERSIONS = "item", "tolist", "tobytes", "is_integer", "__float__", "__int__"
_VIEWS = "reshape", "ravel", "transpose", "swapaxes", "squeeze", "view", "diagonal"


@dataclass(frozen=True)
class Method:
    """An array's method of this name, whether the array is traced or real."""

    __name__: str
    is_numpys = True

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, self.__name__)(*args, **kwargs)


def attribute(value: Any, name: str) -> Any:
    kind = type_of(value)
    if name == "__class__":
        return heap.adopt(kind)
    if not hasattr(kind, name):
        if type(value) is Tracer and session().is_from_library(value):  # As in `w.detach()`.
            session().trace.wanted = [value.value.ssa]
            session().escalate()
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
    if has_type(value, Symbolic) and (name != "conjugate" or kind is not complex):
        found = getattr(kind, name)
        return types.MethodType(found, value) if callable(found) else getattr(value, name)
    if name == "flags" and type(value) is Tracer:
        return array_objects.flags(value)
    if name == "flat" and type(value) is Tracer:
        return FlatIterator(value)
    if name in _CONVERSIONS or (callable(getattr(kind, name)) and hasattr(type(value), name)):
        return types.MethodType(Method(name), value)
    return getattr(value, name)


def call_method(method: Method, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name, array = method.__name__, args[0]
    if name == "item" and type(array) is Tracer and args[1:] and not kwargs:
        index = args[1] if len(args) == 2 else tuple(args[1:])
        if _picks_element(index, array):  # Only that element need leave.
            source = array if type(index) is tuple else FlatIterator(array)
            return call_method(method, [call(operator.getitem, source, index)], {})
    if name == "item" and len(args) == 1 and conversions.has_item(array):
        return lifting.traced(method, args, kwargs, through=conversions.item)
    if name in _CONVERSIONS:
        return natives.run(method, args, kwargs, Purity.PURE, f"an array's .{name}()")
    are_operands = name in ("clip", "fill", "dot")
    gives_views = name in _VIEWS
    result = lifting.traced(
        method, args, kwargs, are_operands=are_operands, gives_views=gives_views
    )
    if type(array) is not Tracer:
        return result
    if spellings := _differs_in_torch(name, array, args[1:], kwargs):
        refuse_tensor(array, f".{name}()", spellings)
    elif name in ("max", "min") and (args[1:2] or [kwargs.get("axis")])[0] is not None:
        if len(args) < 3 and type((args[1:2] or [kwargs["axis"]])[0]) is not tuple:
            session().pairs[id(result)] = result, array, name
    return result


def _picks_element(index: Any, array: Tracer) -> bool:
    """`item` takes only integers, where a subscript would also take a mask, a list or `None`."""
    if type(index) is tuple and len(index) != array.ndim:
        return False
    kinds = map(type_of, index if type(index) is tuple else [index])
    return all(kind is int or issubclass(kind, np.integer) for kind in kinds)


def _differs_in_torch(
    name: str, array: Tracer, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[str, str] | None:
    """How to say what PyTorch means, and what NumPy does, where each takes the call."""
    if name in ("std", "var") and len(args) < 2 and kwargs.keys() <= {"axis", "keepdims"}:
        return f"x.{name}(ddof=1)", f"np.{name}(x)"
    if name == "sort" and len(args) < 2 and kwargs.keys() <= {"axis", "stable"}:
        return "(np.sort(x), np.argsort(x))", "x[...] = np.sort(x)"
    if name == "transpose" and len(args) == 2 and heap.pin(args[0]) % 2 == 0:
        return "x.swapaxes(0, 1)", "np.transpose(x, (0, 1))"
    if name == "repeat" and not kwargs and len(args) in (1, 2) and array.ndim <= len(args):
        if len(args) == 2 or (array.ndim == 1 and array.place.latest.shape[0] != 1):
            return "np.tile(x, ...)", "np.repeat(x, ...)"
    return None


def refuse_pair(value: Any) -> None:
    """For a use that would suit PyTorch's `x.max(axis)` too, which gives values and indices."""
    if (found := session().pairs.get(id(value))) is not None:
        _, array, name = found
        both = f"(np.{name}(x, axis), np.arg{name}(x, axis))"
        refuse_tensor(array, f".{name}(axis)", (both, f"np.{name}(x, axis)"))


def refuse_tensor(array: Tracer, what: str, spellings: tuple[str, str]) -> None:
    s = session()
    s.refuses_tensors = True
    if s.has_tensors or s.is_from_library(array, only_torch=True):
        s.trace.wanted = [array.value.ssa]
        raise TraceError(
            f"{what} means one thing in PyTorch and another in NumPy, and this is a tensor; write "
            f"{spellings[0]} for PyTorch's meaning, or {spellings[1]} for NumPy's"
        )


def as_array(
    value: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    copy: bool | None = None,
    ndmin: int = 0,
    subok: bool = False,
    device: Any = None,
    like: Any = None,
) -> Any:
    """`np.asarray` and its relatives, which NumPy does not pass on to a tracer."""
    copy = {"IF_NEEDED": None, "ALWAYS": True, "NEVER": False}.get(getattr(copy, "name", ""), copy)
    is_array = type(value) is Tracer and not value.place.is_scalar
    fits = is_array and (dtype is None or np.dtype(dtype) == value.dtype)
    if fits and order in ("C", "F"):
        fits = (value if order == "C" else value.T).place.is_contiguous()
    if copy is False and not fits:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if fits and dtype is not None and not copy:
        value.place.round()
    if copy or not fits:
        value = apply_function(np.array, (value, dtype), {})
        value = value.T.copy().T if order == "F" else value.copy() if order == "C" else value
    return value[(None,) * (ndmin - value.ndim)] if value.ndim < ndmin else value
