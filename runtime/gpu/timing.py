"""Times work by a device's own clock, without waiting for it."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from opc.runtime import _native
from opc.runtime.gpu.context import Context
from opc.runtime.gpu.driver import Driver
from opc.runtime.gpu.queues import Queue
from opc.runtime.observe import calls
from opc.runtime.observe.events import Event

_MOST_PENDING = 1024

_clocks: list[Clock] = []


class Clock:
    """Puts a vendor's event on each side of some work, and later turns them into a host's times."""

    def __init__(self, context: Context, device: str) -> None:
        self._context, self._device = context, device
        self._lock = threading.Lock()
        self._pending: deque[tuple[Event, Event, int, int]] = deque()
        self._spare: deque[int] = deque()
        self._idle_queue: Queue | None = None
        self._last: dict[int | None, tuple[float, float]] = {}
        """When the last work on each stream was issued, and when it ended."""
        _clocks.append(self)

    @contextmanager
    def span(self, event: Event, total: Event | None = None) -> Iterator[tuple[int, ...]]:
        """The two events to record around the work, or none if no profile takes it.

        It is called with the device current. A repeat of earlier work is added to that `total`.
        """
        total = total or event
        if not (calls.is_recording() and (event is not total or _native.record(event))):
            yield ()
            return
        first, last = self._take(), self._take()
        try:
            yield first, last
        except BaseException:
            self._spare += first, last
            raise
        self._pending.append((event, total, first, last))
        if len(self._pending) >= _MOST_PENDING:
            self.settle(_MOST_PENDING // 2)  # The rest keep the device busy meanwhile.

    def copy(self, name: str, to: int, source: int, size: int, queue: Queue) -> None:
        """Makes that call of the driver, with the device current."""
        driver = self._context.driver
        if not calls.is_recording():
            driver.call(name, to, source, size, queue.handle)
            return
        title = "device copy" if name == "copy" else name
        event = Event("copy", title, device=self._device, stream=queue.handle, bytes=size)
        with self.span(event) as marks:
            for mark in marks[:1]:
                driver.call("record", mark, queue.handle)
            driver.call(name, to, source, size, queue.handle)
            for mark in marks[1:]:
                driver.call("record", mark, queue.handle)

    def settle(self, keep: int = 0) -> None:
        """Waits for all but the newest spans, and fills in their times."""
        if self._context.is_inherited or not (self._pending or self._lock.locked()):
            return
        if self._idle_queue is None:
            with self._context:
                self._idle_queue = self._idle_queue or Queue(self._context, None)
        with self._lock, self._context.unlocked() as driver:
            spans = [self._pending.popleft() for _ in range(len(self._pending) - keep)]
            for *_, last in spans:
                driver.call("finish_event", last)
            # The two clocks meet at an event that nothing holds up.
            driver.call("record", anchor := self._take(), self._idle_queue.handle)
            driver.call("finish_event", anchor)
            now = time.monotonic()
            for event, total, first, last in spans:
                # Rounding must not put work before its launch, or over the work before it. What an
                # external kernel queues comes before it here, but lies inside it.
                issued, (last_issued, last_end) = event.start, self._last.get(event.stream, (0, 0))
                earliest = max(issued, last_end) if last_issued <= issued else issued
                event.start = max(now - seconds(driver, first, anchor), earliest)
                event.end = event.start + seconds(driver, first, last)
                self._last[event.stream] = issued, event.end
                if event is not total:
                    total._absorb(event)
                self._spare += first, last
            self._spare.append(anchor)
            if not keep:
                self._last.clear()

    def _take(self) -> int:
        try:
            return self._spare.pop()
        except IndexError:
            return int(self._context.driver.get("create_event", 0))


def seconds(driver: Driver, first: int, last: int) -> float:
    """Between two events that have happened."""
    return float(driver.get("elapsed", first, last)) / 1e3


def settle() -> None:
    for clock in list(_clocks):
        clock.settle()
