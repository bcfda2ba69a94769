"""Decides what a call is: followed, traced, run on the trace's values, or left to the script."""

from __future__ import annotations

import collections
import functools
import inspect
import math
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opc.compiler.frontends.python.interpreter import (
    aggregates,
    array_methods,
    attributes,
    containers,
    conversions,
    cursors,
    effects,
    heap,
    index_tuples,
    intrinsics,
    lifting,
    natives,
    numpy_calls,
    objects,
    plain_builtins,
    promotion,
    purity,
)
from opc.compiler.frontends.python.interpreter.array_methods import Method
from opc.compiler.frontends.python.interpreter.control import lists, machine, mixed_lists
from opc.compiler.frontends.python.interpreter.cursors import Range
from opc.compiler.frontends.python.interpreter.frames import Frame
from opc.compiler.frontends.python.interpreter.intrinsics import INTRINSICS
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    PLAIN,
    TRACED,
    Choice,
    Collected,
    Late,
    Proxy,
    call,
    example,
    has_type,
    is_instance,
    is_opcs,
    is_own_iterator,
    leaves,
    parts,
    resolved,
    session,
    type_of,
)
from opc.compiler.frontends.python.library import special
from opc.compiler.frontends.python.operands import Computed, TracedArray
from opc.compiler.frontends.python.recording import record
from opc.compiler.frontends.python.scalars import SymbolicFloat, SymbolicInt
from opc.runtime import _native, tree
from opc.runtime.calls.program import Program
from opc.runtime.calls.script import Check
from opc.runtime.errors import TraceError

Args = Sequence[Any]
Keywords = Mapping[str, Any]

_MAKERS = cursors.MAKERS | index_tuples.MAKERS


def begin(function: Any, args: Args, kwargs: Keywords) -> Any:
    """The call's value; or for a Python function, its frame."""
    function, control = resolved(function), session().control
    if (make := _MAKERS.get(id(function))) and not session().makes_escaping():
        args = [x if type(x) is Range else resolved(x) for x in args]
        if (made := make(*args, **kwargs)) is not None:
            for x in args:
                control.iterators.use(x)
            return _made(made, args)
    args = [resolved(x) for x in args]
    while type(function) is types.MethodType:
        function, args = resolved(function.__func__), [resolved(function.__self__), *args]
    if kwargs:
        kwargs = {name: resolved(x) for name, x in kwargs.items()}
    kind = type(function)
    if control.iterators.is_watching and not purity.is_followed(example(function)):
        for x in args:
            control.iterators.use(x)
    if control.statements and args and purity.package(example(function)) == "numpy":
        if (joined := mixed_lists.by_dtype(args[0])) is not None:
            return _for_each_option(joined, function, (joined, *args[1:]), kwargs)
    if session().moved and kind is not functools.partial and Collected in map(type, args):
        if (result := lists.apply(function, args, kwargs)) is not NotImplemented:
            return result
    if control.statements and (choice := promotion.to_split(function, args, kwargs)) is not None:
        return _for_each_option(choice, function, args, kwargs)
    if kind is Proxy:
        return _of_proxy(function, args, kwargs)
    if kind is functools.partial:
        return begin(function.func, [*function.args, *args], function.keywords | dict(kwargs))
    if kind is Method:
        return array_methods.call_method(function, args, kwargs)
    if kind is Late:
        return natives.run(function, args, kwargs, Purity.PURE)
    if has_type(function, TRACED) or not callable(function):
        raise TypeError(f"{type_of(function).__name__!r} object is not callable")
    if isinstance(function, Hashable) and (implementation := INTRINSICS.get(function)) is not None:
        result = implementation(*args, **kwargs)
        return _made(result) if function is iter and result is not args[0] else result
    if isinstance(function, _native.Dispatcher) and not isinstance(function, Program):
        return function._inline(args, kwargs)  # type: ignore[attr-defined]
    return _of_library(function, args, kwargs)


def complete(function: Any, args: Args, kwargs: Keywords) -> Any:
    result = begin(function, args, kwargs)
    return resolved(machine.execute(result).value if type(result) is Frame else result)


def _for_each_option(choice: Choice, function: Any, args: Args, kwargs: Keywords) -> Any:
    given = choice, function, tuple(args), dict(kwargs)
    return _enter(heap.constant(plain_builtins.for_each_option), given, {})


def _made(value: Any, args: Args = ()) -> Any:
    """Notes where a new iterator comes from, in case it must leave the function."""
    if is_own_iterator(value):
        session().iterators[id(value)] = session().site
        session().control.iterators.note_made(value, args)
    return value


