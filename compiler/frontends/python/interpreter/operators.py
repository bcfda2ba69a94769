"""Python's operators, on every kind of value. A user's special methods come first."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opc.compiler.frontends.python import computed
from opc.compiler.frontends.python.computed import (
    ComputedBool,
    ComputedInt,
    Flag,
    negated,
)
from opc.compiler.frontends.python.interpreter import (
    arrays,
    containers,
    conversions,
    effects,
    heap,
    lifting,
    natives,
    plain_builtins,
    preconditions,
    purity,
)
from opc.compiler.frontends.python.interpreter.attributes import special
from opc.compiler.frontends.python.interpreter.containers import is_container
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.flat import FlatIterator
from opc.compiler.frontends.python.interpreter.heap import pin
from opc.compiler.frontends.python.interpreter.purity import CONTAINERS, Purity
from opc.compiler.frontends.python.interpreter.values import (
    BINARY,
    COMPARISONS,
    PLAIN,
    Collected,
    Late,
    Proxy,
    call,
    example,
    has_type,
    is_instance,
    is_users_instance,
    leaves,
    parts,
    session,
    type_of,
)
from opc.compiler.frontends.python.operands import Computed, TracedArray
from opc.compiler.frontends.python.scalars import (
    Symbolic,
    SymbolicFloat,
    SymbolicInt,
    is_left_to_python,
    is_number,
)
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.expr import ONE
from opc.runtime.errors import TraceError
from opc.runtime.types.dtypes import BOOL

Function = Callable[..., Any]


def on_host(function: Function, *args: Any) -> Any:
    return natives.run(function, args, {}, Purity.PURE, _spelled(function, args))


def _spelled(function: Function, args: tuple[Any, ...]) -> str:
    """What is computed goes by the name of what it is computed from."""
    named = next((x.source for x in args if has_type(x, Proxy)), "")
    return named.removesuffix("...") + "..." if named else ""


def _is_array(value: Any) -> bool:
    return has_type(value, TracedArray) or has_type(example(value), np.ndarray | np.generic)


def _unguarded(number: Any) -> Any:
    """For a comparison that the program had better make, since a guard would pin the number."""
    is_snapshot = session().is_snapshot
    if isinstance(number, SymbolicFloat) and (is_snapshot or not number.can_be_guarded):
        return computed.inexact(number.value)
    return ComputedInt(number.expr) if type(number) is SymbolicInt and is_snapshot else number


def is_traced_number(value: Any) -> bool:
    """Whether it is one that only the program has."""
    return isinstance(value, Computed) or (type(value) is Tracer and value.place.is_scalar)


def _is_own_function(value: Any) -> bool:
    return type(value) is Proxy and value.is_local and type(value.example) is types.FunctionType


def is_sequence(value: Any) -> bool:
    return has_type(example(value), list | tuple)


def binary(function: Function, names: tuple[str, ...], reflected: str, a: Any, b: Any) -> Any:
    """`names` are the special methods to try on `a`."""
    if type(a) in PLAIN and type(b) in PLAIN:
        return function(a, b)
    tries = [(a, name, b) for name in names]
    first, second = type(example(a)), type(example(b))
    is_subclass = second is not first and issubclass(second, first)
    if not _is_array(a) or _numpy_defers_to(b):
        tries.insert(len(names) - 1 if is_subclass else len(names), (b, reflected, a))
    for owner, name, other in tries:
        if (method := special(owner, name)) is not None:
            if (result := call(method, other)) is not NotImplemented:
                return result
    if function is operator.ne and any(special(x, "__eq__") is not None for x in (a, b)):
        return not truth(call(operator.eq, a, b))
    if _is_array(a) and (method := special(b, "__array_ufunc__")) is not None:
        return call(method, function(_Ufuncs(), None), "__call__", a, b)
    a, b = (lifting.as_array(x) if lifting.converts_to_array(x) else x for x in (a, b))
    if any(map(is_users_instance, (a, b))) and not any(map(_is_array, (a, b))):
        if function in (operator.eq, operator.ne):
            return identical(a, b) == (function is operator.eq)
        if type(a) is not str:
            kinds = " and ".join(repr(type_of(x).__name__) for x in (a, b))
            raise TypeError(f"unsupported operand type(s) for {function.__name__}: {kinds}")
    return _on_builtin_kinds(function, a, b)


class _Ufuncs(NDArrayOperatorsMixin):
    """An operator on it gives the ufunc that NumPy has for that operator."""

    def __array_ufunc__(self, ufunc: np.ufunc, *_: Any, **__: Any) -> np.ufunc:
        return ufunc


def _numpy_defers_to(value: Any) -> bool:
    kind = type(example(value))
    return getattr(kind, "__array_ufunc__", 0) is None or hasattr(kind, "__array_priority__")


_MAY_RAISE = {"truediv", "floordiv", "mod", "pow", "divmod"}
_ON_SIZES = {operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod}
_ON_COMPLEX = {"add", "sub", "mul", "truediv", "pow", "eq", "ne"}


def _takes_as_float(a: Any, b: Any) -> bool:
    """A NumPy float64 is a `float`, so `1j * x[0]` is Python's own product, and is weak."""
    return isinstance(example(a), complex) and (type_of(a), type_of(b)) == (complex, np.float64)


