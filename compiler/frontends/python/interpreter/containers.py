"""Lists, dicts and the like from outside. A write is deferred, and an overlay shows it meanwhile.

Nothing is guarded that the function does not ask for, so a list may grow with no new trace.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opc.compiler.frontends.python.interpreter import effects, heap, natives, purity, reach
from opc.compiler.frontends.python.interpreter.effects import Store
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.heap import pin
from opc.compiler.frontends.python.interpreter.purity import Purity, native_base
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    MISSING,
    PLAIN,
    Choice,
    Collected,
    Late,
    Proxy,
    call,
    has_type,
    is_own_iterator,
    is_present,
    leaves,
    rebuilt,
    resolved,
    session,
)
from opc.compiler.frontends.python.operands import Computed
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime import tree
from opc.runtime.errors import TraceError

SEQUENCES = list, tuple, collections.deque


def is_container(value: Any, kinds: Any = (*SEQUENCES, dict)) -> bool:
    """Whether it is a proxy of one."""
    return type(value) is Proxy and not value.is_local and has_type(value.example, kinds)


def key_of(key: Any) -> Any:
    """With each number and string in it known, so that the trace can look it up."""
    key = pin(key)
    return tuple(map(key_of, key)) if type(key) is tuple else key


def _varies(key: Any) -> bool:
    """Whether a number or a string in it is data."""
    found = leaves(key)
    return any(
        has_type(x, Symbolic) or (type(x) is Proxy and has_type(x.example, ATOMS)) for x in found
    )


@dataclass
class Entries:
    """The overlay of a dict, or of an object's attributes. `MISSING` stands for one deleted."""

    known: dict[Any, Any] = field(default_factory=dict)
    varying: list[tuple[Any, Any]] = field(default_factory=list)
    """Later writes, whose keys need not be guarded unless the dict is read again."""
    moved: set[Any] = field(default_factory=set)
    """The keys that have been deleted, and so have lost their places."""

    def settled(self) -> dict[Any, Any]:
        pending, self.varying = self.varying, []
        for key, value in pending:
            self.put(key_of(key), value)
        return self.known

    def put(self, key: Any, value: Any) -> None:
        if self.settled().get(key) is MISSING:
            del self.known[key]  # It comes back at the end.
        self.known[key] = value

    def store(
        self,
        key: Any,
        name: str,
        read: Callable[[], Any],
        *,
        is_deleted: bool = False,
        is_ordered: bool = False,
    ) -> Store | None:
        """Before a write in a body, after which the other paths must still see the old value."""
        s = session()
        if not s.trace.is_in_body:
            return None
        if is_deleted:
            raise TraceError(
                f"{name} cannot be deleted in a compiled loop or a traced branch; set it to None"
            )
        known = self.settled()
        stores = [x for x in s.control.settings if type(x) is Store and x.known is known]
        found = next((x for x in stores if x.key == key), None)
        if found is None:
            stores.append(found := Store(name, known[key] if key in known else read(), known, key))
        if is_ordered:
            found.check_order(stores)
        found.is_written.set(True)
        return found


def _key(namespace: Any) -> int:
    """An object's slots have an overlay apart from that of its items."""
    return id(namespace) if isinstance(namespace, dict | type) else ~id(namespace)


def entries(namespace: Any) -> Entries:
    return session().heap.overlays.setdefault(_key(namespace), Entries())  # type: ignore[no-any-return]


def written_entries(namespace: Any) -> Mapping[Any, Any]:
    overlay = session().heap.overlays.get(_key(namespace))
    return overlay.settled() if overlay else {}


def _factory(proxy: Proxy) -> Any:
    return heap.read(f"{proxy.source}.default_factory", getattr, proxy.operand, "default_factory")


