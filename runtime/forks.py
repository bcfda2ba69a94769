"""A lock that survives `fork`."""

from __future__ import annotations

import os
import threading
import time
import weakref

PATIENCE = 5.0
"""The seconds for which a fork waits. A holder may be running a user's code, which may never end."""


class Lock:
    """A reentrant lock that a forked child always finds free, since the holder is not there.

    A fork first waits for the holder, who may be in the middle of an import that the child needs.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks[id(self)] = self

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: weakref.WeakValueDictionary[int, Lock] = weakref.WeakValueDictionary()
_forking = threading.local()


def _all() -> list[Lock]:
    return [lock for reference in _locks.valuerefs() if (lock := reference())]


def _before() -> None:
    deadline, _forking.held = time.monotonic() + PATIENCE, set()
    for lock in _all():
        if lock._lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            _forking.held.add(lock)


def _release() -> None:
    while _forking.held:
        _forking.held.pop()._lock.release()


def _in_child() -> None:
    for lock in set(_all()) - _forking.held:
        lock._lock = threading.RLock()
    _release()


os.register_at_fork(before=_before, after_in_parent=_release, after_in_child=_in_child)
