"""Gives the script a value that only the trace has, by steps that build it anew on each call."""

from __future__ import annotations

import collections
import copy
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from opc.compiler.frontends.python.computed import ComputedInt
from opc.compiler.frontends.python.interpreter import arrays, heap, purity, returned_views, zeros
from opc.compiler.frontends.python.interpreter.bytecode import NULL
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    MISSING,
    PLAIN,
    TRACED,
    Choice,
    Facet,
    Late,
    Proxy,
    cell_value,
    has_type,
    is_opcs,
    is_routine,
    is_users_instance,
    leaves,
    resolved,
    session,
)
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.scalars import Symbolic
from opc.runtime import _native, tree
from opc.runtime.errors import TraceError


def operand_of(value: Any, *, escapes: bool = True) -> Any:
    """If it `escapes`, the script's object may be kept or changed, and replaces the trace's."""
    s, value = session(), resolved(value)
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind is Late:
        return _of_late(value)
    if kind is Proxy:
        return _of_proxy(value, escapes)
    if kind is Choice:
        options = (None if x is NULL else operand_of(x) for x in value.options)
        return s.recorder.call(_chosen, operand_of(ComputedInt(value.selector)), *options)
    if has_type(value, TracedArray):
        return s.results.of_tracer(value)
    if has_type(value, Facet):
        return s.recorder.call(getattr, operand_of(value._array, escapes=escapes), value._NAME)
    if has_type(value, Symbolic):
        with s.early():
            return s.parameters.number(value)
    if has_type(value, ATOMS) or is_routine(value) or kind is types.BuiltinFunctionType:
        return value
    if id(value) in s.handles:
        return s.handles[id(value)]
    if id(value) in s.recorder.raised:
        return s.recorder.raised[id(value)]
    if (built := _build(value, escapes)) is not None:
        if escapes and has_type(value, (list, dict, set, collections.deque, types.CellType)):
            _move(value, built)
        return built
    if has_type(value, BaseException) and escapes and purity.package(value) == "builtins":
        s.kept.append(value)
        return s.handles.setdefault(
            id(value), s.recorder.call(_exception, s.with_users_traceback(value))
        )
    if has_type(value, BaseException) or (
        is_opcs(value) and (not callable(value) or hasattr(value, "is_numpys"))
    ):
        return value
    if has_type(value, Iterator) and id(value) in s.iterators:
        s.choose(s.choices.escaping, {s.iterators[id(value)]})
    raise TraceError(
        f"a {kind.__name__} that the function makes cannot leave it, since it may hold traced "
        "values; make it outside, or turn it into a list"
    )


def _of_late(value: Late) -> Any:
    recorder = session().recorder
    if value.key is not None and recorder.is_late:
        return recorder.call(kept, operand_of(value.key))
    if value.operand is None:
        raise value.refuse()
    return value.operand


def kept(key: tuple[Any, ...]) -> Any:
    """The script makes the values of all paths, even of one that was not taken, and so has none."""
    return key[0].get(key[1:])


def _chosen(number: int, *options: Any) -> Any:
    return options[number]


def _move(value: Any, register: Register) -> Proxy:
    proxy = Proxy(register.example, register, f"a {type(value).__name__}")
    session().moved[id(value)] = value, proxy
    return proxy if register.example is None else heap.remember(proxy)


def _list(*items: Any) -> list[Any]:
    return list(items)


def _collection(kind: Any, *items: Any) -> Any:
    return tuple.__new__(kind, items) if issubclass(kind, tuple) else kind(items)


def _dict(*items: Any) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


def _subclass(kind: Any, items: Any, /, **fields: Any) -> Any:
    base = purity.native_base(kind)
    (base.extend if base is list else base.update)(made := base.__new__(kind), items)
    return tree.filled(made, **fields)


def _exception(error: BaseException) -> BaseException:
    twin = copy.copy(error).with_traceback(error.__traceback__)
    twin.__cause__, twin.__context__ = error.__cause__, error.__context__
    twin.__suppress_context__ = error.__suppress_context__
    if hasattr(error, "__notes__"):
        twin.__notes__ = list(error.__notes__)
    return twin


def _bind(function: Any, receiver: Any) -> Any:
    is_native = type(function) in purity.NATIVE_METHODS
    return function.__get__(receiver) if is_native else types.MethodType(function, receiver)


def _build(value: Any, escapes: bool) -> Any:
    kind, make = type(value), session().recorder.call

    def each(items: Any) -> list[Any]:
        return [operand_of(item, escapes=escapes) for item in items]

    if kind is tuple:
        found = each(value)
        is_constant = not any(type(x) is Register for x in found)
        return tuple(found) if is_constant else make(_native.pack, *found)
    if kind is slice:
        return make(slice, *each((value.start, value.stop, value.step)))
    if kind is types.MethodType:
        return make(_bind, *each((value.__func__, value.__self__)))
    if kind is functools.partial:
        keywords = dict(zip(value.keywords, each(value.keywords.values()), strict=True))
        return make(kind, *each((value.func, *value.args)), keywords=keywords)
    if kind is collections.deque:
        return make(kind, make(_list, *each(value)), value.maxlen)
    if issubclass(kind, tuple) or kind in (set, frozenset):
        return make(_collection, kind, *each(value))
    if issubclass(kind, list):
        items = make(_list, *each(list.__iter__(value)))
    elif issubclass(kind, dict):
        items = make(_dict, *each(x for item in dict.items(value) for x in item))
    else:
        return None
    if kind in (list, dict):
        return items
    if kind is collections.defaultdict:
        return make(kind, *each([value.default_factory]), items)
    if kind is collections.OrderedDict:
        return make(kind, make(_dict, *each(x for item in value.items() for x in item)))
    fields = tree.fields_of(value)
    keywords = dict(zip(fields, each(fields.values()), strict=True))
    return make(_subclass, kind, items, keywords=keywords)