def _of_proxy(proxy: Proxy, args: Args, kwargs: Keywords) -> Any:
    real = proxy.example
    if type(real) is types.FunctionType:
        if real in INTRINSICS:
            return begin(heap.pin_object(proxy), args, kwargs)
        return _enter(proxy, args, kwargs)
    if (method := attributes.special(proxy, "__call__")) is not None:
        return begin(method, args, kwargs)
    if isinstance(real, type):
        if purity.is_followed(getattr(real, "__del__", None)) and not proxy.is_local:
            if not effects.waits(leaves(args, kwargs)):  # Each call must have one to finalise.
                return natives.run(proxy, args, kwargs, Purity.UNKNOWN)
        if objects.can_construct(real):
            return objects.construct(proxy, args, kwargs)
        return _natively(proxy, args, kwargs, Purity.PURE)
    if isinstance(real, functools.partial):
        function, first, named = (attributes.get(proxy, x) for x in ("func", "args", "keywords"))
        return begin(
            function, [*containers.opened(first), *args], containers.opened(named) | kwargs
        )
    if not callable(real):
        raise TypeError(f"{type(real).__name__!r} object is not callable")
    return _of_library(proxy, args, kwargs)


# Python functions


class _Default(NamedTuple):
    attribute: str
    key: int | str


@functools.lru_cache(1024)
def _binder(code: types.CodeType, defaults: int, keywords: tuple[str, ...]) -> Callable[..., Any]:
    """A function with the same parameters, which gives their values, or Python's own error."""
    names = [name if name.isidentifier() else "_" for name in code.co_varnames]
    count, only = code.co_argcount, code.co_posonlyargcount
    end = count + code.co_kwonlyargcount
    rest = iter(names[end:])
    star = next(rest) if code.co_flags & inspect.CO_VARARGS else ""
    stars = [next(rest)] if code.co_flags & inspect.CO_VARKEYWORDS else []
    spelled = [*names[:only], *["/"] * bool(only), *names[only:count]]
    spelled += [f"*{star}"] * bool(star or end > count) + names[count:end]
    values = ", ".join([*names[:end], *filter(None, [star]), *stars])
    function = eval(f"lambda {', '.join(spelled + [f'**{x}' for x in stars])}: [{values}]", {})
    function.__defaults__ = tuple(_Default("__defaults__", k) for k in range(-defaults, 0))
    function.__kwdefaults__ = {name: _Default("__kwdefaults__", name) for name in keywords}
    function.__qualname__ = code.co_qualname
    return function  # type: ignore[no-any-return]


def _enter(proxy: Proxy, args: Args, kwargs: Keywords) -> Any:
    function = proxy.example
    code, cells = function.__code__, _guarded_cells(proxy)
    if (wrapper := vars(function).get("_opc_inlines")) and wrapper() is function:
        return begin(attributes.get(proxy, "__wrapped__"), args, kwargs)
    if code is _IN_ERRSTATE:
        with np.errstate(all="ignore"):
            return call(attributes.get(proxy, "__wrapped__"), *args, **kwargs)
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise TraceError(f"{code.co_name} is async, which opc cannot follow; jit what it calls")
    is_generator = code.co_flags & inspect.CO_GENERATOR
    is_escaping = is_generator and session().makes_escaping()
    if code is _MAKES_MANAGER and purity.is_library(function.__wrapped__):
        return natives.run(proxy, args, kwargs, Purity.UNKNOWN)
    if function in natives.MANAGING and type(args[0]) is Proxy and not args[0].is_local:
        return natives.run(proxy, args, kwargs, Purity.UNKNOWN)  # Its generator is the script's.
    if code is _DISPATCH or (is_escaping and not effects.waits(leaves(proxy, args, kwargs))):
        return natives.run(proxy, args, kwargs, Purity.LIBRARY)
    bind = _binder(code, len(function.__defaults__ or ()), tuple(function.__kwdefaults__ or ()))
    values = [_default(proxy, x) if type(x) is _Default else x for x in bind(*args, **kwargs)]
    frame = Frame(code, function.__globals__, values, cells)
    if not is_generator:
        return frame
    generator = _made(machine.generator(frame))
    session().control.iterators.frames[generator] = frame
    return generator


_IN_ERRSTATE = np.errstate()(print).__code__
_MAKES_MANAGER = np.printoptions.__code__
_DISPATCH = functools.singledispatch(print).dispatch.__code__
"""It only looks a function up, but has a cache of its own."""


