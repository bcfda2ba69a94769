"""Built-in functions that look at what a value is, or at the frame that calls them."""

from __future__ import annotations

import builtins
import collections
import copy
import dataclasses
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python.interpreter import (
    attributes,
    containers,
    effects,
    heap,
    lifting,
    operators,
)
from opc.compiler.frontends.python.interpreter.attributes import special
from opc.compiler.frontends.python.interpreter.frames import Frame, execute
from opc.compiler.frontends.python.interpreter.heap import adopt, pin
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    MISSING,
    TRACED,
    Late,
    Proxy,
    call,
    example,
    has_type,
    is_instance,
    is_routine,
    leaves,
    rebuilt,
    resolved,
    session,
    type_of,
)
from opc.compiler.frontends.python.operands import TracedArray
from opc.runtime import tree
from opc.runtime.errors import TraceError

INTRINSICS: dict[Any, Callable[..., Any]] = dict(operators.OPERATORS)


def intrinsic(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        INTRINSICS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _on_host(function: Any, *args: Any, **kwargs: Any) -> Any:
    return effects.native(function, args, kwargs, Purity.PURE)


# Attributes


@intrinsic(getattr)
def _getattr(value: Any, name: Any, *default: Any) -> Any:
    try:
        return attributes.get(value, pin(name))
    except AttributeError as error:
        if not default or session().is_refusal(error):
            raise
        return default[0]


@intrinsic(hasattr)
def _hasattr(value: Any, name: Any) -> bool:
    if has_type(value, TRACED):
        return hasattr(type_of(value), pin(name))
    return _getattr(value, name, MISSING) is not MISSING


intrinsic(setattr, delattr)(lambda value, name, *item: attributes.put(value, pin(name), *item))
intrinsic(object.__setattr__, object.__delattr__, type.__setattr__)(
    lambda value, name, *item: attributes.put_plainly(value, pin(name), *item)
)
intrinsic(object.__getattribute__)(lambda value, name: attributes.get_plainly(value, pin(name)))
intrinsic(object.__init__, object.__init_subclass__)(lambda *_: None)


@intrinsic(operator.attrgetter)
def _attrgetter(*names: Any) -> Callable[[Any], Any]:
    def get(value: Any) -> Any:
        found = [functools.reduce(attributes.get, pin(x).split("."), value) for x in names]
        return found[0] if len(found) == 1 else tuple(found)

    return get


@intrinsic(operator.methodcaller)
def _methodcaller(name: Any, /, *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    return lambda value: call(attributes.get(value, pin(name)), *args, **kwargs)


# What a value is


def _real_classes(kinds: Any) -> Any:
    kinds = containers.opened(resolved(kinds))
    if type(kinds) is tuple:
        return tuple(map(_real_classes, kinds))
    return heap.pin_object(kinds) if type(kinds) is Proxy else kinds


@intrinsic(isinstance)
def _isinstance(value: Any, kinds: Any) -> Any:
    if type(value) is Late:
        return _on_host(isinstance, value, kinds)
    kinds = _real_classes(kinds)
    if not has_type(value, TRACED):
        return isinstance(example(value), kinds)
    kind = type_of(value)
    return isinstance(np.empty(0).view(kind) if issubclass(kind, np.ndarray) else kind(), kinds)


intrinsic(issubclass)(lambda kind, kinds: issubclass(_real_classes(kind), _real_classes(kinds)))


@intrinsic(type)
def _type(*args: Any, **keywords: Any) -> Any:
    if len(args) == 1:
        return adopt(type_of(args[0]))
    name, bases, namespace = args
    scope = {"__module__": session().frames[-1].scope.get("__name__")}
    return _new_class(pin(name), bases, scope | dict(containers.as_mapping(namespace)), keywords)


@intrinsic(callable)
def _callable(value: Any) -> bool:
    return any("__call__" in vars(base) for base in type_of(value).__mro__)


@intrinsic(np.isscalar)
def _isscalar(element: Any) -> bool:
    if has_type(element, TRACED):
        return not issubclass(type_of(element), np.ndarray)
    return type_of(element) is not None and np.isscalar(example(element))


@intrinsic(np.iterable)
def _iterable(y: Any) -> bool:
    return bool(y.ndim) if has_type(y, TracedArray) else np.iterable(example(y))


@intrinsic(id)
def _id(value: Any) -> Any:
    origin = session().origins.get(id(value), value)
    if type(origin) is Proxy and not origin.is_local and not origin.is_fresh:
        return heap.observe(session().recorder.call(id, origin.operand), f"id({origin.source})")
    session().kept.append(value)
    return id(value)


@intrinsic(hash)
def _hash(value: Any) -> Any:
    if (method := special(value, "__hash__")) is not None:
        return call(method)
    return _on_host(hash, value) if type(value) is Proxy and not value.is_local else hash(value)


def hash_of(proxy: Proxy) -> int:
    """For a key of one of the trace's own dicts or sets."""
    if has_type(proxy.example, ATOMS) or type(proxy) is Late:
        return hash(pin(proxy))
    if (method := special(proxy, "__hash__")) is not None:
        return hash(pin(call(method)))
    if containers.is_container(proxy, tuple):
        return hash(containers.opened(proxy))
    session().heap.written.add(type(proxy.example))
    return hash(proxy.example)


# Numbers and text


def _number(function: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 or (function is round and args):
        return (
            operators.unary(function, f"__{function.__name__}__", *args, *kwargs.values())
            if function is round or not kwargs
            else _on_host(function, *args, **kwargs)
        )
    return _on_host(function, *args, **kwargs)


INTRINSICS.update({f: functools.partial(_number, f) for f in (int, float, complex, round)})


@intrinsic(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return call(operator.pow, base, exp) if mod is None else _on_host(pow, base, exp, mod)


@intrinsic(repr)
def _repr(value: Any) -> Any:
    method = special(value, "__repr__")
    is_generated = dataclasses.is_dataclass(example(value)) and not effects.waits(leaves(value))
    return _on_host(repr, value) if method is None or is_generated else call(method)


@intrinsic(str)
def _str(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs:
        if type(example(args[0])) is str:
            return args[0]
        if (method := special(args[0], "__str__")) is not None:
            return call(method)
        if is_instance(args[0]) and type(args[0].example).__str__ is object.__str__:
            return _repr(args[0])
    return _on_host(str, *args, **kwargs)


@intrinsic(format)
def _format(value: Any, spec: Any = "") -> Any:
    if (method := special(value, "__format__")) is not None:
        return call(method, spec)
    is_plain = is_instance(value) and type(value.example).__format__ is object.__format__
    return _str(value) if is_plain and spec == "" else _on_host(format, value, spec)


@intrinsic(print)
def _print(*values: Any, **options: Any) -> None:
    effects.show(print, list(map(_str, values)), options)


# Whole collections


def _over_items(function: Any, *args: Any, **kwargs: Any) -> Any:
    """On numbers alone, `sum` and the like are one step, and so guard no comparison."""
    is_collection = function in (sum, sorted) or len(args) == 1
    if args and is_collection and not containers.is_container(args[0]):
        args = list(operators.iterate(args[0])), *args[1:]
    given = list(leaves(args, kwargs))
    if any(type(x) is Late for x in given) and not any(has_type(x, TracedArray) for x in given):
        return _on_host(function, *args, **kwargs)
    if any(type(x) is Proxy for x in given) and all(map(_is_plain, given)):
        return _on_host(function, *args, **kwargs)
    return resolved(function(*args, **callbacks(kwargs)))


def _is_plain(value: Any) -> bool:
    if containers.is_container(value):
        return containers.is_plain(value)
    return has_type(example(value), ATOMS) or isinstance(value, int | float)


def callbacks(given: dict[str, Any]) -> dict[str, Any]:
    return {name: callback(x) for name, x in given.items()}


def callback(value: Any) -> Any:
    """Native code must not call a library's function on proxies itself."""
    is_function = type(value) is types.MethodType or (is_routine(value) and callable(value))
    return functools.partial(call, value) if is_function else value


INTRINSICS.update({f: functools.partial(_over_items, f) for f in (sum, min, max, sorted)})


@intrinsic(copy.copy)
def _copy(x: Any) -> Any:
    if (method := special(x, "__copy__")) is not None:
        return call(method)
    return _copied(x, copy.copy, lambda item: item)


@intrinsic(copy.deepcopy)
def _deepcopy(x: Any, memo: Any = None) -> Any:
    copies: dict[int, tuple[Any, Any]] = {} if memo is None else memo

    def of(x: Any) -> Any:
        if id(x := resolved(x)) not in copies:
            method = special(x, "__deepcopy__")
            copies[id(x)] = (
                x,
                _copied(x, copy.deepcopy, of) if method is None else call(method, copies),
            )
        return copies[id(x)][1]

    return of(x)


def _copied(x: Any, function: Any, of: Callable[[Any], Any]) -> Any:
    if has_type(example(x), (*ATOMS, type, types.FunctionType, types.ModuleType)):
        return x
    if has_type(x, TRACED):
        return copy.copy(x)
    if containers.is_container(x) and containers.is_plain(x):
        return _on_host(function, x)
    if is_instance(x) and not any(
        special(x, f"__{y}__") for y in ("reduce", "getstate", "setstate")
    ):
        return new_instance(type(x.example), {k: of(v) for k, v in fields_of(x).items()})
    opened = containers.opened(x)
    if has_type(example(x), collections.deque):
        return collections.deque(
            map(of, opened), containers.max_length(x) if type(x) is Proxy else x.maxlen
        )
    if (copied := rebuilt(opened, of)) is not None:
        return copied
    return set(x) if type(x) is set else _on_host(function, x)


def fields_of(instance: Proxy) -> dict[str, Any]:
    real = instance.example
    if instance.is_local:
        return {name: resolved(adopt(x)) for name, x in tree.fields_of(real).items()}
    slots = (name for name in tree.fields_of(real) if name not in getattr(real, "__dict__", ()))
    found = {name: attributes.get_plainly(instance, name) for name in slots}
    if hasattr(real, "__dict__"):
        own = attributes.get_plainly(instance, "__dict__")
        found |= containers.Dict(own, f"{instance.source}.%s")
    return found


def new_instance(kind: type, fields: dict[str, Any]) -> Any:
    return adopt(tree.filled(tree.new_record(kind), **fields))


# Classes


@intrinsic(object.__new__, types.SimpleNamespace.__new__)
def _new(kind: Any, *_: Any, **__: Any) -> Any:
    return new_instance(example(kind), {})


@intrinsic(types.SimpleNamespace)
def _namespace(*given: Any, **fields: Any) -> Any:
    return new_instance(types.SimpleNamespace, dict(*map(containers.as_mapping, given), **fields))


@intrinsic(types.SimpleNamespace.__init__)
def _fill_namespace(instance: Any, /, **fields: Any) -> None:
    for name, value in fields.items():
        attributes.put_plainly(instance, name, value)


intrinsic(tuple.__new__)(lambda kind, items=(): tuple.__new__(example(kind), items))
intrinsic(list.__new__)(lambda kind, *_, **__: list.__new__(example(kind)))
intrinsic(dict.__new__)(lambda kind, *_, **__: dict.__new__(example(kind)))


@intrinsic(super)
def _super(*args: Any) -> attributes.Super:
    if not args:
        frame = session().frames[-1]
        found = frame.variables()
        args = found["__class__"], found[frame.decoded.variables[0]]
    return attributes.Super(example(resolved(args[0])), resolved(args[1]))


@intrinsic(builtins.__build_class__)
def _build_class(body: Proxy, name: str, *bases: Any, **keywords: Any) -> Any:
    function, namespace = body.example, dict[str, Any]()
    cells = [session().heap.proxies.get(id(cell), cell) for cell in function.__closure__ or ()]
    execute(Frame(function.__code__, function.__globals__, (), cells, namespace))
    return _new_class(name, bases, namespace, keywords)


def _new_class(name: str, bases: Any, namespace: dict[str, Any], keywords: dict[str, Any]) -> Any:
    def exact(value: Any) -> Any:
        """Python's own machinery must find functions and classes, and not proxies of them."""
        is_code = has_type(example(value), types.FunctionType | type)
        return (
            value.example
            if type(value) is Proxy
            and is_code
            and (value.is_local or isinstance(value.example, type))
            else value
        )

    contents = {key: exact(value) for key, value in namespace.items()}
    if "__annotations__" in contents:
        contents["__annotations__"] = rebuilt(contents["__annotations__"], example)
    real_bases, options = tuple(map(example, bases)), {k: example(x) for k, x in keywords.items()}
    kind = types.new_class(name, real_bases, options, lambda scope: scope.update(contents))
    return heap.remember(Proxy(kind, None, name))


def _class_maker(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function is dataclasses.dataclass and not args:
        return functools.partial(function, **kwargs)
    values, keywords = (
        effects.real(
            lifting.lift(list(args)) if function is not dataclasses.dataclass else list(args)
        ),
        dict(kwargs),
    )
    kind = function(*values, **keywords)
    kind.__module__ = session().frames[-1].scope.get("__name__")
    return session().heap.proxies.get(id(kind)) or heap.remember(Proxy(kind, None, kind.__name__))


for _maker in (collections.namedtuple, dataclasses.dataclass, dataclasses.make_dataclass):
    INTRINSICS[_maker] = functools.partial(_class_maker, _maker)
intrinsic(dataclasses.field)(dataclasses.field)


# The calling frame


intrinsic(locals)(lambda: session().frames[-1].variables())


@intrinsic(globals)
def _globals() -> Any:
    scope = session().frames[-1].scope
    return scope if id(scope) in session().own_scopes else heap.constant(scope, "globals()")


@intrinsic(vars)
def _vars(*value: Any) -> Any:
    return attributes.get(*value, "__dict__") if value else session().frames[-1].variables()


@intrinsic(sys.exception)
def _exception() -> Any:
    error = next(filter(None, reversed(session().handling)), None)
    return error and session().value_of(error)


@intrinsic(sys.exc_info)
def _exc_info() -> tuple[Any, ...]:
    error = _exception()
    return (None, None, None) if error is None else (adopt(type_of(error)), error, None)


_compiled = functools.lru_cache(256)(compile)


def _run_text(mode: str, source: Any, scope: Any = None, names: Any = None) -> Any:
    caller, source = session().frames[-1], pin(source)
    code = _compiled(source.strip(" \t"), "<string>", mode) if isinstance(source, str) else source
    names = names if names is not None else caller.variables() if scope is None else scope
    if type(scope) is Proxy:
        scope = heap.pin_object(scope)
    elif scope is not None:
        session().own_scopes[id(scope)] = scope
    scope = caller.scope if scope is None else scope
    return execute(Frame(code, scope, namespace=containers.as_mapping(names))).value


INTRINSICS.update({f: functools.partial(_run_text, f.__name__) for f in (eval, exec)})


@intrinsic(sys._getframe)
def _getframe(*_: Any) -> Any:
    raise TraceError("a traced function has no frame to inspect; pass what it needs as an argument")