def _on_builtin_kinds(function: Function, a: Any, b: Any) -> Any:
    s, pair, name = session(), (a, b), function.__name__
    if has_type(example(a), CONTAINERS) and hasattr(type(example(a)), f"__{name}__"):
        if name in ("iadd", "imul", "ior", "iand", "isub", "ixor"):
            return call(getattr(type(example(a)), f"__{name}__"), a, b)
    is_text = has_type(example(a), str | bytes)
    if name in COMPARISONS and any(has_type(x, Symbolic) for x in pair) and s.control.is_testing():
        pair = a, b = tuple(map(_unguarded, pair))
    if name in COMPARISONS and type(a) is type(b) is tuple and any(map(is_traced_number, (*a, *b))):
        pairs = tuple((x, y) for x, y in zip(a, b, strict=False) if x is not y)
        return call(heap.constant(plain_builtins.compare), function, pairs, len(a), len(b))
    if any(map(is_sequence, pair)):  # As in `[0] * i`.
        pair = a, b = tuple(pin(x) if isinstance(x, Computed) else x for x in pair)
    if name.removeprefix("i") in _ON_COMPLEX and _takes_as_float(a, b):
        pair = a, b = a, computed.ComputedFloat(b.value) if type(b) is Tracer else call(float, b)
    if any(has_type(x, TracedArray) for x in pair) and not is_text:
        return lifting.traced(function, pair, {}, are_operands=True)
    if any(map(_is_array, pair)) and not is_text:
        given = list(leaves(pair := (containers.deeply_opened(a), containers.deeply_opened(b))))
        is_symbolic = any(has_type(x, Symbolic) for x in given) and not s.is_hosted()
        if is_symbolic or any(has_type(x, TracedArray) for x in given):
            return lifting.traced(function, pair, {}, are_operands=True)
        return on_host(function, a, b)
    if function in (operator.eq, operator.ne) and any(map(_is_own_function, pair)):
        return identical(a, b) == (function is operator.eq)
    if any(parts(x) is not None or is_container(x) for x in pair) and not is_text:
        if any(map(is_container, pair)) and not effects.waits(leaves(pair)):
            if all(containers.is_plain(x) for x in pair if is_container(x)):
                return on_host(function, a, b)
        opened = [containers.opened(pin(x)) for x in pair]
        if not any(has_type(x, Proxy) for x in opened):  # Its special method would lead back here.
            return function(*opened)
    if any(has_type(x, Proxy) for x in pair) or is_text:
        is_size = function in _ON_SIZES and any(type(x) is SymbolicInt for x in pair)
        if is_size and all(type(x) is SymbolicInt or type(example(x)) is int for x in pair):
            return _on_builtin_kinds(function, *map(lifting.lift, pair))
        return on_host(function, a, b)
    if not s.is_snapshot and is_left_to_python(function, a, b):
        return on_host(function, a, b)
    if any(has_type(x, Symbolic) for x in pair) and name.removeprefix("i") in _MAY_RAISE:
        if s.catches(ZeroDivisionError) or s.catches(OverflowError):
            return on_host(function, a, b)
    if name in COMPARISONS and all(map(is_number, pair)):
        return preconditions.decide(function, a, b)
    return heap.adopt(function(a, b))


def unary(function: Function, name: str, value: Any, *rest: Any) -> Any:
    """A built-in function that goes by one special method."""
    if (method := special(value, name)) is not None:
        return call(method, *rest)
    if lifting.converts_to_array(value):
        value = lifting.as_array(value)
    if has_type(value, TracedArray) and name in ("__neg__", "__pos__", "__abs__", "__invert__"):
        return lifting.traced(function, [value], {})
    if (convert := conversions.find(function, value, rest)) is not None:
        return lifting.traced(function, [value, *rest], {}, through=convert)
    if has_type(value, TracedArray) and (function is operator.index or value.ndim):
        return function(value, *rest)  # It refuses.
    is_large = type(value) is SymbolicInt and is_left_to_python(operator.sub, 0, value)
    if is_large and function in (operator.neg, operator.invert) and not session().is_snapshot:
        return on_host(function, value)
    if any(has_type(x, (Proxy, TracedArray)) for x in (value, *rest)):
        what = f"{function.__name__}() of an array" if has_type(value, TracedArray) else ""
        return natives.run(
            function, (value, *rest), {}, Purity.PURE, what or _spelled(function, (value,))
        )
    return function(value, *rest)


