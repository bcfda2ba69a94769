"""Native calls that the program has no part in, and writes to the state outside.

Each is one of three things. It is **folded** if it is pure and its arguments are constants. It is
**immediate**, a step before the program, if the trace needs its value. Otherwise it is **deferred**
until the program has run, so that a call which is refused has not done it. A deferred one becomes
immediate when a later effect could see it; if it waits for the program, so must that effect.
"""

from __future__ import annotations

import collections
import copy
import functools
import gc
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.interpreter import heap, purity
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.recorder import Register, example_of
from opc.compiler.frontends.python.interpreter.values import (
    PLAIN,
    TRACED,
    Late,
    Proxy,
    call,
    example,
    has_type,
    is_host_array,
    is_instance,
    leaves,
    rebuilt,
    resolved,
    session,
)
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime import limits
from opc.runtime.errors import TraceError
from opc.runtime.types.arrays import is_on_device

WORLD = 0
"""In place of an object's id: the terminal, files, and whatever else effects may share."""

_MOST_REACHED = 100_000


@dataclass(eq=False)
class Deferred:
    function: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    touches: frozenset[int] = frozenset()
    """The ids of the objects that it reads or writes."""
    result: Late | None = None
    is_effect: bool = True
    is_certain: bool = field(default_factory=lambda: session().is_certain())
    """The plain function would do it even if a kernel raised."""
    stack: list[Any] = field(default_factory=lambda: session().stack())

    @property
    def needs(self) -> list[SSAValue]:
        return needs_of(leaves(self.args, self.kwargs))

    @property
    def must_wait(self) -> bool:
        return self.result is not None or waits(leaves(self.args, self.kwargs))


def waits(values: Iterable[Any]) -> bool:
    return any(has_type(x, (TracedArray, Late)) for x in values)


def needs_of(values: Iterable[Any]) -> list[SSAValue]:
    needs: list[SSAValue] = []
    for x in values:
        if has_type(x, TracedArray):
            needs.append(x.value.ssa)
        needs += x.needs if type(x) is Late else ()
    return needs


def write(owner: Proxy, namespace: Any, what: str, function: Any, *args: Any) -> None:
    """Defers a write whose outcome the caller has put in the overlay of `namespace`."""
    s = session()
    if not owner.is_fresh:
        s.allow_effect(f"writes {what}")
    if has_type(owner.example, list | dict) and owner.operand is not owner.example:
        s.need_references()
    s.heap.written.add(type(owner.example))
    s.heap.deferred.append(Deferred(function, args, {}, frozenset([id(namespace)])))


