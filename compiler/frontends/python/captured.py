"""What a function takes from outside its arguments: variables to watch, and arrays to freeze."""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opc.runtime import foreign
from opc.runtime.calls.arguments import identity


class Watch(NamedTuple):
    """A variable, and the value that it had. The dispatcher checks these on every call."""

    holder: dict[str, Any] | CellType
    name: str
    seen: tuple[Any, ...]
    """Empty if it was unbound, as the name of a builtin is among the globals."""

    @classmethod
    def of(cls, holder: dict[str, Any] | CellType, name: str) -> Watch:
        try:
            return cls(
                holder, name, (holder[name] if isinstance(holder, dict) else holder.cell_contents,)
            )
        except (KeyError, ValueError):
            return cls(holder, name, ())

    def is_unchanged(self) -> bool:
        now = Watch.of(self.holder, self.name).seen
        if not now or not self.seen:
            return not now and not self.seen
        is_atom = isinstance(now[0], int | float | str)
        return now[0] is self.seen[0] or (is_atom and identity(now[0]) == identity(self.seen[0]))


def watches(function: Callable[..., Any]) -> Iterator[Watch]:
    """The globals and closure variables that the function names, less those that it assigns.

    A bound method or a callable object names its own attributes too.
    """
    pending, seen = [function], dict[int, object]()
    while pending:
        if id(function := pending.pop()) in seen:
            continue
        seen[id(function)] = function  # Held, so that no other takes its id.
        pending += filter(None, [getattr(function, "__wrapped__", None)])
        if isinstance(function, functools.partial):
            pending.append(function.func)
        elif isinstance(function, MethodType):
            pending.append(function.__func__)
            if _is_users(function):
                yield from attribute_watches(function.__func__, function.__self__)
        elif isinstance(function, FunctionType):
            if _is_users(function):
                yield from _own_watches(function)
        elif hasattr(call := type(function).__call__, "__wrapped__") or type(call) is FunctionType:
            pending.append(MethodType(call, function))


def _is_users(function: Callable[..., Any]) -> bool:
    return (getattr(function, "__module__", None) or "").partition(".")[0] not in ("opc", "numpy")


def attribute_watches(method: Callable[..., Any], instance: object) -> Iterator[Watch]:
    """The instance's attributes that a method names, itself or through its class's others."""
    pending: list[Any] = [method]
    read, written = set[str](), set[str]()
    while pending:
        found = pending.pop()
        function = inspect.unwrap(getattr(found, "fget", found))  # A property has one.
        if not isinstance(function, FunctionType):
            continue
        for operation, name in _uses(function.__code__, set()):
            if operation == "STORE_ATTR":
                written.add(name)
            elif operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR") and name not in read:
                read.add(name)
                # `super()` reaches those that are overridden.
                pending += (vars(kind).get(name) for kind in type(instance).__mro__)
    if type(attributes := getattr(instance, "__dict__", None)) is dict:
        yield from (Watch.of(attributes, name) for name in sorted(read - written))


def _own_watches(function: FunctionType) -> Iterator[Watch]:
    code = function.__code__
    used = _all_uses(code)
    for operation, name in sorted(used):
        if operation == "LOAD_GLOBAL" and ("STORE_GLOBAL", name) not in used:
            yield Watch.of(function.__globals__, name)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if ("STORE_DEREF", name) not in used:
            yield Watch.of(cell, name)


@functools.lru_cache(256)
def _all_uses(code: CodeType) -> frozenset[tuple[str, str]]:
    return frozenset(_uses(code, set(code.co_freevars)))


def _uses(code: CodeType, outer: set[str]) -> Iterator[tuple[str, str]]:
    """What code, and the functions inside it, do to globals, attributes and these variables."""
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        is_outer = operation == "STORE_DEREF" and name in outer
        if is_outer or operation.endswith(("_GLOBAL", "_ATTR", "_METHOD")):
            yield operation, name
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield from _uses(inner, outer.intersection(inner.co_freevars))