def truth(value: Any) -> bool:
    """Where Python needs it now."""
    return bool(condition(value))


def condition(value: Any = False) -> Flag:
    if type(value) is bool or type(value) is ComputedBool:
        return value
    if (method := special(value, "__bool__")) is not None:
        return condition(call(method))
    if special(value, "__len__") is not None or is_container(value) or type(value) is Collected:
        return condition(call(len, value))
    if isinstance(value, Computed):
        return computed.compare("!=", value, 0)
    if type(value) is Tracer and value.place.latest.shape.count(ONE) == value.ndim:
        return ComputedBool(value.value.rounded().reshape(()).promote(BOOL))
    if type(value) is Late:
        raise value.refuse()
    if has_type(value, Symbolic):
        return bool(preconditions.decide(operator.truth, value))
    if type(value) is not Proxy:
        return bool(value)
    if not any(hasattr(type(value.example), name) for name in ("__bool__", "__len__")):
        return True
    return bool(natives.pure(operator.truth, value, what=f"whether {value.source} is true"))


def length(value: Any) -> Any:
    if (method := special(value, "__len__")) is not None:
        return call(method)
    if is_container(value):
        return containers.method(purity.native_base(type(value.example)).__len__, value, (), {})
    if type(value) is FlatIterator:
        return call(getattr, value.base, "size")
    if type(value) is Tracer:
        return value.shape[0] if value.ndim else lifting.traced(len, [value], {})
    if lifting.converts_to_array(value) and not hasattr(value.example, "__len__"):
        return length(lifting.as_array(value))
    return natives.pure(len, value) if has_type(value, Proxy) else len(value)


def identical(a: Any, b: Any, *, is_shortcut: bool = False) -> Any:
    """`a is b`. As a shortcut for `==`, it may take a copy for another object."""
    if a is b:
        return True
    s = session()
    if Late in (type(a), type(b)):
        return natives.pure(operator.is_, a, b)
    if type_of(a) is not type_of(b):
        return False
    if ComputedBool in (type(a), type(b)):
        return a == b
    if not is_shortcut and all(x.is_local for x in (a, b) if is_instance(x)):
        s.control.require_identity(a, b)
    if type(a) is type(b) is Tracer and (alias := a.place.aliases.get(b.place)):
        if alias.flag is not None:
            return ComputedBool(alias.flag)
        s.trace.blamed = alias.cause
        raise TraceError("whether these are one array depends on the path; compare their values")
    first, second = (s.origins.get(id(x), x) for x in (a, b))
    if any(id(x) in s.argument_containers for x in (a, b)):
        s.need_references()
    if not any(has_type(x, (Proxy, Symbolic)) for x in (first, second)):
        return False
    if any(has_type(x, TracedArray) or (type(x) is Proxy and x.is_local) for x in (first, second)):
        return False
    if any(parts(x) is not None for x in (first, second)):
        return False
    both = [x.operand if type(x) is Proxy else operand_of(x) for x in (first, second)]
    test = arrays.are_identical if arrays.is_any_array(example(first)) else operator.is_
    what = f"whether {getattr(first, 'source', first)} is {getattr(second, 'source', second)}"
    return s.recorder.guard_value(s.recorder.call(test, *both), what)


def _table() -> dict[Any, Function]:
    table: dict[Any, Function] = {
        bool: condition,
        operator.truth: condition,
        operator.not_: lambda x: negated(condition(x)),
        operator.is_: identical,
        operator.is_not: lambda a, b: negated(condition(identical(a, b))),
        len: length,
        divmod: functools.partial(binary, divmod, ("__divmod__",), "__rdivmod__"),
        abs: functools.partial(unary, abs, "__abs__"),
    }
    for name in BINARY:
        own, in_place, reflected = (f"__{prefix}{name}__" for prefix in ("", "i", "r"))
        for names in ((own,), (in_place, own)):
            function = getattr(operator, names[0])
            table[function] = functools.partial(binary, function, names, reflected)
    for name, reflected in COMPARISONS.items():
        function = getattr(operator, name)
        table[function] = functools.partial(binary, function, (f"__{name}__",), f"__{reflected}__")
    for function in (operator.neg, operator.pos, operator.invert, operator.abs, operator.index):
        table[function] = functools.partial(unary, function, f"__{function.__name__}__")
    return table


OPERATORS = _table()
