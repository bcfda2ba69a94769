"""A caching allocator. The vendors' own are slow, and wait for the whole device."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from functools import lru_cache

from opc.runtime import _native
from opc.runtime.errors import DeviceError, OutOfMemoryError
from opc.runtime.gpu import entry_points
from opc.runtime.gpu.context import Context
from opc.runtime.gpu.queues import Queue, Resource
from opc.runtime.observe import memory


class OutOfDeviceMemoryError(DeviceError, OutOfMemoryError):
    """Code may catch it as either."""


class Block(Resource):
    __slots__ = ("address", "size")

    def __init__(self, address: int, size: int) -> None:
        super().__init__()
        self.address, self.size = address, size


class Borrowed(Block):
    """Another library's memory."""

    __slots__ = ("lender",)
    lender: object


class Buffer:
    """Has a block for as long as it lives, and then gives it back."""

    __slots__ = ("_account", "_home", "block")

    def __init__(self, block: Block, home: list[Block], account: _native.Allocation | None) -> None:
        self.block, self._home, self._account = block, home, account

    def __del__(self) -> None:
        self._home.append(self.block)  # It takes no lock, since it may run inside one.


@lru_cache(1024)
def size_class(size: int) -> int:
    """Eight sizes to each doubling, so that arrays of nearly one size share blocks."""
    step = max(512, 1 << max(size.bit_length() - 4, 0))
    return -(-size // step) * step


class Allocator:
    """Called inside `with context:`, except for `pooled` and `release`."""

    def __init__(self, context: Context, device: str) -> None:
        self._context, self._driver, self._device = context, context.driver, device
        self._idle: defaultdict[int, list[Block]] = defaultdict(list)
        self._blocks: set[Block] = set()
        """All of them, so that the collector never takes one that a buffer is about to return."""
        self._place = memory.add_device(device, self)
        self.borrowed: list[Block] = []
        """Other libraries' memory, which has no array any more but may still be in use."""
        self.escaped: list[Block] = []
        """Blocks that other libraries may still be using, on streams that opc cannot follow."""

    def return_borrowed(self) -> None:
        waiting = [self.borrowed.pop() for _ in range(len(self.borrowed))]
        self.borrowed += [block for block in waiting if not block.is_idle()]

    def _recapture(self) -> None:
        if blocks := [self.escaped.pop() for _ in range(len(self.escaped))]:
            self._driver.call("finish_device")
            for block in blocks:
                self._idle[block.size].append(block)

    def take(self, wanted: int, queue: Queue, name: str | None) -> Buffer:
        """Memory that work on the queue may use at once. Only what has a name is accounted for."""
        queue.refuse_capture()
        # A sanitizer sees an overflow on the simulator only if nothing is added to the size.
        size = (wanted or 1) if self._driver.is_simulated else size_class(wanted or 1)
        idle = self._idle[size]
        for index in reversed(range(len(idle))):
            if idle[index].is_idle(besides=queue):
                block = idle.pop(index)
                break
        else:
            block = self._allocate(size)
        block.faults = frozenset()
        if self._driver.is_simulated and block.users:
            # An earlier result must not pass for one that a kernel failed to store.
            self._driver.call("fill", block.address, 0xFF, size, queue.handle)
            queue.after((), [block])
        return Buffer(block, idle, _native.Allocation(self._place, wanted, name) if name else None)

    def pooled(self) -> int:
        return sum(size * len(idle) for size, idle in list(self._idle.items()))

    def release(self) -> None:
        if (self.pooled() or self.borrowed or self.escaped) and not self._context.is_inherited:
            with self._context:
                self.empty_cache()

    def empty_cache(self) -> None:
        self.return_borrowed()
        self._recapture()
        # A block may be the last to refer to a stream, whose fault word then becomes idle too.
        while self.pooled():
            for idle in self._idle.values():
                while idle:
                    self._free(idle.pop())

    def _free(self, block: Block) -> None:
        for queue, count in block.users.items():
            queue.finish(count)
        self._driver.call("free", block.address)
        self._blocks.remove(block)

    def _allocate(self, size: int) -> Block:
        self._recapture()
        address = ctypes.c_void_p()
        if not self._driver.attempt("allocate", address, size, unless=entry_points.OUT_OF_MEMORY):
            self.empty_cache()
            try:
                self._driver.call("allocate", address, size)
            except DeviceError as error:
                used = sum(block.size for block in self._blocks)
                raise OutOfDeviceMemoryError(
                    f"{error}; opc asked for {size:,} bytes, and has {used:,} in use there. "
                    "Delete device arrays that are no longer needed, or work on smaller pieces"
                    + memory.describe_largest(self._device)
                ) from None
        self._blocks.add(block := Block(address.value or 0, size))
        return block
