"""The devices that there are, and the current stream of each."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, NoReturn, Self

from opc.runtime import _native, targets
from opc.runtime.errors import DeviceError, DTypeError, OutOfMemoryError
from opc.runtime.gpu import driver
from opc.runtime.gpu.timing import Clock
from opc.runtime.observe import memory
from opc.runtime.system import forks
from opc.runtime.targets import Target

if TYPE_CHECKING:
    from opc.runtime.gpu.arrays import DeviceArray

VENDORS = ("hip", "cuda")


class OutOfDeviceMemoryError(DeviceError, OutOfMemoryError):
    """Code may catch it as either."""


class Device:
    """One GPU, or one of a simulator's two. There is one object for each, from `opc.devices`."""

    target: str
    """What its code is compiled for, such as `hip:gfx942`."""
    index: int
    """Among its vendor's devices."""
    name: str
    memory: int
    """In bytes."""

    def __init__(self, loaded: _native.Driver, index: int) -> None:
        self._context = context = _native.Context(loaded, index, self)
        self.name, architecture, self.memory = context.describe()
        self.target = loaded.platform + ("" if loaded.is_simulated else f":{architecture}")
        self.index = index
        context.count_under(memory.add_device(str(self), context))
        self._clock = Clock(context, str(self))
        self._loading = threading.RLock()
        """Held while a program's code and constants are sent."""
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

    @forks.cached_property
    def _exchange_queue(self) -> _native.Queue:
        """One that lasts, for a protocol that has no way to name the null stream."""
        return _native.Queue(self._context)

    def _raise_out_of_memory(self, failure: str, size: int, held: int) -> NoReturn:
        """Called by the extension."""
        raise OutOfDeviceMemoryError(
            f"{failure}; opc asked for {size:,} bytes, and has {held:,} in use there. "
            "Delete device arrays that are no longer needed, or work on smaller pieces"
            + memory.describe_largest(str(self))
        )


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
        if handle is not None:
            driver.refuse_second_hip(self.device._context.driver)
        self._queue = _native.Queue(self.device._context, handle, bool(handle))

    @property
    def handle(self) -> int:
        """The vendor's handle, for other libraries."""
        return self._queue.handle

    def synchronize(self) -> None:
        """Waits for its work, and raises any error from it."""
        self._queue.synchronize()

    def __enter__(self) -> Self:
        _native.entered_queues().append(self._queue)
        return self

    def __exit__(self, *_: object) -> None:
        queues = _native.entered_queues()
        del queues[-1 - queues[::-1].index(self._queue)]
        if self._queue.is_transient:  # Its owner may now destroy it, so later waits use an event.
            self._queue.record_progress()
            if self.device._context.driver.is_hip:  # Where a timestamp dies with its stream.
                self.device._clock.settle()

    def __repr__(self) -> str:
        return f"<opc.Stream {self.handle:#x} on {self.device}>"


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
            _found[kind.device] = [Device(loaded, k) for k in range(loaded.count())]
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
    for queue in reversed(_native.entered_queues()):
        if queue.context.device._runs(target):
            return queue.context.device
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
