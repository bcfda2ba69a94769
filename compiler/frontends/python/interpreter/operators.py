"""Python's operators, on every kind of value. A user's special methods come first."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.computed import (
    ComputedBool,
    ComputedFloat,
    ComputedInt,
    Flag,
    negated,
)
from opc.compiler.frontends.python.interpreter import (
    array_methods,
    arrays,
    containers,
    conversions,
    effects,
    heap,
    lifting,
    natives,
    purity,
)
from opc.compiler.frontends.python.interpreter.attributes import special
from opc.compiler.frontends.python.interpreter.containers import is_container, key_of
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.heap import pin
from opc.compiler.frontends.python.interpreter.purity import CONTAINERS, Purity
from opc.compiler.frontends.python.interpreter.values import (
    BINARY,
    COMPARISONS,
    MISSING,
    PLAIN,
    TRACED,
    Collected,
    Late,
    Proxy,
    call,
    example,
    has_type,
    is_host_array,
    is_instance,
    is_users_instance,
    leaves,
    parts,
    resolved,
    session,
    type_of,
)
from opc.compiler.frontends.python.masks import Selection
from opc.compiler.frontends.python.operands import Computed, TracedArray
from opc.compiler.frontends.python.scalars import (
    Symbolic,
    SymbolicFloat,
    SymbolicInt,
    is_left_to_python,
)
from opc.compiler.frontends.python.tracer import Tracer, record_array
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
    if type(number) is SymbolicFloat and (is_snapshot or not number.can_be_guarded):
        return ComputedFloat(number.value)
    return ComputedInt(number.expr) if type(number) is SymbolicInt and is_snapshot else number


def _is_sequence(value: Any) -> bool:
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


def _on_builtin_kinds(function: Function, a: Any, b: Any) -> Any:
    s, pair, name = session(), (a, b), function.__name__
    if has_type(example(a), CONTAINERS) and hasattr(type(example(a)), f"__{name}__"):
        if name in ("iadd", "imul", "ior", "iand", "isub", "ixor"):
            return call(getattr(type(example(a)), f"__{name}__"), a, b)
    is_text = has_type(example(a), str | bytes)
    if name in COMPARISONS and any(has_type(x, Symbolic) for x in pair) and s.control.is_testing():
        pair = a, b = tuple(map(_unguarded, pair))
    if any(map(_is_sequence, pair)):  # As in `[0] * i`.
        pair = a, b = tuple(pin(x) if isinstance(x, Computed) else x for x in pair)
    if any(has_type(x, TracedArray) for x in pair) and not is_text:
        return lifting.traced(function, pair, {}, are_operands=True)
    if any(map(_is_array, pair)) and not is_text:
        given = list(leaves(pair := (containers.deeply_opened(a), containers.deeply_opened(b))))
        is_symbolic = any(has_type(x, Symbolic) for x in given) and not s.is_hosted()
        if is_symbolic or any(has_type(x, TracedArray) for x in given):
            return lifting.traced(function, pair, {}, are_operands=True)
        return on_host(function, a, b)
    if any(parts(x) is not None or is_container(x) for x in pair) and not is_text:
        if any(map(is_container, pair)) and not effects.waits(leaves(pair)):
            if all(containers.is_plain(x) for x in pair if is_container(x)):
                return on_host(function, a, b)
        return function(*(containers.opened(pin(x)) for x in pair))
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
    if type(value) is Tracer:
        return value.shape[0] if value.ndim else lifting.traced(len, [value], {})
    if lifting.converts_to_array(value) and not hasattr(value.example, "__len__"):
        return length(lifting.as_array(value))
    return natives.pure(len, value) if has_type(value, Proxy) else len(value)


def identical(a: Any, b: Any) -> Any:
    """`a is b`."""
    if a is b:
        return True
    s = session()
    if Late in (type(a), type(b)):
        return natives.pure(operator.is_, a, b)
    if type_of(a) is not type_of(b):
        return False
    if ComputedBool in (type(a), type(b)):
        return a == b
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


def item(function: Function, value: Any, key: Any, *new: Any) -> Any:
    """Gets, sets or deletes one."""
    name = f"__{function.__name__}__"
    if type(value) in (list, tuple, dict) and type(key) in PLAIN:
        return resolved(function(value, key, *new))
    if (method := special(value, name)) is not None:
        return call(method, key, *new)
    if _is_sequence(value) and has_type(key, TracedArray) and type(key) is not Selection:
        session().trace.wanted = effects.needs_of([key])
        raise TraceError(
            f"a {type_of(value).__name__} is indexed with a number that is known only when the "
            "program runs; make it an array with np.array"
        )
    if is_container(value) and hasattr(base := purity.native_base(type(value.example)), name):
        return containers.method(getattr(base, name), value, (key, *new), {})
    if lifting.converts_to_array(value) and not hasattr(value.example, name):
        value = lifting.as_array(value)
    if has_type(value, dict):
        return resolved(function(value, key_of(key), *new))
    if parts(value) is not None and type(value) is not Proxy:
        return resolved(function(value, key, *new))
    s, is_array = session(), arrays.is_any_array(example(value))
    if is_array:
        key, new = containers.deeply_opened((key, new))
    given = list(leaves(key, new))
    is_symbolic = is_array and value.is_local and any(has_type(x, Symbolic) for x in given)
    if (
        has_type(value, TracedArray)
        or (is_array and any(has_type(x, TracedArray) for x in given))
        or (is_symbolic and not s.is_hosted())
    ):
        array_methods.refuse_pair(value)
        if function is operator.getitem:
            key = _without_mask(value, key)
        args = value, key, *new
        is_gathered = any(has_type(x, TracedArray) for x in given)
        through = _gathered if function is operator.getitem and is_gathered else None
        return lifting.traced(
            function, args, {}, are_operands=True, gives_views=not new, through=through
        )
    if any(has_type(x, TracedArray) for x in leaves(key)):
        key = pin(key)
        if type(method := getattr(type(example(value)), name, None)) is types.FunctionType:
            return call(method, value, key, *new)  # As for `np.s_`.
        return lifting.traced(function, (value, key, *new), {})
    source = f"{value.source}[...]" if has_type(value, Proxy) else ""
    return natives.pure(function, value, key, *new, what=source)


def _gathered(array: Any, key: Any) -> Any:
    """NumPy would ask a traced index for its values. A copy may come from a constant."""
    return (array if has_type(array, TracedArray) else record_array(operands.array, array))[key]


def _without_mask(array: Any, key: Any) -> Any:
    """A mask that the script has becomes indices, so that its contents need no guard."""
    mask, *rest = key if type(key) is tuple and key else [key]
    if (
        not is_host_array(mask)
        or mask.is_local
        or mask.example.dtype != bool
        or not mask.example.ndim
    ):
        return key
    shape = call(getattr, array, "shape")[: mask.example.ndim]
    if not truth(on_host(_is_mask_of, mask, shape)):
        return key
    return (*call(np.nonzero, mask), *rest)


def _is_mask_of(mask: Any, shape: tuple[int, ...]) -> bool:
    return (mask.dtype, mask.shape) == (bool, shape)


def contains(container: Any, value: Any) -> Any:
    if (method := special(container, "__contains__")) is not None:
        return truth(call(method, value))
    if is_container(container, dict):
        return value in containers.Dict(container)
    if has_type(container, dict | set | frozenset) and not conversions.is_scalar(value):
        return key_of(value) in container
    if conversions.is_scalar(value) and has_type(container, tuple | list | dict | set | frozenset):
        found = (condition(call(operator.eq, value, x)) for x in container)
        return functools.reduce(operator.or_, found, False)
    is_walked = special(container, "__iter__") is not None
    if is_walked or (is_container(container) and not containers.is_plain(container)):
        return any(
            identical(x, value) or truth(call(operator.eq, x, value)) for x in iterate(container)
        )
    if has_type(container, (Proxy, str, bytes, range)):
        return on_host(operator.contains, container, value)
    return value in container


def iterate(value: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(functools.partial(call, value), *sentinel)
    if (method := special(value, "__iter__")) is not None:
        return call(method)
    if type(value) is Late:
        raise value.refuse()
    if type(value) is Collected:
        return session().lists.cursor(value)
    if has_type(value, TracedArray):
        array_methods.refuse_pair(value)
        return lifting.traced(iter, [value], {})
    if type(value) is not Proxy:
        return iter(value)
    real = value.example
    if isinstance(real, Iterator) or special(value, "__next__") is not None:
        return value
    if session().makes_escaping() and not is_instance(value):
        return natives.run(iter, [value], {}, Purity.LIBRARY)
    if is_container(value):
        return containers.method(purity.native_base(type(real)).__iter__, value, (), {})
    if arrays.is_any_array(real) or special(value, "__getitem__") is not None:
        return _by_index(value)
    if lifting.converts_to_array(value) and not hasattr(real, "__iter__"):
        return iterate(lifting.as_array(value))
    if not hasattr(type(real), "__iter__") and not hasattr(type(real), "__getitem__"):
        raise TypeError(f"{type(real).__name__!r} object is not iterable")
    if not hasattr(type(real), "__len__"):
        return natives.run(iter, [value], {}, Purity.LIBRARY)
    return iterate(natives.pure(tuple, value, what=value.source))


def _by_index(value: Proxy) -> Iterator[Any]:
    count = pin(length(value)) if arrays.is_any_array(value.example) else None
    position = 0
    while position != count:
        try:
            found = call(operator.getitem, value, position)
        except IndexError as error:
            if session().is_refusal(error):
                raise
            return
        yield found
        position += 1


def advance(iterator: Any, default: Any = MISSING) -> Any:
    try:
        if (method := special(iterator, "__next__")) is not None:
            return call(method)
        if has_type(iterator, Proxy):
            return natives.run(next, [iterator], {}, Purity.UNKNOWN)
        return resolved(next(iterator))
    except StopIteration:
        if default is MISSING:
            raise
        return default


def reverse(value: Any) -> Any:
    if (method := special(value, "__reversed__")) is not None:
        return call(method)
    return reversed(list(iterate(value)) if has_type(value, (Proxy, *TRACED)) else value)


def _table() -> dict[Any, Function]:
    table: dict[Any, Function] = {
        bool: condition,
        operator.truth: condition,
        operator.not_: lambda x: negated(condition(x)),
        operator.is_: identical,
        operator.is_not: lambda a, b: negated(condition(identical(a, b))),
        operator.contains: contains,
        len: length,
        iter: iterate,
        next: advance,
        reversed: reverse,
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
    for function in (operator.getitem, operator.setitem, operator.delitem):
        table[function] = functools.partial(item, function)
    return table


OPERATORS = _table()
