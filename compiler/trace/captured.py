"""What a function takes from outside its arguments: variables to watch, and arrays to freeze."""

from __future__ import annotations

import dis
import functools
import hashlib
import weakref
from collections.abc import Callable, Hashable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opc.runtime.arguments import identity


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
    """The globals and closure variables that the function names, less those that it assigns."""
    while isinstance(function, functools.partial | MethodType):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    if not isinstance(function, FunctionType):
        if isinstance(call := getattr(type(function), "__call__", None), FunctionType):  # noqa: B004
            yield from watches(call)
        return
    if function.__module__ and function.__module__.partition(".")[0] == "opc":
        return
    code = function.__code__
    named: dict[str, dict[str, None]] = {"LOAD_GLOBAL": {}, "STORE_GLOBAL": {}, "STORE_DEREF": {}}
    for instruction in _instructions(code):
        named.get(instruction.opname, {})[
            instruction.argval if instruction.opname in named else ""
        ] = None
    for name in named["LOAD_GLOBAL"].keys() - named["STORE_GLOBAL"].keys():
        yield Watch.of(function.__globals__, name)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in named["STORE_DEREF"]:
            yield Watch.of(cell, name)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of lambdas and comprehensions inside it too."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


class Constants:
    """One function's copies of the arrays that it captures, which all of its programs share."""

    def __init__(self) -> None:
        self._by_content: dict[Hashable, NDArray[Any]] = {}
        self._by_memory: dict[Hashable, tuple[weakref.ref[NDArray[Any]], NDArray[Any]]] = {}

    def for_one_trace(self) -> TraceConstants:
        self._by_memory = {k: v for k, v in self._by_memory.items() if v[0]() is not None}
        return TraceConstants(self)

    def copy(self, array: NDArray[Any], content: Hashable) -> NDArray[Any]:
        if content not in self._by_content:
            self._by_content[content] = np.frombuffer(array.tobytes(), array.dtype).reshape(
                array.shape
            )
        return self._by_content[content]

    def first_copy(self, array: NDArray[Any], content: Hashable) -> NDArray[Any]:
        """What this memory held when a trace first read it."""
        owner = array.base if isinstance(array.base, np.ndarray) else array
        known = self._by_memory.get(place := _place(array))
        if known is None or known[0]() is not owner:
            known = self._by_memory[place] = weakref.ref(owner), self.copy(array, content)
        return known[1]


class TraceConstants:
    def __init__(self, shared: Constants) -> None:
        self._shared = shared
        self._first_content: dict[Hashable, tuple[NDArray[Any], Hashable]] = {}
        self._keys: dict[int, str] = {}
        self.by_key: dict[str, NDArray[Any]] = {}

    def freeze(self, array: NDArray[Any]) -> NDArray[Any]:
        content = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        # Holding the array keeps another from taking its place in memory.
        _, first = self._first_content.setdefault(_place(array), (array, content))
        # An array that the function itself changes between two uses is two constants.
        return (self._shared.first_copy if content == first else self._shared.copy)(array, content)

    def key(self, frozen: NDArray[Any]) -> str:
        key = self._keys.setdefault(id(frozen), f"constant{len(self._keys)}")
        self.by_key[key] = frozen
        return key


def _place(array: NDArray[Any]) -> Hashable:
    return array.ctypes.data, array.dtype, array.shape, array.strides
