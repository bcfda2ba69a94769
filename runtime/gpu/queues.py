"""Orders work across streams. All of it is called inside `with context:`.

Each queue counts the work that it is given, and each resource remembers the counts at which it was
last written and read. Events are recorded only when a second queue comes to depend on the first.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import TYPE_CHECKING

from opc.runtime.errors import DeviceError
from opc.runtime.gpu import entry_points
from opc.runtime.gpu.context import Context

if TYPE_CHECKING:
    from opc.runtime.gpu.memory import Buffer


class Resource:
    """Memory or a module, and the work that may still be using it."""

    __slots__ = ("faults", "users", "writer")

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.writer: tuple[Queue, int] | None = None
        self.users: dict[Queue, int] = {}
        """The last work on each queue to touch it, the writer's included."""
        self.faults: frozenset[Buffer] = frozenset()
        """The fault words of the kernels that its contents come from."""

    def is_idle(self, besides: Queue | None = None) -> bool:
        for queue, count in self.users.items():  # A loop, since `all` is slow for a launch.
            if queue is not besides and not queue.has_finished(count):
                return False
        return True


class Queue:
    """A vendor's stream."""

    def __init__(self, context: Context, handle: int | None) -> None:
        """With no handle, makes a stream of its own."""
        self.context, self._driver = context, context.driver
        if handle is None:
            handle = self._driver.get("create_stream", entry_points.STREAM_NON_BLOCKING)
            context.own(self, "destroy_stream", handle)
        self.handle: int = handle
        self.fault: Buffer | None = None
        """Where its kernels report a bad index."""
        self.unchecked: frozenset[Buffer] = frozenset()
        """The fault words that its next synchronisation must look at."""
        self.issued = self._recorded = self._finished = 0
        self._event = 0

    def refuse_capture(self) -> None:
        """A graph would keep the addresses of memory that opc goes on to give to other arrays."""
        if self.handle:
            self._driver.call("is_capturing", self.handle, status := ctypes.c_uint())
            if status:
                raise DeviceError(
                    f"the stream {self.handle:#x} is being captured into a graph, which opc's "
                    "calls from Python cannot join; call it outside the capture, or capture a "
                    "library from opc.build"
                )

    def before(self, reads: Iterable[Resource], writes: Iterable[Resource]) -> None:
        """Makes the queue wait for what must precede work on these."""
        self.refuse_capture()
        for resource in reads:
            if resource.writer and resource.writer[0] is not self:
                self._wait_for(*resource.writer)
            if not resource.faults <= self.unchecked:
                self.unchecked |= resource.faults
        for resource in writes:
            for queue, count in resource.users.items():
                if queue is not self:
                    self._wait_for(queue, count)
            if not resource.faults <= self.unchecked:  # Part of it may stay as it is.
                self.unchecked |= resource.faults

    def after(self, reads: Iterable[Resource], writes: Iterable[Resource]) -> None:
        """Notes that the work has been queued."""
        count = self.issued = self.issued + 1
        for resource in reads:
            if self not in resource.users:  # Weights may meet any number of streams in their life.
                resource.users = {q: n for q, n in resource.users.items() if not q.has_finished(n)}
            resource.users[self] = count
        for resource in writes:
            resource.writer, resource.users = (self, count), {self: count}
            resource.faults = self.unchecked

    def record(self, count: int) -> None:
        """Makes the event stand for at least that much work. Nothing else here uses the handle."""
        if self._recorded >= count:
            return
        if not self._event:
            self._event = self._driver.get("create_event", entry_points.EVENT_DISABLE_TIMING)
            self.context.own(self, "destroy_event", self._event)
        issued = self.issued  # A finaliser may add to it meanwhile.
        self._driver.call("record", self._event, self.handle)
        self._recorded = issued

    def has_finished(self, count: int) -> bool:
        if self._finished < count:
            self.record(count)
            if self._driver.attempt("query", self._event, unless=entry_points.NOT_READY):
                self._finished = self._recorded
        return self._finished >= count

    def finish(self, count: int) -> None:
        if self._finished < count:
            self.record(count)
            self._driver.call("finish_event", self._event)
            self._finished = self._recorded

    def synchronize(self) -> None:
        """The exception to the rule: this is called outside `with context:`."""
        count = self.issued
        with self.context.unlocked() as driver:
            driver.call("finish_stream", self.handle)
        self._finished = max(self._finished, count)

    def _wait_for(self, other: Queue, count: int) -> None:
        if not other.has_finished(count):
            self._driver.call("wait", self.handle, other._event, 0)
