"""The words in which kernels report a bad index, and the synchronisation that looks at them."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable

from opc.runtime.compiled.failures import raise_bad_index
from opc.runtime.gpu.memory import Allocator, Buffer
from opc.runtime.gpu.queues import Queue

_BYTES = ctypes.sizeof(ctypes.c_int)


def new_word(allocator: Allocator, queue: Queue) -> Buffer:
    """Called inside `with context:`. Its owner keeps it until the kernels that have it are done."""
    word = allocator.take(_BYTES, queue, None)
    queue.context.driver.call("fill", word.block.address, 0, _BYTES, queue.handle)
    word.block.forget()  # Or else it would keep its queue alive.
    return word


def word_of(queue: Queue, allocator: Allocator) -> Buffer:
    """The word for a kernel whose error waits for the queue's next synchronisation."""
    queue.fault = queue.fault or new_word(allocator, queue)
    if queue.fault not in queue.unchecked:
        queue.unchecked |= {queue.fault}
    return queue.fault


def check(queue: Queue, words: Iterable[Buffer]) -> None:
    """Waits for the queue, and raises the error that any of the words holds, once."""
    found = {word: ctypes.c_int() for word in words}
    try:
        with queue.context.unlocked() as driver:
            for word, value in found.items():
                driver.call(
                    "download", ctypes.byref(value), word.block.address, _BYTES, queue.handle
                )
    finally:
        queue.synchronize()
    if raised := [word for word, value in found.items() if value]:
        with queue.context as driver:
            for word in raised:
                driver.call("fill", word.block.address, 0, _BYTES, queue.handle)
        queue.synchronize()
        raise_bad_index()


def synchronize(queue: Queue) -> None:
    """Waits for the queue, and raises for a bad index in its work or in any that it has read."""
    with queue.context:
        words, queue.unchecked = queue.unchecked, frozenset()
    check(queue, words)
