"""How much memory opc holds, and for whom. `native/allocations.c` keeps the accounts."""

from __future__ import annotations

import heapq
import threading
from dataclasses import dataclass
from typing import NoReturn, Protocol

from opc.runtime import _native
from opc.runtime.errors import OutOfMemoryError
from opc.runtime.observe import events
from opc.runtime.observe.events import HOST, Event

CONSTANT = "constant"
"""The name of a captured array's copy on a device, which lives as long as its function."""

_LISTED = 5


class Pool(Protocol):
    def pooled(self) -> int: ...

    def release(self) -> None: ...


class _HostPool:
    def pooled(self) -> int:
        return _native.describe_pool()[0]

    def release(self) -> None:
        _native.empty_pool()


_pools: list[Pool] = [_HostPool()]
_lock = threading.Lock()


def add_device(name: str, pool: Pool) -> int:
    """Gives the number under which its allocations are counted."""
    with _lock:
        events.places.append(name)
        _pools.append(pool)
        return len(_pools) - 1


@dataclass(frozen=True)
class MemoryStats:
    """In bytes."""

    live: int
    """In arrays and workspaces."""
    peak: int
    """The most that has been live since the process began."""
    pooled: int
    """Freed, and kept for reuse."""


def memory_stats() -> dict[str, MemoryStats]:
    """The live, peak and pooled bytes of "cpu", and of each GPU that has been opened, by name."""
    return {
        events.places[place]: MemoryStats(*_native.describe_memory(place), pool.pooled())
        for place, pool in enumerate(list(_pools))
    }


def empty_cache() -> None:
    """Returns pooled memory to the system, on every device. It waits for work that uses any."""
    for pool in list(_pools):
        pool.release()


def live_buffers() -> list[Event]:
    """The allocation of each, oldest first."""
    return list(map(events.from_record, _native.live_allocations()))


def describe_largest(device: str) -> str:
    """The end of an out-of-memory message."""
    held = [buffer for buffer in live_buffers() if buffer.device == device]
    rows = [
        f"\n  {buffer.bytes:>15,} bytes  {buffer.name}"
        + f", from {buffer.line}" * bool(buffer.line)
        for buffer in heapq.nlargest(_LISTED, held, key=lambda buffer: buffer.bytes)
    ]
    return f". The largest of its {len(held)} live buffer(s):{''.join(rows)}" if held else ""


def raise_out_of_memory(size: int) -> NoReturn:
    """Called by the extension."""
    raise OutOfMemoryError(
        f"out of memory: opc asked for {size:,} bytes, and has {memory_stats()[HOST].live:,} in "
        "use on the host. Delete results that are no longer needed, or work on smaller pieces"
        + describe_largest(HOST)
    )
