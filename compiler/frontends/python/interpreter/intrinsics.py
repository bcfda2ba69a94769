"""The built-in functions that the interpreter runs itself, since they look at what a value is."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed
from opc.compiler.frontends.python.interpreter import (
    attributes,
    containers,
    conversions,
    effects,
    heap,
    lifting,
    natives,
    operators,
    plain_builtins,
)
from opc.compiler.frontends.python.interpreter.attributes import special
from opc.compiler.frontends.python.interpreter.control import forms
from opc.compiler.frontends.python.interpreter.control.machine import execute
from opc.compiler.frontends.python.interpreter.control.unrolling import SHORT
from opc.compiler.frontends.python.interpreter.cursors import Cursor
from opc.compiler.frontends.python.interpreter.flow import Sink
from opc.compiler.frontends.python.interpreter.frames import Frame
from opc.compiler.frontends.python.interpreter.heap import adopt, pin
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    MISSING,
    TRACED,
    Collected,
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
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime.errors import TraceError

INTRINSICS: dict[Any, Callable[..., Any]] = dict(operators.OPERATORS)


def intrinsic(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        INTRINSICS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _on_host(function: Any, *args: Any, **kwargs: Any) -> Any:
    return natives.run(function, args, kwargs, Purity.PURE)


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


@intrinsic(setattr, delattr)
def _put(value: Any, name: Any, *item: Any) -> None:
    attributes.put(value, pin(name), *item)


@intrinsic(object.__setattr__, object.__delattr__, type.__setattr__, type.__delattr__)
def _put_plainly(value: Any, name: Any, *item: Any) -> None:
    attributes.put_plainly(value, pin(name), *item)


@intrinsic(object.__getattribute__)
def _get_plainly(value: Any, name: Any) -> Any:
    return attributes.get_plainly(value, pin(name))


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


@intrinsic(issubclass)
def _issubclass(kind: Any, kinds: Any) -> bool:
    return issubclass(_real_classes(kind), _real_classes(kinds))


@intrinsic(callable)
def _callable(value: Any) -> bool:
    return any("__call__" in vars(base) for base in type_of(value).__mro__)


@intrinsic(np.isscalar)
def _isscalar(element: Any) -> bool:
    kind = type_of(element)
    return (
        not issubclass(kind, np.ndarray)
        if has_type(element, TRACED)
        else np.isscalar(example(element))
    )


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
    if args and (function is round or len(args) + len(kwargs) == 1):
        return operators.unary(function, f"__{function.__name__}__", *args, *kwargs.values())
    return _on_host(function, *args, **kwargs)


INTRINSICS.update({f: functools.partial(_number, f) for f in (int, float, complex, round)})


@intrinsic(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return call(operator.pow, base, exp) if mod is None else _on_host(pow, base, exp, mod)


def _inherits(value: Any, name: str) -> bool:
    return is_instance(value) and getattr(type(value.example), name) is getattr(object, name)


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
        if _inherits(args[0], "__str__"):
            return _repr(args[0])
    return _on_host(str, *args, **kwargs)


@intrinsic(format)
def _format(value: Any, spec: Any = "") -> Any:
    if (method := special(value, "__format__")) is not None:
        return call(method, spec)
    return (
        _str(value)
        if _inherits(value, "__format__") and spec == ""
        else _on_host(format, value, spec)
    )


@intrinsic(print)
def _print(*values: Any, **options: Any) -> None:
    effects.show(print, list(map(_str, values)), options)


# Whole collections


def _over_items(function: Any, *args: Any, **kwargs: Any) -> Any:
    """On numbers alone, `sum` and the like are one step, and so guard no comparison."""
    is_collection = function not in (min, max) or len(args) == 1
    if args and is_collection and (found := _by_loop(function, *args, **kwargs)) is not MISSING:
        return found
    if args and is_collection and not containers.is_container(args[0]):
        args = list(operators.iterate(args[0])), *args[1:]
    given = list(leaves(args, kwargs))
    if function in (min, max) and any(map(conversions.is_scalar, given)):
        items = list(operators.iterate(args[0])) if is_collection else args
        if kwargs or not all(conversions.is_scalar(x) or _is_plain(x) for x in items):
            return _followed(_PLAIN[function], items, **kwargs)
        return functools.reduce(functools.partial(_extreme, function), items)
    if any(type(x) is Late for x in given) and not any(has_type(x, TracedArray) for x in given):
        return _on_host(function, *args, **kwargs)
    if any(type(x) is Proxy for x in given) and all(map(_is_plain, given)):
        return _on_host(function, *args, **kwargs)
    return resolved(function(*args, **callbacks(kwargs)))


_PLAIN: dict[Any, Any] = {
    sum: plain_builtins.total,
    min: plain_builtins.least,
    max: plain_builtins.greatest,
    any: plain_builtins.some,
    all: plain_builtins.every,
}


def _followed(function: Any, *args: Any, **kwargs: Any) -> Any:
    return call(heap.constant(function), *args, **kwargs)


def _consumed(generator: Any, sink: Sink, start: Any) -> Any:
    """What a sink makes of a generator expression whose loop can be compiled; or `MISSING`."""
    if type(generator) is not types.GeneratorType or generator.gi_suspended:
        return MISSING
    frame = session().control.expressions.pop(generator, None)
    if frame is None or frame.at >= 0 or not isinstance(cursor := frame.slots[0], Cursor):
        return MISSING
    if (count := cursor.remaining()).is_constant and count.offset <= SHORT and sink[0] == "fold":
        return MISSING
    generator.close()
    frame.collect(sink, start)
    return resolved(execute(frame).value)


def _appended(items: Any, item: Any) -> Any:
    call(list.append, items, item)
    return items


def collected(generator: Any) -> Any:
    """As `list`, for a generator expression whose loop can be compiled; or None."""
    found = _consumed(generator, ("fold", _appended), [])
    return None if found is MISSING else found


def _added(state: Any, item: Any) -> Any:
    return _followed(plain_builtins.added, state, item)


INTRINSICS.update({_appended: _appended, _added: _added})


def _by_loop(function: Any, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For items that a compiled loop can go through; or `MISSING`."""
    if function is sum:
        start = (*args, kwargs.get("start", 0))[0]
        if (state := _consumed(items, ("fold", _added), (start, 0.0))) is not MISSING:
            return _followed(plain_builtins.corrected, state)
    elif function in (min, max) and (found := collected(items)) is not None:
        return call(function, found, **kwargs)
    is_traced = type(items) is Collected or (type(items) is Tracer and items.ndim > 0)
    if function not in _PLAIN or not is_traced:
        return MISSING
    return _followed(_PLAIN[function], items, *args, **kwargs)


