"""What a profile saw, and what follows from it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from opc.runtime.observe.events import Event
from opc.runtime.observe.memory import CONSTANT
from opc.runtime.observe.tags import Steps

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Buffers:
    """Those that one line allocated for one purpose."""

    device: str
    line: str
    name: str
    count: int
    bytes: int


@dataclass(frozen=True)
class Peak:
    """The moment at which a device held the most."""

    bytes: int
    time: float
    buffers: list[Buffers]
    """What was live then, largest first."""


@dataclass(frozen=True)
class Recording:
    start: float
    end: float
    inherited: Sequence[Event]
    """The allocations that were live at the start."""
    events: list[Event]
    tags: list[Event]
    leaks: list[Buffers]
    dropped: int
    thread_names: dict[int, str]

    def with_live_bytes(self) -> Iterator[tuple[Event, int]]:
        """Each event, and the bytes that were live on its device once it had been issued."""
        live = self._first_bytes()
        for event in self.events:
            live[event.device] += {"alloc": event.bytes, "free": -event.bytes}.get(event.kind, 0)
            yield event, live[event.device]

    def curves(self) -> dict[str, list[tuple[float, int]]]:
        """For each device, the times at which its live bytes changed, and to what."""
        first = self._first_bytes()
        curves = {device: [(self.start, size)] for device, size in first.items()}
        for event, live in self.with_live_bytes():
            if event.buffer is not None:
                curves.setdefault(event.device, [(self.start, 0)]).append((event.start, live))
        return curves

    def peaks(self) -> dict[str, Peak]:
        peaks = {}
        for device, curve in self.curves().items():
            changes = max(range(len(curve)), key=lambda k: curve[k][1])
            held = {x.buffer: x for x in self.inherited if x.device == device}
            for x in [x for x in self.events if x.buffer and x.device == device][:changes]:
                if x.kind == "alloc":
                    held[x.buffer] = x
                else:
                    held.pop(x.buffer, None)
            peaks[device] = Peak(curve[changes][1], curve[changes][0], _by_line(held.values()))
        return peaks

    def _first_bytes(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for buffer in self.inherited:
            sizes[buffer.device] += buffer.bytes
        return sizes


def find_leaks(survivors: Iterable[Event], steps: Steps) -> list[Buffers]:
    """Of the buffers that were allocated in a profile and are still live."""
    leaked = []
    for group in grouped((x for x in survivors if x.name != CONSTANT), _purpose).values():
        verdicts = [(buffer, steps.is_from_an_earlier_step(buffer)) for buffer in group]
        leaked += [buffer for buffer, verdict in verdicts if verdict]
        # With no tags to go by, each time that a thread comes back to the line is a new step.
        untagged = (buffer for buffer, verdict in verdicts if verdict is None)
        leaked += [x for same in grouped(untagged, lambda x: x.thread).values() for x in same[:-1]]
    return _by_line(leaked)


def grouped(events: Iterable[Event], key: Callable[[Event], Key]) -> dict[Key, list[Event]]:
    groups = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return groups


def _purpose(buffer: Event) -> tuple[str, str, str]:
    return buffer.device, buffer.line, buffer.name


def _by_line(buffers: Iterable[Event]) -> list[Buffers]:
    found = [
        Buffers(*purpose, len(group), sum(buffer.bytes for buffer in group))
        for purpose, group in grouped(buffers, _purpose).items()
    ]
    return sorted(found, key=lambda each: -each.bytes)