@dataclass
class _Memory:
    """An array that owns its memory, and what traces have read from it."""

    owner: weakref.ref[NDArray[Any]]
    first: dict[Hashable, NDArray[Any]]
    """By the view that was read."""
    before_trace: bytes | None = None
    is_written: bool = False
    """By the function itself, which makes it working memory and not something to freeze."""


class Constants:
    """One function's copies of the arrays that it captures, which all of its programs share."""

    def __init__(self) -> None:
        self._by_content: dict[Hashable, NDArray[Any]] = {}
        self._memories: dict[int, _Memory] = {}
        self._bound: dict[tuple[int, str], weakref.ref[NDArray[Any]]] = {}
        self._fetched: dict[Hashable, tuple[object, NDArray[Any]]] = {}

    def thaw_rebound(self, variables: Iterable[Watch]) -> None:
        """An array that a variable has been bound to anew is read anew."""
        for holder, name, seen in variables:
            if seen and type(array := seen[0]) is np.ndarray:
                before = self._bound.get((id(holder), name))
                if before is not None and before() is not array:
                    self._memories.pop(id(_owner(array)), None)
                self._bound[id(holder), name] = weakref.ref(array)

    def for_one_trace(self) -> TraceConstants:
        for key, memory in list(self._memories.items()):
            if (owner := memory.owner()) is None:
                del self._memories[key]
            else:
                memory.before_trace = _digest(owner)
        return TraceConstants(self)

    def copy(self, array: NDArray[Any], content: Hashable) -> NDArray[Any]:
        if content not in self._by_content:
            flat = np.frombuffer(array.tobytes(), array.dtype)
            self._by_content[content] = flat.reshape(array.shape)
        return self._by_content[content]

    def fetched(self, array: Any) -> NDArray[Any]:
        """What an array on a device, or of another library, held when a trace first read it."""
        is_foreign = foreign.is_foreign(array)
        place = id(array) if is_foreign else (array.device, _place(array._descriptor))
        if place not in self._fetched:
            self._fetched[place] = array, foreign.copied(array) if is_foreign else array.numpy()
        return self._fetched[place][1]

    def first_copy(self, array: NDArray[Any], content: Hashable) -> NDArray[Any]:
        """What this memory held when a trace first read it."""
        owner = _owner(array)
        memory = self._memories.get(id(owner))
        if memory is None or memory.owner() is not owner:
            memory = self._memories[id(owner)] = _Memory(weakref.ref(owner), {})
        first = memory.first.get(_place(array))
        if first is not None and first is not self._by_content.get(content):
            memory.is_written |= memory.before_trace != _digest(owner)
        if first is None or memory.is_written:
            first = memory.first[_place(array)] = self.copy(array, content)
        return first


class TraceConstants:
    def __init__(self, shared: Constants) -> None:
        self._shared = shared
        self._first_content: dict[Hashable, tuple[NDArray[Any], Hashable]] = {}
        self._keys: dict[int, str] = {}
        self.by_key: dict[str, NDArray[Any]] = {}

    def freeze(self, array: NDArray[Any]) -> NDArray[Any]:
        content = array.dtype, array.shape, _digest(array)
        # Holding the array keeps another from taking its place in memory.
        _, first = self._first_content.setdefault(_place(array), (array, content))
        # An array that the function itself changes between two uses is two constants.
        return (self._shared.first_copy if content == first else self._shared.copy)(array, content)

    def fetched(self, array: Any) -> NDArray[Any]:
        return self._shared.fetched(array)

    def key(self, frozen: NDArray[Any]) -> str:
        key = self._keys.setdefault(id(frozen), f"constant{len(self._keys)}")
        self.by_key[key] = frozen
        return key


def _place(array: NDArray[Any]) -> Hashable:
    return array.ctypes.data, array.dtype, array.shape, array.strides


def _owner(array: NDArray[Any]) -> NDArray[Any]:
    return array.base if isinstance(array.base, np.ndarray) else array


def _digest(array: NDArray[Any]) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()