class Dict(MutableMapping[Any, Any]):
    """A dict from outside, as the function sees it."""

    def __init__(self, proxy: Proxy, prefix: str | None = None) -> None:
        """With a `prefix`, its items are variables or attributes, and are named so."""
        self.proxy, self._prefix = proxy, prefix

    def _source(self, key: Any) -> str:
        return f"{self.proxy.source}[{key!r}]" if self._prefix is None else f"{self._prefix}{key}"

    def get(self, key: Any, default: Any = None) -> Any:
        proxy, written = self.proxy, written_entries(self.proxy.example)
        key = key_of(key) if written or not _varies(key) else key
        if written and key in written:
            found = resolved(written[key])
        elif id(proxy.example) in session().heap.unsettled:
            return natives.pure(dict.get, proxy, key, default)
        else:
            operands = proxy.operand, operand_of(key), MISSING
            found = heap.read(self._source(key), dict.get, *operands)
        return default if found is MISSING else found

    def __getitem__(self, key: Any) -> Any:
        if (found := self.get(key, MISSING)) is not MISSING:
            return found
        if isinstance(self.proxy.example, collections.defaultdict):
            if (factory := _factory(self.proxy)) is not None:
                self[key] = found = call(factory)
                return found
        elif hasattr(type(self.proxy.example), "__missing__"):
            return call(call(getattr, self.proxy, "__missing__"), key)
        raise KeyError(key_of(key))

    def __contains__(self, key: Any) -> bool:
        return bool(is_present(self.get(key, MISSING)))

    def __setitem__(self, key: Any, value: Any) -> None:
        overlay, store = entries(self.proxy.example), None
        if session().trace.is_in_body:
            key = key_of(key)
            name, are_items = self._source(key), self._prefix is None
            store = overlay.store(key, name, lambda: self.get(key, MISSING), is_ordered=are_items)
        if _varies(key):
            overlay.varying.append((key, value))
        else:
            overlay.put(key, value)
        self._write("__setitem__", key, value, store=store)

    def __delitem__(self, key: Any) -> None:
        if (key := key_of(key)) not in self:
            raise KeyError(key)
        overlay = entries(self.proxy.example)
        overlay.store(key, self._source(key), lambda: MISSING, is_deleted=True)
        overlay.settled().pop(key, None)
        overlay.known[key] = MISSING
        overlay.moved.add(key)
        self._write("__delitem__", key)

    def _write(self, name: str, key: Any, *value: Any, store: Store | None = None) -> None:
        proxy = self.proxy
        method = getattr(native_base(type(proxy.example)), name)
        effects.write(
            proxy, proxy.example, self._source(key), method, proxy, key, *value, store=store
        )

    def _keys(self) -> list[Any]:
        proxy, recorder = self.proxy, session().recorder
        if id(proxy.example) in session().heap.unsettled:
            raise natives.pure(tuple, proxy).refuse()
        iterate, what = native_base(type(proxy.example)).__iter__, f"the keys of {proxy.source}"
        found = recorder.call(tuple, recorder.derive(iterate, proxy.operand))
        if any(type(x) not in PLAIN for _, x in tree.leaves(found.example)):
            keys = list(map(key_of, items(heap.observe(found, what))))
        else:
            keys = list(recorder.guard_value(found, what))
        written, moved = written_entries(proxy.example), entries(proxy.example).moved
        for value in written.values():
            if type(value) is Choice and any(x is MISSING for x in value.options):
                value.refuse()
        kept = dict.fromkeys(key for key in keys if key not in moved)
        return [key for key in kept | dict(written) if written.get(key) is not MISSING]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys())

    def __reversed__(self) -> Iterator[Any]:
        return iter(self._keys()[::-1])

    def __len__(self) -> int:
        return len(self._keys())

    def popitem(self, last: bool = True) -> tuple[Any, Any]:
        if not (keys := self._keys()):
            raise KeyError("dictionary is empty")
        return keys[-last], self.pop(keys[-last])

    def pop(self, key: Any, *default: Any) -> Any:
        if (found := self.get(key, MISSING)) is MISSING:
            if default:
                return default[0]
            raise KeyError(key_of(key))
        del self[key]
        return found

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if (found := self.get(key, MISSING)) is MISSING:
            self[key] = found = default
        return found

    def copy(self) -> dict[Any, Any]:
        return opened(self.proxy)  # type: ignore[no-any-return]


_DICT_METHODS = purity.words(
    "get keys values items pop popitem setdefault update copy __getitem__ __setitem__ "
    "__delitem__ __contains__ __iter__ __reversed__"
)


@dataclass
class Items:
    """The overlay of a list or a deque."""

    appended: list[Any] = field(default_factory=list)
    assigned: list[tuple[Any, Any]] = field(default_factory=list)
    """These come before the appends."""
    shadow: Any = None
    """All of its items, once something has needed them and had to wait for the program."""


def _overlay(proxy: Proxy) -> Items | None:
    return session().heap.overlays.get(id(proxy.example))


def _real_length(proxy: Proxy) -> Any:
    length = native_base(type(proxy.example)).__len__
    return heap.read(f"len({proxy.source})", length, proxy.operand)


