"""Subscripts, `in` and iteration, on every kind of value. A user's special methods come first."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.interpreter import (
    array_methods,
    arrays,
    containers,
    conversions,
    effects,
    lifting,
    natives,
    numpy_calls,
    plain_builtins,
    purity,
    tables,
)
from opc.compiler.frontends.python.interpreter.attributes import special
from opc.compiler.frontends.python.interpreter.containers import is_container, key_of
from opc.compiler.frontends.python.interpreter.flat import FlatIterator
from opc.compiler.frontends.python.interpreter.heap import constant, pin
from opc.compiler.frontends.python.interpreter.operators import (
    Function,
    condition,
    identical,
    is_sequence,
    is_traced_number,
    length,
    on_host,
    truth,
)
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.values import (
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
    is_present,
    leaves,
    parts,
    resolved,
    session,
)
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.recording import record_array
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.expr import equal
from opc.runtime.errors import TraceError


def item(function: Function, value: Any, key: Any, *new: Any) -> Any:
    """Gets, sets or deletes one."""
    name = f"__{function.__name__}__"
    if type(value) in (list, tuple, dict) and type(key) in PLAIN:
        return resolved(function(value, key, *new))
    if (method := special(value, name)) is not None:
        return call(method, key, *new)
    if is_sequence(value) and has_type(key, TracedArray):
        if function is operator.getitem:
            return tables.lookup(value, key)
        session().trace.wanted = effects.needs_of([key])
        raise TraceError(tables.refusal(value))
    if is_container(value) and hasattr(base := purity.native_base(type(value.example)), name):
        return containers.method(getattr(base, name), value, (key, *new), {})
    if id(example(value)) in numpy_calls.SUBSCRIPTED and function is operator.getitem:
        return numpy_calls.subscript(value, key)
    if type(example(value)) is np.flatiter and any(has_type(x, TRACED) for x in leaves(key, new)):
        value = FlatIterator(call(getattr, value, "base"))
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
        if any(is_traced_number(x) and x.dtype.kind in "iu" for x in leaves(key)) and (
            new or s.must_run()
        ):
            s.stop_at_bad_index()
        if function is operator.getitem:
            key = _without_mask(value, key)
        args = value, key, *new
        is_gathered = any(has_type(x, TracedArray) for x in given)
        is_gathered |= is_symbolic and arrays.can_be_traced(example(value))
        through = None
        if function is operator.getitem and is_gathered:
            is_constant = is_host_array(value) and not value.example.flags.writeable
            through = functools.partial(_gathered, not is_constant)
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


def _gathered(is_writeable: bool, array: Any, key: Any) -> Any:
    """NumPy would ask a run-time index for its value."""
    if not has_type(array, TracedArray):
        array = record_array(operands.array, array)
        array.place.is_detached, array.place.read_only = is_writeable, not is_writeable
    return array[key]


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
    if type(container) is Tracer and not container.place.is_scalar:
        return call(constant(plain_builtins.contains), container, value)
    if is_container(container, dict):
        return is_present(containers.Dict(container).get(value, MISSING))
    if has_type(container, dict | set | frozenset) and not conversions.is_scalar(value):
        return key_of(value) in container
    if conversions.is_scalar(value) and has_type(container, tuple | list | dict | set | frozenset):
        found = (condition(call(operator.eq, value, x)) for x in container)
        return functools.reduce(operator.or_, found, False)
    is_walked = special(container, "__iter__") is not None
    if is_walked or (is_container(container) and not containers.is_plain(container)):
        return any(
            identical(x, value, is_shortcut=True) or truth(call(operator.eq, x, value))
            for x in iterate(container)
        )
    if has_type(container, (Proxy, str, bytes, range)):
        return on_host(operator.contains, container, value)
    return value in container


def of_length(value: Any, count: int) -> Any:
    """What is unpacked into that many names. The program checks a length that only it knows."""
    t = session().trace
    if type(value) is not Tracer or not t.varies(*(shape := value.place.latest.shape)[:1]):
        return value

    def rows(x: Tracer) -> tuple[Any, ...]:
        t.require(equal(shape[0], count), "unpacking", f"the array must have length {count}")
        return tuple(x[k] for k in range(count))

    array_methods.refuse_pair(value)
    return lifting.traced(rows, [value], {}, gives_views=True)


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
    if type(value) is FlatIterator and session().makes_escaping():
        return natives.run(iter, [value], {}, Purity.LIBRARY)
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
    if type(iterator) is FlatIterator:
        iterator._refuse()
    try:
        if (method := special(iterator, "__next__")) is not None:
            return call(method)
        if has_type(iterator, Proxy):
            return natives.run(next, [iterator], {}, Purity.UNKNOWN)
        found = resolved(next(iterator))
        return session().lists.require_item(found) if session().moved else found
    except StopIteration:
        if default is MISSING:
            raise
        return default


def reverse(value: Any) -> Any:
    if (method := special(value, "__reversed__")) is not None:
        return call(method)
    return reversed(list(iterate(value)) if has_type(value, (Proxy, *TRACED)) else value)


OPERATORS: dict[Any, Function] = {
    operator.contains: contains,
    iter: iterate,
    reversed: reverse,
    **{
        f: functools.partial(item, f)
        for f in (operator.getitem, operator.setitem, operator.delitem)
    },
}
