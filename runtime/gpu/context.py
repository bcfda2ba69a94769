"""Access to one device, from any thread."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opc.runtime.errors import DeviceError
from opc.runtime.gpu.driver import Driver
from opc.runtime.system import forks

_process = os.getpid()
"""Kept here, since asking the system on every call is slow."""


def _note_fork() -> None:
    global _process
    _process = os.getpid()


os.register_at_fork(after_in_child=_note_fork)


class Context:
    """`with context:` makes the device current, and keeps other threads from its bookkeeping."""

    def __init__(self, driver: Driver, handle: int) -> None:
        self.driver, self._handle = driver, handle
        self._process = _process
        self._lock = threading.RLock()
        self._before: list[int] = []
        self._retired: list[tuple[str, int, Callable[[], bool]]] = []

    def __enter__(self) -> Driver:
        if self._process != _process:
            raise self._inherited()
        self._lock.acquire()
        try:
            self._before.append(self._switch())
        except BaseException:
            self._lock.release()
            raise
        return self.driver

    def __exit__(self, *_: object) -> None:
        try:
            self._restore(self._before.pop())
        finally:
            self._lock.release()

    @contextmanager
    def unlocked(self) -> Iterator[Driver]:
        """For a call that may block, and so must not hold up other threads."""
        if self.is_inherited:
            raise self._inherited()
        before = self._switch()
        try:
            yield self.driver
        finally:
            self._restore(before)

    def own(
        self, owner: object, destroy: str, handle: int, is_idle: Callable[[], bool] = lambda: True
    ) -> None:
        """Destroys a handle some time after its owner is gone and the device is done with it.

        The finaliser only makes a note, since it may run in the middle of anything.
        """
        weakref.finalize(owner, self._retired.append, (destroy, handle, is_idle))
        for destroy, handle, is_idle in [self._retired.pop() for _ in range(len(self._retired))]:
            if is_idle():
                self.driver.call(destroy, handle)
            else:
                self._retired.append((destroy, handle, is_idle))

    @forks.cached_property
    def _token(self) -> int:
        """A CUDA context takes device memory, so a device that is only listed gets none."""
        return self.driver.token(self._handle)

    def _switch(self) -> int:
        before = self.driver.current()
        if before != self._token:
            self.driver.call(self.driver.set_current, self._token)
        return before

    def _restore(self, before: int) -> None:
        if before != self._token:
            self.driver.call(self.driver.set_current, before)

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the device."""
        return self._process != _process

    def _inherited(self) -> DeviceError:
        return DeviceError(
            f"{self.driver.platform} was in use before this process was forked, and a driver "
            "does not survive that; use multiprocessing's 'spawn' or 'forkserver' method"
        )
