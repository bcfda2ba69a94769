"""Times work by a device's own clock, without waiting for it."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from opc.runtime import _native
from opc.runtime.observe import calls
from opc.runtime.observe.events import Event

Place = tuple[_native.Buffer | None, int]
"""An address, and its buffer unless it is on the host."""

_MOST_PENDING = 1024

_clocks: list[Clock] = []


class Clock:
    """Puts a timestamp on each side of some work, and later turns them into a host's times."""

    def __init__(self, context: _native.Context, device: str) -> None:
        self._context, self._device = context, device
        self._lock = threading.Lock()
        self._pending: deque[tuple[Event, Event, _native.Timestamp, _native.Timestamp]] = deque()
        self._idle_queue: _native.Queue | None = None
        self._last: dict[int | None, tuple[float, float]] = {}
        """When the last work on each stream was issued, and when it ended."""
        _clocks.append(self)

    @contextmanager
    def span(
        self, event: Event, total: Event | None = None
    ) -> Iterator[tuple[_native.Timestamp, ...]]:
        """The two timestamps to record around the work, or none if no profile takes it.

        A repeat of earlier work is added to that `total`.
        """
        total = total or event
        if not (calls.is_recording() and (event is not total or _native.record(event))):
            yield ()
            return
        first, last = _native.Timestamp(self._context), _native.Timestamp(self._context)
        yield first, last
        self._pending.append((event, total, first, last))
        if len(self._pending) >= _MOST_PENDING:
            self.settle(_MOST_PENDING // 2)  # The rest keep the device busy meanwhile.

    def copy(self, title: str, to: Place, source: Place, size: int) -> None:
        """As `Queue.copy`, on the current stream."""
        queue = self._context.queue()
        if not (size and calls.is_recording()):
            queue.copy(to, source, size)
            return
        event = Event("copy", title, device=self._device, stream=queue.handle, bytes=size)
        with self.span(event) as timestamps:
            queue.copy(to, source, size, *timestamps)

    def settle(self, keep: int = 0) -> None:
        """Waits for all but the newest spans, and fills in their times."""
        if self._context.driver.is_inherited or not (self._pending or self._lock.locked()):
            return
        with self._lock:
            self._idle_queue = self._idle_queue or _native.Queue(self._context)
            spans = [self._pending.popleft() for _ in range(len(self._pending) - keep)]
            for *_, last in spans:
                last.synchronize()
            # The two clocks meet at a timestamp that nothing holds up.
            (anchor := _native.Timestamp(self._context)).record(self._idle_queue)
            anchor.synchronize()
            now = time.monotonic()
            for event, total, first, last in spans:
                # Rounding must not put work before its launch, or over the work before it. What an
                # external kernel queues comes before it here, but lies inside it.
                issued, (last_issued, last_end) = event.start, self._last.get(event.stream, (0, 0))
                earliest = max(issued, last_end) if last_issued <= issued else issued
                event.start = max(now - anchor.since(first), earliest)
                event.end = event.start + last.since(first)
                self._last[event.stream] = issued, event.end
                if event is not total:
                    total._absorb(event)
            if not keep:
                self._last.clear()


def settle() -> None:
    for clock in list(_clocks):
        clock.settle()