def _of_proxy(proxy: Proxy, escapes: bool) -> Any:
    if memory := proxy.memory:
        arrays.note_read(proxy)
        if escapes and memory.owner.is_local:
            if session().recorder.is_late and memory.owner.example.nbytes >= zeros.LARGE:
                arrays.create_in_program(memory)  # Filling is faster than copying.
            spill(memory.owner)
            return operand_of(proxy)
        if proxy.is_local:
            return _frozen(proxy)
        if (
            proxy.is_fresh
            and session().recorder.is_late
            and id(proxy) not in session().results.snapshots
        ):
            return session().results.of_host_array(proxy, proxy.operand)
    if not proxy.is_local:
        return proxy.operand
    value = proxy.example
    if isinstance(value, type):
        return _class(proxy)
    if type(value) is types.FunctionType:
        _function(proxy)
    elif is_rebuilt(proxy):
        _become(
            proxy, session().recorder.call(tree.new_record, operand_of(heap.adopt(type(value))))
        )
        fields = {name: operand_of(x) for name, x in tree.fields_of(value).items()}
        session().recorder.call(tree.filled, proxy.operand, keywords=fields).is_kept = True
    else:
        with session().early():
            _become(proxy, session().recorder.call(copy.deepcopy, copy.deepcopy(value)))
    return proxy.operand


def is_rebuilt(value: Any) -> bool:
    """Whether it is an object of the function's own, which the script makes from its fields."""
    if type(value) is not Proxy or not value.is_local:
        return False
    return is_users_instance(value) or type(value.example) is types.SimpleNamespace


def _become(proxy: Proxy, register: Register) -> None:
    trace = session().trace
    if trace.is_in_body and proxy.born < trace.scope.since and not proxy.memory:
        raise TraceError(
            f"{proxy.source} is handed to native code on only some paths; do that before the loop "
            "or the branch"
        )
    proxy.operand = register
    if not session().recorder.is_late:
        session().kept.append(proxy.example)  # Its id is still a key.
        proxy.example = register.example
        heap.remember(proxy)


def _frozen(proxy: Proxy) -> Any:
    """A constant array as a constant of the script, for a step that only reads it."""
    assert proxy.memory is not None
    if not isinstance(proxy.example, np.ndarray):
        spill(proxy.memory.owner)
        return operand_of(proxy)
    if id(proxy) not in proxy.memory.copies:
        frozen = proxy.example.copy("K")
        frozen.flags.writeable = False
        proxy.memory.copies[id(proxy)] = frozen, proxy
    return proxy.memory.copies[id(proxy)][0]


def spill(owner: Proxy) -> None:
    """A constant array becomes one that the script makes, and each view of it likewise."""
    s, memory = session(), owner.memory
    assert memory is not None
    with s.early():
        if owner.is_fresh:
            made = s.recorder.call(np.ndarray.copy, _frozen(owner), "K")
            _become(owner, returned_views.read_only(made, not owner.example.flags.writeable))
        else:
            owner.operand = s.handles[id(owner.example)]
    memory.version += 1


def _class(proxy: Proxy) -> Any:
    """It is made once, which is right only if it holds nothing of the call that made it."""
    for x in leaves([heap.adopt(x) for x in vars(proxy.example).values()]):
        if has_type(x, TRACED) or (type(x) is Proxy and type(x.operand) is Register):
            raise TraceError(
                f"the class {proxy.example.__name__} holds values of this call, so it and its "
                "instances cannot leave the function; define it outside"
            )
    return proxy.example


def _new_function(code: Any, scope: Any, name: str, *cells: Any) -> types.FunctionType:
    return types.FunctionType(code, scope, name, None, cells)


def _function(proxy: Proxy) -> None:
    s, function = session(), proxy.example
    make, cells, local = s.recorder.call, list[Any](), list[tuple[Register, Any]]()
    for cell in function.__closure__ or ():
        if type(found := resolved(s.heap.proxies.get(id(cell), cell))) is not Proxy:
            found = _move(cell, make(types.CellType))
            local.append((found.operand, cell_value(cell)))
        cells.append(found.operand)
    scope = function.__globals__
    if id(scope) in s.own_scopes:
        scope = operand_of({name: x for name, x in scope.items() if x is not proxy})
    made = make(_new_function, function.__code__, scope, function.__name__, *cells)
    _become(proxy, made)
    for cell, value in local:  # Only now, since one may hold the function itself.
        if value is not MISSING:
            make(setattr, cell, "cell_contents", operand_of(heap.adopt(value))).is_kept = True
    for name in ("__defaults__", "__kwdefaults__", "__dict__"):
        if value := getattr(function, name):
            make(setattr, made, name, operand_of(value)).is_kept = True
