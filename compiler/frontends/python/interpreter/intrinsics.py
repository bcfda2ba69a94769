"""The built-in functions that the interpreter runs itself, since they look at what a value is."""

from __future__ import annotations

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
    conversions,
    effects,
    heap,
    lifting,
    natives,
    operators,
    subscripts,
)
from opc.compiler.frontends.python.interpreter.attributes import special
from opc.compiler.frontends.python.interpreter.control.machine import execute
from opc.compiler.frontends.python.interpreter.frames import Frame
from opc.compiler.frontends.python.interpreter.heap import adopt, pin
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    MISSING,
    TRACED,
    Choice,
    Facet,
    Late,
    Proxy,
    call,
    example,
    has_type,
    is_instance,
    is_present,
    is_routine,
    leaves,
    rebuilt,
    resolved,
    session,
    type_of,
)
from opc.compiler.frontends.python.operands import TracedArray
from opc.runtime.errors import TraceError

INTRINSICS: dict[Any, Callable[..., Any]] = operators.OPERATORS | subscripts.OPERATORS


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
def _hasattr(value: Any, name: Any) -> Any:
    if has_type(value, TRACED):
        return hasattr(type_of(value), pin(name))
    found, kind = _getattr(value, name, MISSING), type(example(value))
    if type(found) is Choice and hasattr(kind, "__getattr__") and is_present(found) is not True:
        found.refuse()
    return is_present(found)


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
    if has_type(value, Facet):
        return issubclass(type_of(value), kinds)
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
    session().control.require_identity(proxy)
    session().heap.written.add(type(proxy.example))
    return hash(proxy.example)


# Numbers and text


def _number(function: Any, *args: Any, **kwargs: Any) -> Any:
    if args and (function is round or len(args) + len(kwargs) == 1):
        return operators.unary(function, f"__{function.__name__}__", *args, *kwargs.values())
    if function is complex and not kwargs and (through := conversions.of_complex(args)):
        return lifting.traced(function, args, kwargs, are_operands=True, through=through)
    return _on_host(function, *args, **kwargs)


INTRINSICS.update({f: functools.partial(_number, f) for f in (int, float, complex, round)})


@intrinsic(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return call(operator.pow, base, exp) if mod is None else _on_host(pow, base, exp, mod)


def _inherits(value: Any, name: str) -> bool:
    return is_instance(value) and getattr(type(value.example), name) is getattr(object, name)


_GENERATED_REPR = dataclasses.make_dataclass("Record", []).__repr__.__code__


def _is_generated(method: Any) -> bool:
    """Whether it is the `__repr__` of a dataclass, which guards against recursion."""
    function = example(getattr(method, "__func__", None))
    is_wrapper = getattr(function, "__code__", None) is _GENERATED_REPR
    return is_wrapper and dataclasses.is_dataclass(example(method.__self__))


@intrinsic(repr)
def _repr(value: Any) -> Any:
    method = special(value, "__repr__")
    if session().trace.is_in_body and method and _is_generated(method):
        # Its set of the objects that are being shown cannot change on only some paths.
        function = attributes.get(method.__func__, "__wrapped__")
        inside = (x.slots[0] for x in session().frames if x.code is example(function).__code__)
        return "..." if any(x is value for x in inside) else call(function, value)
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


def callbacks(arguments: Any) -> Any:
    """Native code must not call a library's function on proxies itself."""

    def callback(value: Any) -> Any:
        is_function = type(value) is types.MethodType or is_routine(value)
        return functools.partial(call, value) if is_function else value

    return rebuilt(arguments, callback)


# Settings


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
