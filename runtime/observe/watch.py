"""`opc.watch`: which kernel wrote to this array?"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opc.runtime import _native
from opc.runtime.compiled.interface import Kernel
from opc.runtime.errors import DTypeError, Error
from opc.runtime.observe import contents
from opc.runtime.observe.calls import Launch, ObservedCall, Tool, in_tool
from opc.runtime.types.arrays import is_on_device

_lock = threading.RLock()
"""One call runs at a time, so that no thread's kernel is blamed for what another's wrote."""

_LONGEST_NAME = 100
"""In bytes, for each of the two in a file's name."""


def _reset_in_child() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_in_child)


@dataclass(frozen=True)
class Change:
    """One change to a watched array."""

    kernel: str | None
    """None if it was made outside any kernel."""
    line: str
    """The `file:line` of the statement that computed what was written."""
    caller: str
    """The line that made the call; or, outside any kernel, the one at which it was noticed."""
    checksum: str
    """Of the new contents."""
    path: Path | None
    """Where they were dumped."""
    count: int = 1
    """The changes that a kernel in a loop makes in one call are one. This is the last of them."""

    def __str__(self) -> str:
        if self.kernel is None:
            return f"{self.checksum}  outside any kernel, before {self.caller}"
        called = f", called at {self.caller}" * (self.caller != self.line)
        repeats = f", {self.count:,} times" * (self.count > 1)
        return f"{self.checksum}  by {self.kernel} at {self.line}{called}{repeats}"


class Watch(Tool):
    """It holds on to the array until `.remove()`, or until the end of a `with`."""

    _depth, _survives_fork = 1, False

    def __init__(self, array: Any, name: str, folder: Path | None) -> None:
        self.name, self._array, self._folder = name, array, folder
        self._changes: list[Change] = []
        self._call: ObservedCall | None = None
        self._places: dict[str | None, int] = {}
        """Where each kernel's change in the present call is listed."""
        self._process = os.getpid()
        with _lock, in_tool():
            self._checksum = contents.checksum(contents.on_host(array))
            super().__init__()

    @property
    def changes(self) -> list[Change]:
        """One for each kernel that changed it, and for each gap between kernels that did."""
        with _lock, in_tool():
            if self._call is None:
                self._check()
            return list(self._changes)

    def remove(self) -> None:
        with _lock, in_tool():
            super().remove()
            try:
                self._check()
            finally:
                self._array = None

    def __str__(self) -> str:
        changes = self.changes
        return "\n  ".join([f"{self.name} changed {len(changes)} time(s)", *map(str, changes)])

    @contextmanager
    def _around_call(self, call: ObservedCall) -> Iterator[None]:
        with _lock:
            if self._call:  # What another call does on its behalf, such as a copy, counts as its.
                yield
                return
            self._call = call
            try:
                yield
            finally:
                self._call, self._places = None, {}
            # An output may have been computed elsewhere, and only now copied into place.
            for kernel in (call.about.interface.kernels[k] for k in reversed(call.launches)):
                if (line := self._line_that_writes(call, kernel)) is not None:
                    self._check(kernel, line)
                    break

    @contextmanager
    def _around_launch(self, launch: Launch) -> Iterator[None]:
        if launch._call is not self._call:
            yield
            return
        self._check()
        yield
        self._check(launch._kernel, self._line_that_writes(launch._call, launch._kernel) or "")

    def _line_that_writes(self, call: ObservedCall, kernel: Kernel) -> str | None:
        for x in kernel.operands:
            if x.is_written and x.position is not None:
                destination = call.destinations[x.position - call.first_output]
                if contents.may_overlap(destination, self._array):
                    return x.line
        return None

    def _check(self, kernel: Kernel | None = None, line: str = "") -> None:
        if self._array is None or os.getpid() != self._process:
            return
        elements = contents.on_host(self._array)
        before, self._checksum = self._checksum, contents.checksum(elements)
        if self._checksum == before:
            return
        caller, name = _native.user_line(), kernel.name if kernel else None
        if kernel:  # One of opc's own functions has no line but its caller's.
            line = line or (kernel.lines or [caller])[-1]
        place = self._places.get(name, len(self._changes))
        if self._call:
            self._places[name] = place
        count = 1 + sum(earlier.count for earlier in self._changes[place : place + 1])
        path = self._dump(elements, place, name or "outside")
        self._changes[place : place + 1] = [Change(name, line, caller, self._checksum, path, count)]

    def _dump(self, elements: Any, place: int, cause: str) -> Path | None:
        if self._folder is None:
            return None
        path = self._folder / f"{_tamed(self.name)}-{place:04}-{_tamed(cause)}.npy"
        try:
            np.save(path, np.asarray(elements), allow_pickle=False)
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror or error}") from None
        return path


def _tamed(name: str) -> str:
    """As part of a file's name. Only what could make it a path, or hide it, is escaped."""
    escaped = re.sub(r"[\x00-\x1f/\\%]|^\.", lambda found: f"%{ord(found[0]):02X}", name)
    return escaped.encode(errors="backslashreplace")[:_LONGEST_NAME].decode(errors="ignore")


def watch(array: Any, name: str = "array", *, dump: str | os.PathLike[str] | None = None) -> Watch:
    """Checks an array, on the host or on a device, around every kernel. Use it in a `with`.

    `.changes` lists what changed it. `dump` is a folder for its contents after each, as `.npy`.
    """
    if not (is_on_device(array) or isinstance(array, np.ndarray)) or array.dtype.hasobject:
        raise DTypeError(
            f"watch cannot take this {type(array).__name__}; pass a NumPy array or a device array "
            "of numbers, from outside any jitted function"
        )
    if not isinstance(name, str):
        raise DTypeError(f"a watch's name is a string, not a {type(name).__name__}")
    if not isinstance(dump, str | os.PathLike | None):
        raise DTypeError(f"dump= is the path of a folder, not {dump!r}")
    folder = None if dump is None else Path(dump).absolute()
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {dump} for dump=: {error.strerror}") from None
    return Watch(array, name, folder)
