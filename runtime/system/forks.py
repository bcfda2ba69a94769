"""Lets a forked child compile, even if another thread was compiling at the fork.

The fork cannot wait for that thread: other libraries' handlers hold locks that it may need.
"""

from __future__ import annotations

import functools
import importlib
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar

from opc.runtime.errors import Error

T = TypeVar("T")


class Lock:
    """A reentrant lock, which a child finds free if a thread that it has lost was holding it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class cached_property(functools.cached_property[T]):  # noqa: TID251
    """Before Python 3.12 it has a lock, which all instances share and a fork may leave held."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.lock = Lock()


_COMPILER = re.compile(r"(opc\.(compiler|passes|dialects|nn|onnx|torch)|xdsl|networkx)\b")
"""The modules that the runtime never imports."""

_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_importers: list[int] = []
"""The threads that are inside `importing`, once for each time."""
_half_imported: list[str] = []
"""The modules that a lost thread was importing for opc. Python would wait for them for ever."""


@contextmanager
def importing(module: str) -> Iterator[None]:
    """Goes around work that may import this module, and refuses it where that could hang."""
    for name in _half_imported:
        if _COMPILER.match(module) or not _COMPILER.match(name):
            raise Error(
                f"this process was forked while another thread was importing {name} for opc, so "
                f"it cannot load {module}; fork while no other thread is using opc, or use "
                "multiprocessing's 'spawn' or 'forkserver' method"
            )
    _importers.append(thread := threading.get_ident())
    try:
        yield
    finally:
        _importers.remove(thread)


def import_module(module: str) -> ModuleType:
    with importing(module):
        return importlib.import_module(module)


def reduced(make: Callable[..., Any], *args: Any) -> tuple[Any, ...]:
    """For `__reduce__`. Pickle's own import of `make` would pass by `importing`."""
    return _remake, (make.__module__, make.__name__, *args)


def _remake(module: str, name: str, *args: Any) -> Any:
    return getattr(import_module(module), name)(*args)


def _recover() -> None:
    for lock in list(_locks):
        if lock._lock.acquire(blocking=False):
            lock._lock.release()
        else:
            lock._lock = threading.RLock()
    survivor = threading.get_ident()
    _half_imported.extend(
        name
        for name, thread in _imports_in_progress()
        if thread != survivor and (thread in _importers or name.partition(".")[0] == "opc")
    )
    _importers[:] = [thread for thread in _importers if thread == survivor]


def _imports_in_progress() -> Iterator[tuple[str, int]]:
    """Each module, with its thread. Python has no public way to ask, so this reads its locks."""
    for name, reference in list(getattr(importlib._bootstrap, "_module_locks", {}).items()):
        if thread := getattr(reference(), "owner", None):
            yield name, thread


os.register_at_fork(after_in_child=_recover)
