"""What the function reads from outside: each value gets a step, a guard and a proxy."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from opc.compiler.frontends.python.constants import is_constant
from opc.compiler.frontends.python.interpreter import arrays, purity
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    MISSING,
    PLAIN,
    TRACED,
    Late,
    Memory,
    Proxy,
    View,
    example,
    has_type,
    is_opcs,
    is_routine,
    leaves,
    parts,
    rebuilt,
    resolved,
    session,
)
from opc.compiler.frontends.python.scalars import Symbolic
from opc.runtime import _native
from opc.runtime.calls.script import Action, Check

if TYPE_CHECKING:
    from opc.compiler.frontends.python.interpreter.effects import Deferred, LateRead, Mark

NUMBERS = int, float, complex, np.number, np.bool_


@dataclass
class Heap:
    proxies: dict[int, Proxy] = field(default_factory=dict)
    """By the id of the object, so that one object has one proxy."""
    reads: dict[Hashable, Any] = field(default_factory=dict)
    """Those since the last effect that could have changed them."""
    closures: dict[Register, list[Any]] = field(default_factory=dict)
    overlays: dict[int, Any] = field(default_factory=dict)
    """How each object will differ once the deferred writes are done, by its id."""
    deferred: list[Deferred] = field(default_factory=list)
    late_reads: list[LateRead] = field(default_factory=list)
    table: Late | None = None
    """The dict that has the results of the calls in compiled loops."""
    locked: dict[int, Mark] = field(default_factory=dict)
    """What had been written when each lock was first taken, by the lock's id."""
    unsettled: set[int] = field(default_factory=set)
    """The objects that a deferred call changes in a way that no overlay shows."""
    written: set[type] = field(default_factory=set)
    """The classes of the objects that have had an overlay."""
    owners: dict[int, Proxy] = field(default_factory=dict)
    """The objects whose attributes have had one, by the id of each one's dict."""
    classes: set[type] = field(default_factory=set)
    """Those whose attributes have been counted."""
    distinct: int = 0
    """How many objects have been guarded to be distinct."""


def guard_distinct() -> None:
    """An overlay is seen only through its own proxy, so no other may turn out to be that object."""
    heap, recorder = session().heap, session().recorder
    similar = (x for x in heap.proxies.values() if type(x.example) in heap.written)
    operands = [x.operand for x in similar if not x.is_fresh and not x.is_local]
    dicts = (x for x in heap.proxies.values() if type(x.example) is dict and not x.is_fresh)
    if heap.owners and (found := [x.operand for x in dicts if type(x.operand) is Register]):
        # One of them could be an object's `vars`.
        owners = (x for key, x in heap.owners.items() if key not in heap.proxies)
        operands += found if dict not in heap.written else ()
        operands += (recorder.derive(vars, x.operand) for x in owners)
    if len(operands) > max(heap.distinct, 1) and any(type(x) is Register for x in operands):
        heap.distinct = len(operands)
        outcome = recorder.derive(_native.are_distinct, *operands)
        recorder.guard_value(outcome, "which of its objects are one and the same")


def read(source: str, function: Callable[..., Any], *operands: Any) -> Any:
    """An attribute or an item, which stays the same until the next effect."""
    s, key = session(), (function, *(x if type(x) is str else id(x) for x in operands))
    if key not in s.heap.reads:
        value = observe(s.recorder.call(function, *operands), source)
        s.heap.reads[key] = value, operands  # Held, so that no other takes their ids.
    return resolved(s.heap.reads[key][0])


