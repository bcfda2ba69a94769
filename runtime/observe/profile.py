"""`opc.profile`."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from opc.runtime import _native
from opc.runtime.errors import DTypeError, Error, MissingExtraError
from opc.runtime.observe import contents, events, memory, report, tags, trace
from opc.runtime.observe.calls import Launch, Tool
from opc.runtime.observe.events import Event
from opc.runtime.observe.recording import Buffers, Peak, Recording, find_leaks

LIMIT = 500_000

_open: list[Profile] = []


class _Checksums(Tool):
    _depth, _survives_fork = 2, False

    @contextmanager
    def _around_launch(self, launch: Launch) -> Iterator[None]:
        yield
        written = {name: contents.on_host(launch.arguments[name]) for name in launch.writes}
        earlier = launch._event.checksums or {}  # So that a difference in any iteration shows.
        launch._event.checksums = {
            name: contents.checksum(x, earlier.get(name, "")) for name, x in written.items()
        }


class Profile:
    """What every thread did inside a `with`. Printing it gives a table by kernel."""

    def __init__(self, limit: int, checksums: bool) -> None:
        self._limit, self._takes_checksums = limit, checksums
        self._log: _native.Log | None = None
        self._recorded: Recording | None = None

    def __enter__(self) -> Self:
        if self._log is not None or self._recorded:
            raise Error("a profile records once; call opc.profile() again for another")
        self._steps, self._process = tags.Steps(), os.getpid()
        self._checksums = _Checksums() if self._takes_checksums else None
        self._thread_names = _thread_names()
        self._start, self._end = time.monotonic(), 0.0
        self._log = _native.Log(self._limit)
        self._survivors: list[Event] | None = None
        tags.listeners.append(self._steps)
        _open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        if self._process == os.getpid():
            _wait_for_devices()
        self._end = time.monotonic()
        if self._new_buffers():
            gc.collect()  # What only garbage refers to is no leak.
        self._survivors = self._new_buffers()

    @property
    def events(self) -> list[Event]:
        """In the order in which they were issued."""
        return self._recording.events

    @property
    def tags(self) -> list[Event]:
        """The marks and ranges of `opc.tag`."""
        return self._recording.tags

    @property
    def dropped(self) -> int:
        """How many events came after the limit was reached."""
        return self._recording.dropped

    @property
    def leaks(self) -> list[Buffers]:
        """What outlived its step and was still live at the end, by allocating line."""
        return self._recording.leaks

    @property
    def peaks(self) -> dict[str, Peak]:
        """By device: the most bytes that were live, and which buffers those were."""
        return self._recording.peaks()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a trace in Chrome's format, for Perfetto and for `opc profile --compare`."""
        trace.write(self._recording, _path(path))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the timeline and the memory curve. It needs the extra `opc[plot]`."""
        try:
            from opc.runtime.observe.plot import draw
        except ModuleNotFoundError as error:
            message = f"plotting needs {error.name}: pip install 'opc[plot]'"
            raise MissingExtraError(message) from None
        draw(self._recording, _path(path))

    def __str__(self) -> str:
        return report.summary(self._recording)

    def _stop(self) -> None:
        if self in _open:
            assert self._log is not None
            self._log.close()
            _open.remove(self)
            tags.listeners.remove(self._steps)
            self._thread_names |= _thread_names()
            if self._checksums:
                self._checksums.remove()

    def _new_buffers(self) -> list[Event]:
        return [buffer for buffer in memory.live_buffers() if buffer.start >= self._start]

    @property
    def _recording(self) -> Recording:
        if self._recorded:
            return self._recorded
        if (log := self._log) is None:
            raise Error("this profile has not begun; write `with opc.profile() as p:`")
        is_open, records = self in _open, [log[k] for k in range(len(log))]
        if is_open:
            _wait_for_devices()
        found = list(events.in_turn(map(events.from_record, records)))
        survivors = self._new_buffers() if self._survivors is None else self._survivors
        recording = Recording(
            self._start,
            self._end or time.monotonic(),
            list(map(events.from_record, log.inherited)),
            [event for event in found if event.kind != "tag"],
            [event for event in found if event.kind == "tag"],
            find_leaks(survivors, self._steps),
            log.dropped,
            self._thread_names,
        )
        if not is_open:
            self._recorded, self._log = recording, None
        return recording


def _wait_for_devices() -> None:
    """Only then are their events' times known."""
    if timing := sys.modules.get("opc.runtime.gpu.timing"):
        timing.settle()


def _thread_names() -> dict[int, str]:
    return {thread.ident: thread.name for thread in threading.enumerate() if thread.ident}


def _path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"give the path of a file to write, not a {type(path).__name__}")
    return Path(path)


def _stop_in_child() -> None:
    for each in list(_open):
        each._stop()


os.register_at_fork(after_in_child=_stop_in_child)


def profile(*, limit: int = LIMIT, checksums: bool = False) -> Profile:
    """Records kernels, compilations, allocations and copies, on every thread, inside a `with`.

    It keeps the first `limit` events and counts the rest. With `checksums` it also reads all that
    each kernel writes, which is slow, so that `opc profile --compare` can tell where runs differ.
    """
    if type(limit) is not int or not 0 < limit <= sys.maxsize:
        raise DTypeError(f"a profile's limit is a positive number of events, not {limit!r}")
    return Profile(limit, checksums)