def _default(proxy: Proxy, default: _Default) -> Any:
    if proxy.is_local:
        return heap.adopt(getattr(proxy.example, default.attribute)[default.key])
    recorder, source = session().recorder, f"a default of {proxy.source}"
    found = recorder.call(_default_of, proxy.operand, *default)
    # It is compiled in until it changes, as `axis=-1` and `power=2.0` had better be.
    value, history = found.example, session().parameters.history
    is_data = type(value) in (int, float, complex) and history.varying(found.key, [hash(value)])
    if type(value) in PLAIN and not is_data:
        return recorder.guard_value(found, source)
    return heap.observe(found, source)


def _default_of(function: Any, attribute: str, key: Any) -> Any:
    return getattr(function, attribute)[key]


def _guarded_cells(proxy: Proxy) -> list[Any]:
    """A function from outside need not stay the same object, but its code and globals must."""
    s, function = session(), proxy.example
    cells = function.__closure__ or ()
    if proxy.is_local:
        return [s.heap.proxies.get(id(cell), cell) for cell in cells]
    heap.read(f"the code of {proxy.source}", getattr, proxy.operand, "__code__")
    if type(register := proxy.operand) is not Register:
        return [heap.constant(cell, "a cell") for cell in cells]
    if register not in s.heap.closures:
        derive = s.recorder.derive
        scope = derive(getattr, register, "__globals__")
        s.recorder.guard(scope, Check.IS, function.__globals__, proxy.source)
        closure = derive(getattr, register, "__closure__")
        found = (derive(tuple.__getitem__, closure, k) for k in range(len(cells)))
        s.heap.closures[register] = [heap.observe(cell, proxy.source) for cell in found]
    return s.heap.closures[register]


# Libraries


def _of_library(function: Any, args: Args, kwargs: Keywords) -> Any:
    real, receiver = example(function), args[0] if args else None
    kind, top = purity.of(real, type(example(receiver))), purity.package(real)
    if type(real) in purity.NATIVE_METHODS:
        if has_type(receiver, TracedArray) and real.__objclass__ is np.ndarray:
            return call(attributes.get(receiver, real.__name__), *args[1:], **kwargs)
        if containers.is_container(receiver, (*purity.CONTAINERS, tuple)):
            return containers.method(real, args[0], args[1:], kwargs)
    if real is list and len(args) == 1 and (found := aggregates.collected(args[0])) is not None:
        return found
    if kind is Purity.STRUCTURAL or _works_on_own(real, receiver):
        result = _structural(function, args, kwargs)
        return _made(result, args) if isinstance(function, type) else result
    if kind is Purity.TRACING:
        is_elementwise = real.__module__.endswith(".elementwise")
        return lifting.traced(real, args, kwargs, are_operands=is_elementwise, gives_views=True)
    if kind is Purity.DRAW:
        if (drawn := session().generators.call(real, args, kwargs)) is not NotImplemented:
            return drawn
    if kind is Purity.PURE:
        args = natives.listed(args)
        if top in ("numpy", "ml_dtypes") and type(function) is not Proxy and not _is_error(real):
            return numpy_calls.call_numpy(function, args, kwargs)
    is_mixin = top == "collections" and type(real) is types.FunctionType
    if is_mixin and (
        is_instance(receiver) or parts(receiver) is not None or has_type(example(receiver), type)
    ):
        return _enter(heap.constant(real), args, kwargs)
    if purity.name_of(real) == "__getattr__" and has_type(example(receiver), dict):
        return _enter(heap.constant(real), args, kwargs)
    return _natively(function, args, kwargs, kind)


_CONVERTING = purity.words("json re string textwrap struct")
"""These packages turn values into text or bytes, which can wait until the program has run."""


def _is_error(real: Any) -> bool:
    return isinstance(real, type) and issubclass(real, BaseException)


