"""What a profile records."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from opc.runtime import _native
from opc.runtime.system import forks

HOST = "cpu"

places = [HOST]
"""The names of the devices, by the numbers that the extension knows them by."""

_KERNEL, _COPY, _ALLOC, _FREE, _OBJECT = range(5)


@dataclass(slots=True)
class Event:
    """Something that happened. Times are in seconds, on the clock of `time.monotonic`."""

    kind: Literal["kernel", "compile", "alloc", "free", "copy", "tag"]
    name: str
    start: float = field(default_factory=time.monotonic)
    end: float = 0.0
    thread: int = field(default_factory=threading.get_ident)
    device: str = HOST
    stream: int | None = None
    """The handle, for a GPU's kernel or copy. The null stream is 0."""
    bytes: int = 0
    """Moved, or allocated."""
    lines: tuple[str, ...] = ()
    """Those that a kernel computes; or the one that allocated, compiled or tagged."""
    buffer: int | None = None
    """The same number for an alloc and its free."""
    reason: str = ""
    """Why it was compiled."""
    checksums: dict[str, str] | None = None
    """Of each array that a kernel wrote, if the profile takes them."""
    count: int = 1
    """The launches of a kernel in a loop are one event for each call, with their total time."""

    def __post_init__(self) -> None:
        self.end = self.end or self.start

    @property
    def duration(self) -> float:
        return self.end - self.start

    @property
    def line(self) -> str:
        """The first of `lines`, if there is one."""
        return self.lines[0] if self.lines else ""

    def _absorb(self, repeat: Event) -> None:
        """Adds a later launch of the same kernel."""
        self.end += repeat.duration
        self.bytes += repeat.bytes
        self.count += repeat.count


def from_record(fields: tuple[int, int, Any, int, int, int, int, str, int]) -> Event:
    kind, place, subject, start, end, size, thread, line, count = fields
    if kind == _OBJECT:
        assert isinstance(subject, Event)
        return subject
    when = start / 1e9, (start if kind >= _ALLOC else end) / 1e9, thread, places[place]
    if kind == _KERNEL:
        return Event("kernel", subject.name, *when, None, size, subject.lines, count=count)
    if kind == _COPY:
        return Event("copy", subject, *when, None, size)
    lines = (line,) if line else ()
    return Event("alloc" if kind == _ALLOC else "free", subject, *when, None, size, lines, end)


def in_turn(found: Iterable[Event]) -> Iterator[Event]:
    """With the kernels of each loop end to end, since their summed times would overlap."""
    busy: dict[tuple[str, int], float] = {}
    for event in found:
        if event.kind in ("kernel", "copy"):
            track = event.device, event.thread if event.stream is None else event.stream
            delay = max(busy.get(track, 0) - event.start, 0)
            if delay or event.count > 1:
                busy[track] = event.end + delay
                yield replace(event, start=event.start + delay, end=event.end + delay)
                continue
        yield event


def user_lines() -> tuple[str, ...]:
    return (line,) if (line := _native.user_line()) else ()


@contextmanager
def compiling(name: str, reason: Callable[[], str]) -> Iterator[None]:
    """Goes around each compilation of a Program, from its trace on."""
    with forks.importing("opc.compiler"), _recorded(name, reason):
        yield


@contextmanager
def _recorded(name: str, reason: Callable[[], str]) -> Iterator[None]:
    if not _native.is_recording():
        yield
        return
    event = Event("compile", name, reason=reason(), lines=user_lines())
    _native.record(event)
    try:
        yield
    finally:
        event.end = time.monotonic()