def _real_item(proxy: Proxy, index: Any) -> Any:
    getter = native_base(type(proxy.example)).__getitem__
    fields = getattr(proxy.example, "_fields", None) if type(index) is int else None
    source = f"{proxy.source}.{fields[index]}" if fields else f"{proxy.source}[{index!r}]"
    return heap.read(source, getter, proxy.operand, operand_of(index))


def _real_items(proxy: Proxy) -> list[Any]:
    return [_real_item(proxy, k) for k in range(pin(_real_length(proxy)))]


def max_length(deque: Proxy) -> Any:
    return pin(heap.read(f"{deque.source}.maxlen", getattr, deque.operand, "maxlen"))


def _shadow(proxy: Proxy) -> Any:
    overlay = session().heap.overlays.setdefault(id(proxy.example), Items())
    if overlay.shadow is None:
        shadow: Any = _real_items(proxy)
        if isinstance(proxy.example, collections.deque):
            shadow = collections.deque(shadow, max_length(proxy))
        for index, value in overlay.assigned:
            shadow[index] = value
        shadow.extend(overlay.appended)
        overlay.shadow = shadow
    return overlay.shadow


def _is_index(value: Any) -> bool:
    is_integer = isinstance(getattr(value, "example", value), int)
    return is_integer and not has_type(value, (bool, Computed))


def _holds_already(proxy: Proxy, index: Any, value: Any) -> bool:
    """`layers[0] += step` updates an array in place, and then puts it back where it was."""
    is_array = type(value := resolved(value)) is Tracer and not value.place.is_scalar
    if not is_array or type(index) is not int or id(proxy.example) in session().heap.unsettled:
        return False
    getter = native_base(type(proxy.example)).__getitem__
    return resolved(_sequence_method(proxy, getter, [index], {})) is value


def _sequence_method(proxy: Proxy, function: Any, args: Sequence[Any], kwargs: Any) -> Any:
    name, overlay = function.__name__, _overlay(proxy) or Items()
    if name == "__getitem__" and isinstance(args[0], Computed):
        args[0].specialise()
    is_conditional = session().trace.is_in_body and purity.written_by(function, [proxy], {})
    if is_conditional and name == "__setitem__" and _holds_already(proxy, *args):
        return None
    if is_conditional and name not in ("extend", "__iadd__"):
        session().lists.keep(proxy, args)
    elif is_conditional and (type(args[0]) in (list, tuple) or is_own_iterator(args[0])):
        for item in list(args[0]):
            call(type(proxy.example).append, proxy, item)
        return proxy if name == "__iadd__" else None
    if is_conditional or id(proxy.example) in session().heap.unsettled:
        found = natives.run(function, (proxy, *args), kwargs, Purity.PURE)
        return proxy if name == "__iadd__" else found
    if name in ("extend", "__iadd__") and len(args) == 1:
        if type(args[0]) in (Late, Collected):
            found = natives.run(function, (proxy, *args), kwargs, Purity.PURE)
            return proxy if name == "__iadd__" else found
        for item in list(call(iter, args[0])):
            _sequence_method(proxy, function.__objclass__.append, [item], {})
        return proxy if name == "__iadd__" else None
    if overlay.shadow is None:
        if (found := _by_overlay(proxy, overlay, function, args)) is not MISSING:
            return found
        if not effects.waits(leaves(args, kwargs)) and effects.flush([id(proxy.example)]) is None:
            if name == "__getitem__" and _is_index(args[0]):
                return _real_item(proxy, args[0])
            if name == "__len__":
                return _real_length(proxy)
            return natives.run(function, (proxy, *args), kwargs, Purity.PURE)
        s = session()
        if name == "__getitem__" and type(args[0]) is slice and s.site not in s.choices.opened:
            s.unopened.add(s.site)  # As for the mean of a history's end, which is only printed.
            return natives.run(function, (proxy, *args), kwargs, Purity.PURE)
    if isinstance(proxy.example, tuple):
        return call(function, tuple(_real_items(proxy)), *args, **kwargs)
    result = call(function, shadow := _shadow(proxy), *args, **kwargs)
    if purity.written_by(function, [proxy], {}):
        _write(proxy, effects.replace_contents, list(shadow))
    return proxy if result is shadow else result


def _write(proxy: Proxy, function: Any, *args: Any) -> None:
    effects.write(proxy, proxy.example, f"the items of {proxy.source}", function, proxy, *args)


