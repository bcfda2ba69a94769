"""The devices that there are, and the current stream of each."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Self

from opc.runtime import targets
from opc.runtime.errors import DeviceError, DTypeError
from opc.runtime.gpu import driver, faults
from opc.runtime.gpu.context import Context
from opc.runtime.gpu.memory import Allocator
from opc.runtime.gpu.queues import Queue
from opc.runtime.gpu.timing import Clock
from opc.runtime.system import forks
from opc.runtime.targets import Target

if TYPE_CHECKING:
    from opc.runtime.gpu.arrays import DeviceArray

VENDORS = ("hip", "cuda")


class Device:
    """One GPU, or one of a simulator's two. There is one object for each, from `opc.devices`."""

    target: str
    """What its code is compiled for, such as `hip:gfx942`."""
    index: int
    """Among its vendor's devices."""
    name: str
    memory: int
    """In bytes."""

    def __init__(self, loaded: driver.Driver, index: int) -> None:
        handle, platform = loaded.get("device", index), loaded.platform
        architecture = loaded.architecture(handle)
        self.target = platform if loaded.is_simulated else f"{platform}:{architecture}"
        self.index, self.name = index, loaded.name(handle)
        self.memory = loaded.get("capacity", handle)
        self._context = Context(loaded, handle)
        self._allocator = Allocator(self._context, str(self))
        self._clock = Clock(self._context, str(self))
        self._default_queue = Queue(self._context, 0)
        self._constants: dict[int, DeviceArray] = {}
        """By the identity of the host's array."""

    def __repr__(self) -> str:
        return f"<opc device {self}: {self.name}, {self.memory / 2**30:.0f} GiB>"

    def __str__(self) -> str:
        return f"{self.target} #{self.index}"

    @forks.cached_property
    def _target(self) -> Target:
        """A GPU that opc cannot compile for is still listed."""
        return targets.parse(self.target)

    def _runs(self, target: Target) -> bool:
        if target.is_local:
            return target.device == self._context.driver.platform
        return target.name == self.target

    def _queue(self) -> Queue:
        for stream in reversed(_entered.streams):
            if stream.device is self:
                return stream._queue
        return self._default_queue


class Stream:
    """A sequence of work on one device. Inside `with stream:`, this thread's work there joins it.

    `target` and `index` are as for `to_device`; by default it is on the first GPU. `handle` is a
    `hipStream_t` or `CUstream` of another library, as an integer. opc uses it only inside `with`
    and in `synchronize`, and never destroys it.
    """

    def __init__(
        self, target: str | Device | None = None, index: int = 0, *, handle: int | None = None
    ) -> None:
        if handle is not None and not (type(handle) is int and 0 <= handle < 1 << 64):
            raise DTypeError(f"a stream's handle is its address as an int, not {handle!r}")
        self.device = find(first_vendor() if target is None else target, index)
        with self.device._context:
            self._queue = Queue(self.device._context, handle)
        self._is_foreign = handle is not None

    @property
    def handle(self) -> int:
        """The vendor's handle, for other libraries."""
        return self._queue.handle

    def synchronize(self) -> None:
        """Waits for its work, and raises any error from it."""
        faults.synchronize(self._queue)

    def __enter__(self) -> Self:
        _entered.streams.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        streams = _entered.streams
        del streams[-1 - streams[::-1].index(self)]
        if self._is_foreign:  # Its owner may now destroy it, so later waits use an event.
            with self.device._context:
                self._queue.record(self._queue.issued)

    def __repr__(self) -> str:
        return f"<opc.Stream {self.handle:#x} on {self.device}>"


class _Entered(threading.local):
    def __init__(self) -> None:
        self.streams: list[Stream] = []


_entered = _Entered()
_found: dict[str, list[Device]] = {}
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def devices(target: str | None = None) -> list[Device]:
    """The GPUs of this machine, which may be none. Simulators are listed only by name.

    With a target, such as "hip" or "gpu-sim:32": its devices, or a DeviceError that says why it has
    none.
    """
    if target is None:
        return [device for vendor in VENDORS for device in if_any(targets.parse(vendor))]
    return running(targets.parse(target))


def running(target: Target) -> list[Device]:
    """At least one, or else an error that says why there is none."""
    present = _of_kind(target)
    if matching := [device for device in present if device._runs(target)]:
        return matching
    others = ", ".join(map(str, present))
    remedy = f"there is {others}, so use target={target.device!r}" if others else "none is visible"
    raise DeviceError(f"no device runs {target}; {remedy}")


def if_any(kind: Target) -> list[Device]:
    """Those of that target's driver, whatever their architecture. No driver is no error."""
    try:
        return _of_kind(kind)
    except DeviceError:
        return []


def _of_kind(kind: Target) -> list[Device]:
    if not kind.is_gpu:
        raise DeviceError(f"{kind} is not a GPU; choose hip, cuda, gpu-sim:32 or gpu-sim:64")
    with _lock:
        if kind.device not in _found:
            loaded = driver.load(kind)
            _found[kind.device] = [Device(loaded, k) for k in range(loaded.get("count"))]
    return _found[kind.device]


def find(target: str | Device, index: int = 0) -> Device:
    if isinstance(target, Device):
        return target
    present = running(targets.parse(target))
    for device in present:
        if device.index == index:
            return device
    choices = ", ".join(str(device.index) for device in present)
    raise DeviceError(f"{target} has no device with index {index!r}; it has {choices}")


def for_host_arrays(target: Target) -> Device:
    """That of the current stream, if it runs the target, or else the first that does."""
    for stream in reversed(_entered.streams):
        if stream.device._runs(target):
            return stream.device
    return running(target)[0]


def first_vendor() -> str:
    problems = []
    for vendor in VENDORS:
        try:
            devices(vendor)
        except DeviceError as error:
            problems.append(str(error))
        else:
            return vendor
    raise DeviceError(f"there is no GPU. {'. '.join(problems)}")