def show(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Defers output whose arguments cannot change, and whose result is None."""
    session().allow_effect(f"calls {purity.name_of(function)}")
    touches = frozenset([WORLD, *reach(leaves(kwargs))])
    session().heap.deferred.append(Deferred(function, args, kwargs, touches))


def reach(
    values: Iterable[Any], *, through_code: bool = False, is_shallow: bool = False
) -> dict[int, Any]:
    """The objects from outside that native code could get at from these, by their ids."""
    found: dict[int, Any] = {}
    pending = [x.example for x in values if type(x) is Proxy]
    if is_shallow:
        return {id(x): x for x in (*pending, *gc.get_referents(*pending)) if type(x) not in PLAIN}
    while pending and len(found) < _MOST_REACHED:
        if type(x := pending.pop()) in PLAIN or id(x) in found or has_type(x, (Proxy, *TRACED)):
            continue
        found[id(x)] = x
        if isinstance(x, types.ModuleType):
            found[id(vars(x))] = vars(x)
        elif isinstance(x, type | types.FunctionType):
            pending += _used_by(x, found) if through_code else ()
        elif not isinstance(x, types.CodeType | types.BuiltinFunctionType | np.ndarray):
            pending += [*gc.get_referents(x), getattr(x, "__dict__", None)]
    return found


def _used_by(code: type | types.FunctionType, found: dict[int, Any]) -> list[Any]:
    if isinstance(code, type):
        return [] if purity.is_library(code) else [*vars(code).values(), *code.__bases__]
    held = [*(code.__closure__ or ()), code.__defaults__]
    if purity.is_library(code):
        return held
    found[id(code.__globals__)] = code.__globals__
    return [*held, *map(code.__globals__.get, code.__code__.co_names)]


def flush(touched: Iterable[int], *, everything: bool = False) -> list[Deferred]:
    """Makes immediate what is deferred and touches these. Gives whatever there has to wait."""
    h = session().heap
    needed = _related(h.deferred, set(touched))
    if blocking := [entry for entry in needed if entry.must_wait]:
        return blocking
    if everything:
        waiting = {key for entry in h.deferred if entry.must_wait for key in entry.touches}
        held_back = _related(h.deferred, waiting)
        needed = [x for x in h.deferred if x not in held_back and not x.must_wait]
    h.deferred[:] = (entry for entry in h.deferred if entry not in needed)
    for entry in needed:
        for key in entry.touches:
            h.overlays.pop(key, None)
            h.overlays.pop(~key, None)
    for entry in needed:
        _immediate(entry.function, entry.args, entry.kwargs, written=entry.args[:1])
    return []


def _related(deferred: Sequence[Deferred], touched: set[int]) -> list[Deferred]:
    while True:
        found = [entry for entry in deferred if not touched.isdisjoint(entry.touches)]
        more = {key for entry in found for key in entry.touches}
        if more <= touched:
            return found
        touched = touched | more


def native(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], kind: Purity, what: str = ""
) -> Any:
    """Calls a function on values of the script's, or with traced ones, after the program."""
    s, real = session(), example(function)
    if kind is Purity.PURE:
        args = [_listed(x) for x in args]
    given = list(leaves(function, args, kwargs))
    written = [resolved(x) for x in _written(real, args, kwargs, kind)]
    written = [x for x in written if type(x) is Proxy and not has_type(x.example, heap.NUMBERS)]
    written = [x for x in written if not has_type(x.example, str | bytes | tuple | frozenset)]
    if _is_foldable(function, args, given, written, kind):
        return _fold(function, args, kwargs, given, written)
    what = what or _describe(function, args)
    runs_code = kind in (Purity.LIBRARY, Purity.UNKNOWN) or any(map(_has_code, given))
    runs_code = runs_code and not _is_shallow(real)
    is_effect = kind is not Purity.PURE or runs_code or bool(written)
    if _is_visible(real, args, written, kind):
        s.allow_effect(f"calls {what}")
    is_outward = kind in (Purity.OUTPUT, Purity.UNKNOWN) and not _is_contained(real, args)
    is_shallow = _is_shallow(real)
    reached = reach(given, through_code=runs_code, is_shallow=is_shallow)
    if waits(given) or not s.heap.unsettled.isdisjoint(reached):
        needs = needs_of(given)
    elif is_shallow:
        needs = [value for entry in flush([id(example(args[0]))]) for value in entry.needs] or None
    else:
        needs = _make_way(given, reached, is_outward, runs_code)
    if needs is not None:
        changed = reach(written) if not runs_code else reached if kind is not Purity.OUTPUT else {}
        touches = frozenset([*reached, *[WORLD] * is_outward])
        s.heap.unsettled.update(changed)
        return _defer(Deferred(function, args, kwargs, touches, None, is_effect), what, needs)
    if not is_effect:
        operands = [operand_of(x, escapes=False) for x in (function, *args)]
        keywords = {name: operand_of(x, escapes=False) for name, x in kwargs.items()}
        register = _step(operands, keywords)
    else:
        changed = (
            reach(given, through_code=True)
            if runs_code
            else {id(x.example): x.example for x in written}
        )
        register = _immediate(
            function, args, kwargs, written, changed if kind is not Purity.OUTPUT else {}, kind
        )
    is_fresh = kind is Purity.DRAW or (kind is Purity.PURE and not written) or s.is_snapshot
    is_fresh = is_fresh and id(register.example) not in reached
    is_found = kind in (Purity.DRAW, Purity.UNKNOWN) or id(register.example) in reached
    again = functools.partial(call, function, *args, **kwargs)
    return _result(register, what, given, again, is_fresh=is_fresh, is_found=is_found)


def _is_shallow(function: Any) -> bool:
    """Whether it is a container's method that does not look into the items."""
    is_method = getattr(function, "__objclass__", None) in (list, tuple, dict, collections.deque)
    return is_method and function.__name__ in _SHALLOW


_SHALLOW = purity.words(
    "__len__ __getitem__ __setitem__ __delitem__ append appendleft insert pop popleft clear copy "
    "reverse rotate"
)


def _make_way(
    given: Sequence[Any], reached: dict[int, Any], is_outward: bool, runs_code: bool
) -> list[SSAValue] | None:
    """Does what a call must come after. If that has to wait, gives the values that it waits for."""
    s = session()
    while s.heap.deferred:
        count = len(s.heap.deferred)
        if blocking := flush([*reached, *[WORLD] * is_outward], everything=runs_code):
            return [value for entry in blocking for value in entry.needs]
        if len(s.heap.deferred) == count:
            break
        reached |= reach(given, through_code=runs_code)
    updated = [x for x in s.parameters.holding(reached.values()) if x.is_updated]
    return [x.value.value.ssa for x in updated] or None


def _listed(value: Any) -> Any:
    """An iterator of the trace's, run to its end."""
    if type(value) in PLAIN or has_type(value, Proxy) or not has_type(value, Iterator):
        return value
    items = list(itertools.islice(value, limits.OPERATIONS * 10))
    limits.check_operations(len(items) // 10 + 1)
    return items


def _written(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], kind: Purity
) -> list[Any]:
    found = purity.written_by(function, args, kwargs)
    if kind is Purity.DRAW and purity.name_of(function) == "shuffle":
        found += [*args[1:], *kwargs.values()]
    return found


def _has_code(value: Any) -> bool:
    """Whether native code that is given it may call a user's Python."""
    if type(value) is not Proxy:
        return False
    held = value.example
    return isinstance(held, types.FunctionType | types.GeneratorType) or (
        is_instance(value) and not purity.is_library(type(held))
    )


def _is_contained(function: Any, args: Sequence[Any]) -> bool:
    """Whether an effect that opc does not know of can touch only what it is given."""
    receiver = example(args[0]) if args else None
    is_native_iterator = function is next and not isinstance(receiver, types.GeneratorType)
    is_inward = purity.package(receiver) in ("builtins", "itertools", "numpy", "collections")
    return (is_native_iterator and is_inward) or _is_lock(receiver)


def _is_lock(value: Any) -> bool:
    return purity.package(value) == "thread"


def _is_visible(function: Any, args: Sequence[Any], written: Sequence[Proxy], kind: Purity) -> bool:
    """Whether a Program, which runs none of this again, would differ from the function."""
    if any(not x.is_fresh for x in written):
        return True
    receiver = args[0] if args else None
    if function is next and type(receiver) is Proxy:
        return not receiver.is_fresh
    return kind not in (Purity.PURE, Purity.LIBRARY) and not _is_lock(example(receiver))


_SEEDED = {"default_rng", "RandomState", "Random", "Generator", "SeedSequence", "PCG64", "Philox"}


def _is_foldable(
    function: Any, args: Sequence[Any], given: Sequence[Any], written: Sequence[Proxy], kind: Purity
) -> bool:
    for x in given:
        if has_type(x, (Late, *TRACED)) or (type(x) is Proxy and (not x.is_local or _has_code(x))):
            return False
    for x in written:
        if not x.is_fresh or (x.memory and x.memory.has_script_views):
            return False
    receiver = function if type(function) is Proxy else args[0] if args else None
    is_own = type(receiver) is Proxy and not is_host_array(receiver)
    if kind is Purity.DRAW and purity.name_of(function) in _SEEDED:
        return receiver is not None
    return kind is Purity.PURE or (is_own and kind in (Purity.LIBRARY, Purity.DRAW))


def real(value: Any) -> Any:
    """A constant, with the objects in place of their local proxies."""
    value = resolved(value)
    if type(value) is Proxy:
        return value.example
    if type(value) in PLAIN or not any(type(x) is Proxy for x in leaves(value)):
        return value
    return rebuilt(value, real) or value


def _fold(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    given: Sequence[Any],
    written: Sequence[Proxy],
) -> Any:
    for x in written:
        if x.memory:
            x.memory.copies.clear()
    callee, values, keywords = real(function), real(list(args)), real(dict(kwargs))
    with context.active(None):
        value = callee(*(values or ()), **(keywords or {}))
    return heap.adopt_result(value, given, functools.partial(call, function, *args, **kwargs))


def _describe(function: Any, args: Sequence[Any]) -> str:
    name, receiver = purity.name_of(example(function)), args[0] if args else None
    if type(function) is Proxy:
        return f"{function.source}()"
    if not has_type(receiver, Proxy):
        return f"{name}()"
    source = receiver.source if len(receiver.source) < 40 else "..."
    is_method = "." in getattr(function, "__qualname__", "")
    return f"{source}.{name}()" if is_method else f"{name}({source})"


def in_errstate(function: Any) -> Any:
    """`np.errstate` is folded, so a step that is inside one must bring it along."""
    outer = session().errstate
    changed = {name: value for name, value in np.geterr().items() if outer[name] != value}
    if not changed or has_type(function, (Register, Proxy)) or purity.package(function) == "opc":
        return function
    return np.errstate(**changed)(function)


def _step(
    operands: Sequence[Any], keywords: Mapping[str, Any], is_effect: bool = False
) -> Register:
    function = in_errstate(operands[0])
    return session().recorder.call(function, *operands[1:], keywords=keywords, is_effect=is_effect)


def _immediate(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    written: Sequence[Any],
    changed: Mapping[int, Any] = types.MappingProxyType({}),
    kind: Purity = Purity.PURE,
) -> Register:
    s, is_inert = session(), kind in (Purity.DRAW, Purity.OUTPUT)
    if any(isinstance(x, list | dict) for x in changed.values()):
        s.need_references()
    for x in written:
        operand_of(x)
    escape = not is_inert and (kind is not Purity.PURE or not any(map(is_host_array, written)))
    operands = [operand_of(x, escapes=escape) for x in (function, *args)]
    keywords = {name: operand_of(x, escapes=escape) for name, x in kwargs.items()}
    written = [x for x in map(resolved, written) if type(x) is Proxy]
    for x in written:
        if x.memory and x.memory.buffer:
            x.memory.buffer.is_written_by_host = True
    arrays = [*changed.values(), *(x.example for x in written)]
    exposed = s.parameters.holding(arrays + (s.yielded if function is next else []))
    s.before_effect()
    protected = [(x, x.register) for x in exposed if s.parameters.protect(x)]
    if s.recorder.key_for(operands) not in s.recorder.record:
        if s.is_repeating:
            raise TraceError(
                f"the backward pass came to {_describe(function, args)}, which the forward pass "
                "did not; move that call out of the function, and pass in its result"
            )
        s.undo += (_saved(x.example, operands, args) for x in written if not x.is_fresh)
    s.attempts.sets_errstate |= function is np.seterr
    if not is_inert or written:
        s.heap.reads.clear()
    try:
        return _step(operands, keywords, is_effect=True)
    finally:
        for binding, live in protected:
            if binding.register.example.tobytes() != live.example.tobytes():
                s.choices.settled.add(s.parameters.sites.get(binding.argument))


def _saved(target: Any, operands: Sequence[Any], args: Sequence[Any]) -> Callable[[], object]:
    """Gives what undoes a write that is about to happen, for a call that is then refused."""
    if isinstance(target, np.ndarray | list | bytearray):
        return functools.partial(
            target.__setitem__,
            ... if is_host_array(args[0]) or isinstance(target, np.ndarray) else slice(None),
            target.copy(),
        )
    if isinstance(target, dict | set | collections.deque):
        return functools.partial(replace_contents, target, copy.copy(target))
    name = example_of(operands[2]) if len(operands) > 2 else None
    if not isinstance(name, str):
        return lambda: None
    kind = type if isinstance(target, type) else object
    try:
        own = (
            vars(target)[name] if name in getattr(target, "__dict__", ()) or kind is type else None
        )
        old = own if own is not None else kind.__getattribute__(target, name)
    except (AttributeError, KeyError, ValueError):
        return functools.partial(kind.__delattr__, target, name)
    return functools.partial(kind.__setattr__, target, name, old)


def replace_contents(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(items)


def _result(
    register: Register,
    what: str,
    given: Sequence[Any],
    again: Callable[[], Any],
    *,
    is_fresh: bool,
    is_found: bool,
) -> Any:
    s, value = session(), register.example
    if is_fresh and has_type(value, tuple | list) and any(isinstance(x, np.ndarray) for x in value):
        recorder, positions = s.recorder, iter(range(len(value)))
        heap.observe(register, what, is_read=False, is_fresh=True)
        recorder.guard_value(recorder.derive(len, register), f"the length of {what}")

        def item(_: Any) -> Any:
            found = recorder.derive(type(value).__getitem__, register, k := next(positions))
            flags = {"is_fresh": True, "is_found": is_found}
            return _result(found, f"{what}[{k}]", given, heap.item_of(again, k), **flags)

        return rebuilt(value, item)
    is_text = type(value) in (str, bytes)
    is_new = id(value) not in s.heap.proxies
    found = heap.observe(register, what, is_read=is_found and not is_text, is_fresh=is_fresh)
    if is_found and not is_fresh:
        s.yielded += value if type(value) is tuple else [value]
    return heap.as_view(found, given, again) if is_new and not is_found else found


def _defer(entry: Deferred, what: str, needs: Sequence[SSAValue]) -> Late:
    s = session()
    if entry.is_effect and s.catches(Exception, exactly=False):
        raise TraceError(
            f"{what} has to wait for the compiled program, so the `except` around it could not "
            "handle its errors; move it out of the `try`"
        )
    is_direct = waits(leaves(entry.args, entry.kwargs))
    origin = "an array's values" if is_direct else "an earlier write or output of an array's values"
    entry.function = in_errstate(entry.function)
    entry.args, entry.kwargs = as_it_is_now(list(entry.args)), as_it_is_now(dict(entry.kwargs))
    entry.result = Late(what, needs, origin)
    s.heap.deferred.append(entry)
    return entry.result


def as_it_is_now(value: Any) -> Any:
    """A copy for a deferred call to read, which what the function does next leaves alone."""
    s, value = session(), resolved(value)
    if has_type(value, TracedArray):
        snapshot = Tracer(s.trace, value.value)
        s.results.snapshots[id(snapshot)] = snapshot
        snapshot.place.is_scalar = value.place.is_scalar
        return snapshot
    if is_host_array(value):
        copied = call(np.ndarray.copy, value, "K")
        s.results.snapshots[id(copied)] = copied
        return copied
    if type(value) in PLAIN or has_type(value, (Proxy, *TRACED)):
        return value
    copied = rebuilt(value, as_it_is_now)
    return value if copied is None else copied


def on_host(array: Any, is_scalar: bool) -> Any:
    """A result as the plain function would have had it."""
    array = array.numpy() if is_on_device(array) else array
    return array[()] if is_scalar else array