def observe(
    register: Register, source: str, *, is_read: bool = True, is_fresh: bool = False
) -> Any:
    """The value of a step. What is no data is guarded, as is the class of what is.

    `is_read` tells what was found from what was computed: a computed string is data too.
    """
    s, value = session(), register.example
    recorder, kind = s.recorder, type(value)
    if value is None or kind is bool or value is MISSING or value is NotImplemented or value is ...:
        recorder.guard(register, Check.IS, value, source)
        return value
    if has_type(value, NUMBERS) or (kind in (str, bytes) and not is_read):
        if register.is_frozen or not hasattr(value, "__dict__"):
            _note(source, is_read)
            recorder.guard(register, Check.TYPE, kind, f"the type of {source}")
            return value if register.is_frozen else Proxy(value, register, source)
    if kind is types.CodeType or is_routine(value):
        is_bound = kind is types.BuiltinFunctionType and isinstance(value.__self__, type)
        recorder.guard(register, Check.EQUAL if is_bound else Check.IS, value, source)
        return value
    if has_type(value, ATOMS) and not hasattr(value, "__dict__"):
        return recorder.guard_value(register, source)
    if kind is slice:
        recorder.guard(register, Check.TYPE, kind, f"the type of {source}")
        ends = ((recorder.derive(getattr, register, x), x) for x in ("start", "stop", "step"))
        return slice(*(observe(end, f"{source}.{name}") for end, name in ends))
    if kind in (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType):
        return _method(register, source)
    known = s.heap.proxies.get(id(value))
    if known is not None and not known.is_local and not _is_kept_apart(known):
        recorder.guard(register, Check.IS, known.operand, f"whether {source} is {known.source}")
        return resolved(known)
    if has_type(value, types.ModuleType | type):
        recorder.guard(register, Check.IS, value, source)
        return constant(value, source)
    if arrays.is_any_array(value):
        return _array(register, source, is_read=is_read, is_fresh=is_fresh)
    if is_opcs(value):
        s.handles[id(value)] = _guard_identity(register, source)
        return value
    recorder.guard(register, Check.TYPE, kind, f"the type of {source}")
    _guard_absences(kind)
    return remember(Proxy(value, register, source, is_fresh=is_fresh))


def _is_kept_apart(known: Proxy) -> bool:
    """An array from outside may be an argument too, and yet be needed as a real one."""
    s = session()
    is_argument = arrays.is_any_array(known.example) and type(known.operand) is Register
    if not (is_argument and s.frames and known.operand in s.recorder.roots):
        return False
    s.also_arguments.add(s.site)
    return s.site in s.choices.apart


def _guard_absences(kind: type) -> None:
    """The trace relies on what a user's class lacks too, such as a `__bool__` or a property."""
    s = session()
    for base in kind.__mro__:
        if base not in s.heap.classes and not purity.is_library(base):
            s.heap.classes.add(base)
            # A new one comes last, so these two see it for less than all the names would cost.
            newest = s.recorder.call(next, s.recorder.derive(reversed, vars(base)))
            for step in (newest, s.recorder.call(len, vars(base))):
                s.recorder.guard_value(step, f"which attributes {base.__name__} has")


def _note(source: str, is_read: bool) -> None:
    if is_read and not source.endswith(")"):
        session().note("reads", source)


def _guard_identity(register: Register, source: str) -> Register:
    recorder = session().recorder
    if not register.is_frozen:
        recorder.guard(register, Check.IS, recorder.weakly(register.example), source)
    return register


def _method(register: Register, source: str) -> Any:
    """As a function and its first argument, each with its own guards."""
    recorder, method = session().recorder, register.example
    recorder.guard(register, Check.TYPE, type(method), f"the type of {source}")
    owner = source.rpartition(".")[0] or f"{source}.__self__"
    receiver = observe(recorder.derive(getattr, register, "__self__"), owner)
    if type(method) is types.MethodType:
        function = observe(recorder.derive(getattr, register, "__func__"), source)
    else:
        name = recorder.guard_value(recorder.derive(getattr, register, "__name__"), source)
        bases = type(method.__self__).__mro__
        found = (vars(base).get(name) for base in bases)
        function = next((x for x in found if type(x) in purity.NATIVE_METHODS), None)
        if function is None:  # Such as pybind11's, whose receiver is the binding itself.
            recorder.guard(register, Check.EQUAL, method, source)
            return method
    return types.MethodType(function, receiver)


def _array(register: Register, source: str, *, is_read: bool, is_fresh: bool) -> Any:
    s, value = session(), register.example
    if is_constant(value) or (register.is_frozen and isinstance(value, np.ndarray)):
        s.note("reads" if s.is_snapshot else "compiles in", source)
        is_private = s.is_repeating and not is_constant(value)
        proxy = Proxy(value.copy("K") if is_private else value, None, source)
        proxy.is_fresh, proxy.memory = is_fresh or is_private, Memory(proxy)
        s.handles[id(proxy.example)] = _guard_identity(register, source)
        return resolved(s.heap.proxies.setdefault(id(value), proxy))
    _note(source, is_read)
    s.recorder.guard(register, Check.TYPE, type(value), f"the type of {source}")
    proxy = remember(Proxy(value, register, source, is_fresh=is_fresh))
    return arrays.meet(proxy, may_trace=is_read)


def remember(proxy: Proxy) -> Proxy:
    session().heap.proxies[id(proxy.example)] = proxy
    return proxy