def _search(function: Any, items: Any, /) -> Any:
    found = _consumed(items, (function.__name__, None), function is all)
    return _followed(_PLAIN[function], items) if found is MISSING else found


INTRINSICS.update({f: functools.partial(_search, f) for f in (any, all)})


def _extreme(function: Any, best: Any, item: Any) -> Any:
    """As Python's: the first of equals, and the first beside a NaN."""
    best, item = (lifting.lift(x, is_operand=True) for x in (best, item))
    t, exprs = session().trace, [computed.expr_of(x) for x in (best, item) if x.__class__ is int]
    if len(exprs) == 2 and exprs[0] is not None and exprs[1] is not None:
        return computed.size(
            t, (t.facts.minimum if function is min else t.facts.maximum)(exprs[0], exprs[1])
        )
    flag = operators.condition(call(operator.lt if function is min else operator.gt, item, best))
    if type(flag) is bool:
        return item if flag else best
    return resolved(forms.select(computed.flag_value(flag), item, best))


def _is_plain(value: Any) -> bool:
    if containers.is_container(value):
        return containers.is_plain(value)
    return has_type(example(value), ATOMS) or isinstance(value, int | float)


def callbacks(arguments: Any) -> Any:
    """Native code must not call a library's function on proxies itself."""

    def callback(value: Any) -> Any:
        is_function = type(value) is types.MethodType or is_routine(value)
        return functools.partial(call, value) if is_function else value

    return rebuilt(arguments, callback)


INTRINSICS.update(
    {f: functools.partial(_over_items, f) for f in (sum, min, max, sorted, math.prod)}
)


@intrinsic(np.errstate.__enter__)
def _enter_errstate(manager: Any) -> None:
    """Several paths may leave it, where NumPy's own can be left once."""
    session().control.errstates[id(manager)] = np.geterr()
    with copy.copy(example(manager)):
        inside = np.geterr()
    np.seterr(**inside)


@intrinsic(np.errstate.__exit__)
def _exit_errstate(manager: Any, *_: Any) -> None:
    np.seterr(**session().control.errstates[id(manager)])


# The calling frame


@intrinsic(super)
def _super(*args: Any) -> attributes.Super:
    if not args:
        frame = session().frames[-1]
        found = frame.variables()
        args = found["__class__"], found[frame.flow.variables[0]]
    return attributes.Super(example(resolved(args[0])), resolved(args[1]))


INTRINSICS[locals] = lambda: session().frames[-1].variables()
INTRINSICS[globals] = lambda: session().frames[-1].globals()


@intrinsic(vars)
def _vars(*value: Any) -> Any:
    return attributes.get(value[0], "__dict__") if value else session().frames[-1].variables()


@intrinsic(sys.exception)
def _exception() -> Any:
    error = session().handled()
    return None if error is None else session().value_of(error)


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