def _by_overlay(proxy: Proxy, overlay: Items, function: Any, args: Sequence[Any]) -> Any:
    """What needs none of the other items; or else `MISSING`."""
    name, is_list = function.__name__, isinstance(proxy.example, list)
    if name == "append" and len(args) == 1:
        overlay.appended += args
    elif name == "__setitem__" and _is_index(args[0]) and not overlay.appended:
        getter = function.__objclass__.__getitem__  # It raises now, if the index is out of range.
        session().recorder.call(getter, proxy.operand, operand_of(args[0]))
        overlay.assigned.append((args[0], args[1]))
    elif name == "__len__" and is_list and overlay.appended:
        return call(operator.add, _real_length(proxy), len(overlay.appended))
    elif name == "__len__" and not overlay.appended:
        return _real_length(proxy)
    elif name == "__getitem__" and is_list and type(args[0]) is int:
        return (
            resolved(overlay.appended[args[0]])
            if -len(overlay.appended) <= args[0] < 0
            else MISSING
        )
    else:
        return MISSING
    session().heap.overlays[id(proxy.example)] = overlay
    return _write(proxy, function, *args)


def method(function: Any, proxy: Proxy, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls a native method of a container from outside."""
    name, real = function.__name__, proxy.example
    if has_type(real, SEQUENCES):
        if name in ("__iter__", "__reversed__"):
            return items(proxy) if name == "__iter__" else reversed(list(items(proxy)))
        return _sequence_method(proxy, function, args, kwargs)
    if isinstance(real, dict):
        if name in _DICT_METHODS or (name == "__len__" and effects.flush([id(real)]) is not None):
            args = [as_mapping(x) for x in args] if name == "update" else args
            return getattr(Dict(proxy), name)(*args, **kwargs)
    return natives.run(function, (proxy, *args), kwargs, Purity.PURE)


def as_mapping(value: Any) -> Any:
    """For native code that takes a mapping, and would not know a proxy for one."""
    if is_container(value, dict) and not purity.is_followed(type(value.example).__getitem__):
        return Dict(value)
    if type(value) is Proxy and isinstance(value.example, Mapping):
        keys = call(call(getattr, value, "keys"))
        return {key_of(key): call(operator.getitem, value, key) for key in call(iter, keys)}
    return value


def items(proxy: Proxy) -> Iterator[Any]:
    """As a sequence's own iterator, it sees what is appended meanwhile."""
    base, position = native_base(type(proxy.example)), 0
    while position < pin(_sequence_method(proxy, base.__len__, (), {})):
        yield _sequence_method(proxy, base.__getitem__, [position], {})
        position += 1


def opened(value: Any) -> Any:
    """A container of the trace's own with the same items, if the value is one from outside."""
    if not is_container(value):
        return value
    held = value.example
    if isinstance(held, dict):
        found = dict(Dict(value).items())
        if isinstance(held, collections.defaultdict):
            return collections.defaultdict(_factory(value), found)
        return collections.OrderedDict(found) if type(held) is collections.OrderedDict else found
    found_items = items(value)
    return tuple.__new__(type(held), found_items) if isinstance(held, tuple) else list(found_items)


def is_plain(proxy: Proxy) -> bool:
    """Whether a container from outside holds only numbers and strings, so one step can read it."""
    s = session()
    if not _holds_atoms(proxy.example):
        return False
    if s.heap.deferred and effects.flush(reach.everything([proxy])) is not None:
        return False
    # On a later call it could hold an array that the program has yet to update.
    if any(binding.is_updated for binding in s.parameters.bindings):
        outcome = s.recorder.call(_holds_atoms, proxy.operand)
        return bool(s.recorder.guard_value(outcome, f"what {proxy.source} holds"))
    return True


def _holds_atoms(container: Any) -> bool:
    nested = list(container) if isinstance(container, collections.deque) else container
    return all(has_type(x, ATOMS) for _, x in tree.leaves(nested))


def deeply_opened(value: Any) -> Any:
    """Opens each container in it that may hold arrays."""
    value = resolved(value)
    if is_container(value) and not is_plain(value):
        value = opened(value)
    if has_type(value, tuple | list) and any(type(x) not in PLAIN for x in value):
        return rebuilt(value, deeply_opened)
    return value


def nested(value: Any) -> Any:
    """Opens each container in it."""
    return rebuilt(opened(resolved(value)), nested)
