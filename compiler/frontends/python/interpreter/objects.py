"""Makes and copies objects and classes inside a trace. The trace has them, until they leave."""

from __future__ import annotations

import builtins
import collections
import copy
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opc.compiler.frontends.python.interpreter import (
    attributes,
    containers,
    heap,
    lifting,
    natives,
    plain_builtins,
    purity,
)
from opc.compiler.frontends.python.interpreter.attributes import special
from opc.compiler.frontends.python.interpreter.control.machine import execute
from opc.compiler.frontends.python.interpreter.frames import Frame
from opc.compiler.frontends.python.interpreter.heap import adopt
from opc.compiler.frontends.python.interpreter.intrinsics import INTRINSICS, intrinsic
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    MISSING,
    TRACED,
    Proxy,
    call,
    example,
    has_type,
    is_instance,
    rebuilt,
    resolved,
    session,
    type_of,
)
from opc.runtime import tree

_BASES = object, tuple, list, dict, types.SimpleNamespace


def can_construct(kind: type) -> bool:
    """Whether its instances can hold the interpreter's values."""
    base = purity.native_base(kind)
    return (base in _BASES or base.__name__ == "Generic") and not hasattr(kind, "_member_map_")


def construct(class_: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """As `type.__call__`."""
    kind = example(class_)
    if inspect.isabstract(kind):
        object.__new__(kind)  # It raises.
    new = attributes.bind(attributes.class_attribute(kind, "__new__"), MISSING, kind)
    instance = call(new, class_, *args, **kwargs)
    if issubclass(type_of(instance), kind):
        call(attributes.class_attribute(type_of(instance), "__init__"), instance, *args, **kwargs)
    return instance


def new_instance(kind: type, fields: dict[str, Any]) -> Any:
    return adopt(tree.filled(tree.new_record(kind), **fields))


def fields_of(instance: Proxy) -> dict[str, Any]:
    real = instance.example
    if instance.is_local:
        return {name: resolved(adopt(x)) for name, x in tree.fields_of(real).items()}
    slots = (name for name in tree.fields_of(real) if name not in getattr(real, "__dict__", ()))
    found = {name: attributes.get_plainly(instance, name) for name in slots}
    if hasattr(real, "__dict__"):
        found |= containers.Dict(
            attributes.get_plainly(instance, "__dict__"), f"{instance.source}."
        )
    return found


@intrinsic(object.__new__, types.SimpleNamespace.__new__)
def _new(kind: Any, /, *_: Any, **__: Any) -> Any:
    return new_instance(example(kind), {})


@intrinsic(types.SimpleNamespace)
def _namespace(*given: Any, **fields: Any) -> Any:
    return new_instance(types.SimpleNamespace, dict(*map(containers.as_mapping, given), **fields))


@intrinsic(types.SimpleNamespace.__init__)
def _fill_namespace(instance: Any, /, **fields: Any) -> None:
    for name, value in fields.items():
        attributes.put_plainly(instance, name, value)


INTRINSICS[tuple.__new__] = lambda kind, items=(): tuple.__new__(example(kind), items)
INTRINSICS[list.__new__] = lambda kind, /, *_, **__: list.__new__(example(kind))
INTRINSICS[dict.__new__] = lambda kind, /, *_, **__: dict.__new__(example(kind))
INTRINSICS[object.__init__] = INTRINSICS[object.__init_subclass__] = lambda *_: None


@intrinsic(copy.copy)
def _copy(x: Any) -> Any:
    method = special(x, "__copy__")
    return _copied(x, copy.copy, lambda item: item) if method is None else call(method)


@intrinsic(copy.deepcopy)
def _deepcopy(x: Any, memo: dict[int, Any] | None = None) -> Any:
    memo, x = {} if memo is None else memo, resolved(x)
    if id(x) not in memo:
        session().kept.append(x)
        method, item = special(x, "__deepcopy__"), functools.partial(_deepcopy, memo=memo)
        memo[id(x)] = _copied(x, copy.deepcopy, item) if method is None else call(method, memo)
    return memo[id(x)]


def _copied(x: Any, function: Any, item: Callable[[Any], Any]) -> Any:
    if has_type(example(x), (*ATOMS, type, types.FunctionType, types.ModuleType)):
        return x
    if has_type(x, (set, *TRACED)):
        return copy.copy(x)
    has_hooks = any(special(x, name) for name in ("__reduce__", "__getstate__", "__setstate__"))
    if is_instance(x) and not has_hooks:
        return new_instance(type(x.example), {name: item(y) for name, y in fields_of(x).items()})
    if type(x) is Proxy and not (containers.is_container(x) and not containers.is_plain(x)):
        return natives.pure(function, x)
    copied = rebuilt(containers.opened(x), item)
    if has_type(example(x), collections.deque):
        return collections.deque(copied, containers.max_length(x) if type(x) is Proxy else x.maxlen)
    kind = type(example(x))
    if issubclass(kind, list | dict) and not purity.is_library(kind):
        if issubclass(kind, list):
            items, copied = copied, list.__new__(kind)
            list.extend(copied, items)
        if hasattr(copied, "__dict__"):
            fields = containers.opened(attributes.get_plainly(x, "__dict__"))
            vars(copied).update(rebuilt(fields, item))
    return copied


@intrinsic(functools._lru_cache_wrapper)
def _cache(*args: Any) -> Any:
    """Native code could not follow the function, nor keep what it returns."""
    wrapper = example(call(heap.constant(plain_builtins.cached), *args))
    return heap.remember(Proxy(wrapper, source="a cached function"))  # As a user's closure is.


@intrinsic(type)
def _type(*args: Any, **keywords: Any) -> Any:
    if len(args) == 1:
        return adopt(type_of(args[0]))
    name, bases, namespace = args
    contents = {"__module__": _calling_module(), **containers.as_mapping(namespace)}
    return _new_class(heap.pin(name), bases, contents, keywords)


def _calling_module() -> Any:
    return session().frames[-1].scope.get("__name__")


@intrinsic(builtins.__build_class__)
def _build_class(body: Proxy, name: str, *bases: Any, **keywords: Any) -> Any:
    function, namespace = body.example, dict[str, Any]()
    cells = [session().heap.proxies.get(id(cell), cell) for cell in function.__closure__ or ()]
    execute(Frame(function.__code__, function.__globals__, (), cells, namespace))
    return _new_class(name, bases, namespace, keywords)


def _new_class(name: str, bases: Any, namespace: dict[str, Any], keywords: dict[str, Any]) -> Any:
    contents = {key: attributes.as_class_attribute(value) for key, value in namespace.items()}
    if "__annotations__" in contents:
        contents["__annotations__"] = rebuilt(contents["__annotations__"], example)
    bases, keywords = rebuilt(bases, example), rebuilt(keywords, example)
    kind = types.new_class(name, bases, keywords, lambda scope: scope.update(contents))
    return heap.remember(Proxy(kind, None, name))


@intrinsic(dataclasses.dataclass)
def _dataclass(class_: Any = None, /, **options: Any) -> Any:
    if class_ is None:
        return functools.partial(_dataclass, **options)
    kind = dataclasses.dataclass(class_.example, **options)
    return class_ if kind is class_.example else heap.remember(Proxy(kind, None, kind.__name__))


def _from_names(function: Any, *args: Any, **kwargs: Any) -> Any:
    kind = function(*lifting.lift(args), **lifting.lift(kwargs))
    kind.__module__ = _calling_module()
    return heap.remember(Proxy(kind, None, kind.__name__))


INTRINSICS[collections.namedtuple] = functools.partial(_from_names, collections.namedtuple)
INTRINSICS[dataclasses.make_dataclass] = functools.partial(_from_names, dataclasses.make_dataclass)
INTRINSICS[dataclasses.field] = dataclasses.field