def _natively(function: Any, args: Args, kwargs: Keywords, kind: Purity) -> Any:
    s, real, given = session(), example(function), list(leaves(function, args, kwargs))
    top, is_error = purity.package(real), _is_error(real)
    can_wait = top in _CONVERTING or getattr(real, "__objclass__", None) is str or is_error
    if top in ("math", "cmath") and (through := conversions.of_math(real, args)):
        return lifting.traced(real, args, kwargs, are_operands=True, through=through)
    tracers = [x for x in given if has_type(x, TracedArray) and not has_type(x, Computed)]
    if tracers and (known := special.for_function(real)):
        return lifting.traced(real, args, kwargs, through=functools.partial(record, known))
    if tracers and not can_wait and kind is not Purity.OUTPUT:
        s.trace.wanted = [x.value.ssa for x in tracers]
        s.escalate(only_for_all=True)
        return _into_library(function, args, kwargs, kind)
    if (
        top in ("math", "cmath")
        and given
        and all(type(x) in (SymbolicInt, SymbolicFloat) for x in given if x is not real)
    ):
        return real(*args, **kwargs)  # It takes their values, and so guards them.
    result = natives.run(function, args, kwargs, kind)
    if is_error and type(result) is Late:
        result.kind = real
    return result


def _into_library(function: Any, args: Args, kwargs: Keywords, kind: Purity) -> Any:
    """A library's Python code that computes is followed too, if it is given traced arrays."""
    real = example(function)
    if is_opcs(real) and type(real) is types.FunctionType:
        return real(*args, **kwargs)  # It knows best why it takes no traced array.
    if real is math.fsum:
        return _enter(heap.constant(plain_builtins.exact_sum), args, kwargs)
    if type(real) is np.vectorize:
        session().escalate(can_pin=True)
        raise TraceError(
            "np.vectorize calls Python on each element, and an array has no values while it is "
            "traced; write np.array([f(v) for v in x]), which compiles, or use opc.vmap"
        )
    if kind in (Purity.PURE, Purity.LIBRARY):
        if type(real) is types.FunctionType:
            return _enter(function if function is not real else heap.constant(real), args, kwargs)
        if isinstance(real, type) and tree.is_python_class(real) and objects.can_construct(real):
            return objects.construct(function, args, kwargs)
        if (
            type(method := _native.find_in_class(type(real), "__call__", None))
            is types.FunctionType
        ):
            return _enter(heap.constant(method), [function, *args], kwargs)
    raise TraceError(
        f"{purity.name_of(real)} is native code, and an array has no values to give it while it is "
        "traced; use the NumPy or opc functions that docs/functions.md lists, or call it outside "
        "the jitted function or through opc.external"
    )


def _works_on_own(function: Any, receiver: Any) -> bool:
    """Whether it is a method, or as good as one, of a container that the function has made."""
    if has_type(receiver, (Proxy, np.ufunc, *TRACED, *ATOMS)):
        return purity.name_of(function) == "fromkeys"
    if type(function) in purity.NATIVE_METHODS or purity.package(function) in ("heapq", "bisect"):
        return True
    is_view = purity.package(receiver) in ("opc", "collections")
    return is_view and purity.home(function) == "collections.abc"


_TAKE_MAPPINGS = purity.words("dict OrderedDict defaultdict update __init__ __ior__")
_TAKE_KEYS = purity.words("get pop setdefault add discard remove")
_TAKE_CALLBACKS = purity.words(
    "map filter reduce sort accumulate starmap takewhile dropwhile filterfalse groupby tree_map"
)


def _structural(function: Any, args: Args, kwargs: Keywords) -> Any:
    if is_opcs(function):
        return function(*args, **kwargs)
    if type(function) is Proxy:  # Such as an `itemgetter` from outside.
        function = heap.pin_object(function)
    name = purity.name_of(function)
    if isinstance(function, type) and function is not slice:
        is_escaping = session().makes_escaping() and issubclass(function, Iterator)
        if is_escaping and not effects.waits(leaves(args, kwargs)):
            return natives.run(function, args, kwargs, Purity.LIBRARY)
        if any(type(x) is Late for x in args):
            return natives.run(function, args, kwargs, Purity.PURE)
    if purity.home(function).startswith(purity.TREE_MODULES):
        args = [containers.nested(x) for x in args]
    if name in _TAKE_MAPPINGS:
        args = [containers.as_mapping(x) for x in args]
    if name in _TAKE_CALLBACKS:
        args, kwargs = intrinsics.callbacks(list(args)), intrinsics.callbacks(dict(kwargs))
    if name in _TAKE_KEYS and len(args) > 1 and has_type(args[0], dict | set):
        args = [args[0], containers.key_of(args[1]), *args[2:]]
    if function is collections.deque:  # Its `maxlen` must be an int itself.
        args, kwargs = (
            [*args[:1], *map(heap.pin, args[1:])],
            {k: heap.pin(x) for k, x in kwargs.items()},
        )
    return resolved(heap.adopt(function(*args, **kwargs)))