def constant(value: Any, source: str = "") -> Proxy:
    """An object from outside that is the same one on each call, such as a module."""
    known = session().heap.proxies.get(id(value))
    if known is not None:
        return known
    source = source or getattr(value, "__name__", "")
    return remember(Proxy(value, value, source, is_fresh=False))


def held(value: Any) -> Any:
    """A user's function or object that one of opc's holds, and that may come from outside."""
    if has_type(value, (Proxy, *TRACED, *ATOMS)) or is_routine(value) or is_opcs(value):
        return value
    if any(has_type(x, (Proxy, *TRACED)) for x in leaves(value)) or (
        type(value) is tuple and not any(True for _ in leaves(value))
    ):
        return value
    recorder = session().recorder
    if type(register := recorder.weakly(value)) is not Register:
        register = recorder.act(Action.COPY_OF, value)
    return observe(register, purity.name_of(getattr(value, "func", value)))


_AS_THEY_ARE: tuple[type, ...] = (
    *ATOMS,
    *TRACED,
    *(Proxy, BaseException, Iterator, types.CellType, types.BuiltinFunctionType, slice),
    *(property, classmethod, staticmethod, functools.partial, types.MethodType),
    *(type({}.keys()), type({}.values()), type({}.items())),
    *(operator.itemgetter, types.MemberDescriptorType, types.GetSetDescriptorType),
)


def adopt(value: Any) -> Any:
    """A value that was found in, or made by, something that only the trace has."""
    if type(value) in PLAIN or has_type(value, _AS_THEY_ARE) or parts(value) is not None:
        return value
    if (known := session().heap.proxies.get(id(value))) is not None:
        return resolved(known)
    if is_routine(value) or is_opcs(value):
        return value
    if has_type(value, types.ModuleType | type):
        return constant(value)
    proxy = Proxy(value, source=getattr(value, "__name__", ""))
    if isinstance(value, np.ndarray):
        proxy.memory = Memory(proxy)
        return proxy
    return remember(proxy)


def adopt_result(value: Any, given: Sequence[Any], again: Callable[[], Any]) -> Any:
    """What a native call made from the values `given`. `again` repeats the call."""
    if type(value) in PLAIN:
        return value
    if (same := next((x for x in given if example(x) is value), None)) is not None:
        return resolved(same)
    if has_type(value, tuple | list) and any(type(x) not in PLAIN for x in value):
        positions = iter(range(len(value)))
        return rebuilt(value, lambda x: adopt_result(x, given, item_of(again, next(positions))))
    if type(value) is dict:
        return rebuilt(value, adopt)
    is_cursor = has_type(value, np.flatiter | np.nditer)
    return as_view(Proxy(value) if is_cursor else adopt(value), given, again)


def item_of(again: Callable[[], Any], position: int) -> Callable[[], Any]:
    return lambda: again()[position]


def as_view(value: Any, given: Iterable[Any], again: Callable[[], Any]) -> Any:
    """Notes it if a new value shares the memory of one of those that it was made from."""
    if type(value) is not Proxy or not has_type(value.example, _VIEWS):
        return value
    for x in given:
        if type(x) is Proxy and x.memory and x is not value and _shares(value.example, x):
            value.memory, value.is_fresh = x.memory, x.is_fresh
            value.view = View(again, x.memory.version)
            x.memory.views.append(value)
            x.memory.has_script_views |= not value.is_local
            break
    return value


_VIEWS = np.ndarray, np.flatiter, np.nditer, memoryview


def _shares(view: Any, owner: Proxy) -> bool:
    assert owner.memory is not None
    wholes = owner.memory.owner.example, *(x for x, _ in owner.memory.copies.values())
    if not isinstance(view, np.ndarray):
        return True
    return any(isinstance(x, np.ndarray) and np.may_share_memory(view, x) for x in wholes)


def pin(value: Any) -> Any:
    """The value itself, where Python needs it now. The script then guards it."""
    value = resolved(value)
    if type(value) is Late:
        raise value.refuse()
    if has_type(value, Symbolic):
        return value.specialise()
    if type(value) is Proxy and has_type(value.example, ATOMS):
        return session().recorder.guard_value(value.operand, f"the value of {value.source}")
    return value


def pin_object(proxy: Proxy) -> Any:
    """The real object, for native code that only looks at which one it is."""
    if type(proxy.operand) is Register:
        _guard_identity(proxy.operand, proxy.source)
    return proxy.example
