"""Lets a forked child compile, even if another thread was compiling at the fork.

The fork cannot wait for that thread: other libraries' handlers hold locks that it may need.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
import weakref


class Lock:
    """A reentrant lock. In a child, what a lost thread had begun under it is undone."""

    def __init__(self) -> None:
        self._lock, self._holder = threading.RLock(), 0
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()
        self._holder = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def _recover() -> None:
    for lock in list(_locks):
        if lock._lock.acquire(blocking=False):
            lock._lock.release()
        else:
            lock._lock = threading.RLock()
            _abandon_imports(lock._holder)


def _abandon_imports(thread: int) -> None:
    """The compiler is imported as it is needed, and Python would wait for ever for a half of it."""
    importing = getattr(importlib._bootstrap, "_module_locks", {})
    for name, reference in list(importing.items()):
        if getattr(reference(), "owner", None) == thread:
            del importing[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                for part in [each for each in sys.modules if f"{each}.".startswith(f"{name}.")]:
                    del sys.modules[part]


os.register_at_fork(after_in_child=_recover)
