"""`opc.tag`, and the loops of steps that tags reveal."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from opc.runtime import _native
from opc.runtime.errors import DTypeError
from opc.runtime.observe.events import Event, user_lines

_MOST_LOOPS = 4096


@dataclass(slots=True)
class _Loop:
    first: float
    last: Event


class Steps:
    """The tags that one line makes again and again on one thread are the steps of a loop.

    Only each loop's bounds are kept, so they are known even after a profile's buffer has filled.
    """

    def __init__(self) -> None:
        self._loops: dict[tuple[int, str], _Loop] = {}

    def add(self, event: Event) -> None:
        if (key := (event.thread, event.line)) in self._loops:
            self._loops[key].last = event
        elif len(self._loops) < _MOST_LOOPS:
            self._loops[key] = _Loop(event.start, event)

    def is_from_an_earlier_step(self, buffer: Event) -> bool | None:
        """Than the last, in the outermost loop around it. None if its thread has no steps."""
        loops = [
            loop
            for (thread, _), loop in list(self._loops.items())
            if thread == buffer.thread and loop.last.start > loop.first
        ]
        for loop in loops:
            if loop.first <= buffer.start <= (loop.last.end if loop.last.duration else math.inf):
                return buffer.start < loop.last.start
        return False if loops else None


listeners: list[Steps] = []
"""Those of the open profiles."""


class Tag:
    """A mark, which `with` stretches into a range."""

    def __init__(self, event: Event | None) -> None:
        self._event = event

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if self._event:
            self._event.end = time.monotonic()


def tag(name: str) -> Tag:
    """Marks the start of a step in each open profile; or, in a `with`, a range."""
    if not isinstance(name, str):
        raise DTypeError(f"a tag's name is a string, not a {type(name).__name__}")
    if not _native.is_recording():
        return Tag(None)
    event = Event("tag", name, lines=user_lines())
    _native.record(event)
    for steps in list(listeners):
        steps.add(event)
    return Tag(event)
