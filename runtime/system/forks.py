"""Lets a forked child compile, even if another thread was compiling at the fork.

The fork cannot wait for that thread: other libraries' handlers hold locks that it may need.
"""

from __future__ import annotations

import importlib
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from opc.runtime.errors import Error


class Lock:
    """A reentrant lock, which a child finds free if a thread that it has lost was holding it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_compiling: list[int] = []
"""The threads that are inside `compiling`, once for each time."""
_half_imported: list[str] = []
"""The modules that a lost thread was importing for opc. Python would wait for them for ever."""


@contextmanager
def compiling() -> Iterator[None]:
    """Goes around all work that may import a part of the compiler."""
    if _half_imported:
        raise Error(
            f"this process was forked while another thread was importing {_half_imported[0]} for "
            "opc, so it cannot compile; fork before or after opc's first call, or use "
            "multiprocessing's 'spawn' or 'forkserver' method"
        )
    _compiling.append(thread := threading.get_ident())
    try:
        yield
    finally:
        _compiling.remove(thread)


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
        if thread != survivor and (thread in _compiling or name.partition(".")[0] == "opc")
    )
    _compiling[:] = [thread for thread in _compiling if thread == survivor]


def _imports_in_progress() -> Iterator[tuple[str, int]]:
    """Each module, with its thread. Python has no public way to ask, so this reads its locks."""
    for name, reference in list(getattr(importlib._bootstrap, "_module_locks", {}).items()):
        if thread := getattr(reference(), "owner", None):
            yield name, thread


os.register_at_fork(after_in_child=_recover)
