"""Sends jitted functions and Programs to other processes.

No machine code travels: the receiver compiles for its own CPU. It remembers what it has compiled,
since a scheduler sends the same function again with every task. Each copy has its own state.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import io
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, ForwardRef, Protocol

import cloudpickle

from opc.compiler import driver
from opc.compiler.api.pickling import definitions
from opc.compiler.api.specializations import Builds
from opc.runtime import _native
from opc.runtime.calls import placement
from opc.runtime.calls.program import Program
from opc.runtime.errors import DTypeError
from opc.runtime.observe import events
from opc.runtime.system import forks, signatures
from opc.runtime.types import registry

Reduced = tuple[Callable[..., Any], tuple[Any, ...]]


class Jitted(Protocol):
    """What pickling needs of a jitted function."""

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]: ...


_REMEMBERED, _PROGRAMS = 256, 16
"""How many pickles, and how many programs of each."""

_received: dict[bytes, Any] = {}
"""By the digest of their pickles, with the one used last at the end."""
_lock = forks.Lock()


def reduce_jitted(jitted: Jitted) -> Reduced:
    """Which definitions it uses is known only once it is traced, so it takes all of them."""
    return forks.reduced(load_jitted, _importable(jitted) or dumps(jitted), definitions.pack(dumps))


def reduce_program(program: Program) -> Reduced:
    """Its graph defines its dtypes and bodies, and lacks only its external kernels."""
    signature = program._convention.signature
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    convention = dataclasses.replace(program._convention, signature=type(signature)(plain))
    needed = definitions.pack(dumps) if program._interface.steps else ()
    return forks.reduced(load_program, dumps((program._graph, convention)), needed)


def load_jitted(sent: bytes | tuple[str, str], needed: definitions.Packed) -> Any:
    # Its module may make the same definitions as it is imported, so that goes first.
    jitted = loads(sent) if isinstance(sent, bytes) else _imported(*sent)
    if isinstance(sent, bytes):
        jitted._builds = _once(sent, lambda: Builds(keeps=_PROGRAMS))
    definitions.install(needed, loads)
    return jitted


def load_program(payload: bytes, needed: definitions.Packed) -> Any:
    def build() -> Program:
        graph, convention = loads(payload)
        graph = dataclasses.replace(graph, target=placement.nearest(graph.target))
        with events.compiling("a pickle", lambda: "a Program was unpickled"):
            return driver.rebuild(graph, convention)

    definitions.install(needed, loads)
    return _once(payload + repr(needed).encode(), build)


def _once(identity: bytes, make: Callable[[], Any]) -> Any:
    key = hashlib.sha256(identity).digest()
    with _lock:
        _received[key] = found = _received.pop(key) if key in _received else make()
        if len(_received) > _REMEMBERED:
            del _received[next(iter(_received))]
        return found


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves each jitted function blank until the end, since its own code may refer to it."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.blanks: list[Jitted] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _native.Dispatcher) and hasattr(value, "_arguments"):
            if place := _importable(value):
                return _imported, place
            self.blanks.append(value)
            return type(value).__new__, (type(value),)
        # An operator's function goes by its name. `functools.wraps` gives a wrapper the mark too.
        if isinstance(value, FunctionType) and (find := getattr(value, "_opc_find", None)):
            if value.__name__ in registry.operators and value is find(value.__name__):
                return find, (value.__name__,)
        if type(value) is ForwardRef:  # From Python 3.14 it holds all of its module's globals.
            return ForwardRef, (value.__forward_arg__,)
        try:
            return super().reducer_override(value)
        except (NameError, AttributeError):  # cloudpickle evaluates a function's annotations.
            if not isinstance(value, FunctionType):
                raise
            return super().reducer_override(signatures.with_forward_references(value))


def dumps(value: Any) -> bytes:
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(value)
        for jitted in pickler.blanks:  # The list may grow meanwhile.
            pickler.dump((jitted, *jitted._arguments()))
    except (pickle.PicklingError, TypeError, ValueError) as error:
        raise DTypeError(
            f"{value!r} refers to something that cannot be pickled ({error}); define it at the top "
            "of a module that the other process can import"
        ) from error
    return file.getvalue()


def loads(payload: bytes) -> Any:
    unpickler = pickle.Unpickler(file := io.BytesIO(payload))
    value, blanks = unpickler.load(), []
    while file.tell() < len(payload):
        blanks.append(unpickler.load())
    for jitted, arguments, options in reversed(blanks):
        jitted.__init__(*arguments, **options)
    return value


def _importable(jitted: Jitted) -> tuple[str, str] | None:
    module, name = str(jitted.__module__), getattr(jitted, "__qualname__", "")
    by_value = cloudpickle.list_registry_pickle_by_value()
    if module == "__main__" or any(f"{module}.".startswith(f"{each}.") for each in by_value):
        return None
    try:
        is_there = getattr(sys.modules[module], "__spec__", None) and _imported(module, name)
    except (AttributeError, KeyError):
        return None
    return (module, name) if is_there is jitted else None


def _imported(module: str, name: str) -> Any:
    __import__(module)
    return functools.reduce(getattr, name.split("."), sys.modules[module])
