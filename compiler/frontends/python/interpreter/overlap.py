"""Arrays that a call gets from outside may share memory, which matters once it writes one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from opc.compiler.frontends.python.interpreter.recorder import Recorder, Register
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.scopes import tick
from opc.runtime import _native
from opc.runtime.errors import TraceError
from opc.runtime.types.arrays import descriptor


@dataclass(eq=False)
class Buffer:
    register: Register
    source: str
    place: Place | None = None
    """Once the program has it."""
    host_read: int = 0
    """When the script last read it, by `tick`."""
    is_written_by_host: bool = False

    @property
    def first_write(self) -> int:
        """By the program, which the script's reads and the program's other inputs do not see."""
        return self.place.family.first_write if self.place else 0

    @property
    def last_use(self) -> int:
        return max(self.host_read, self.place.family.last_read if self.place else 0)


def view_of(array: Any) -> tuple[Any, ...]:
    """Equal for arrays that have the same elements in the same places."""
    array = descriptor(array)
    return array.ctypes.data, array.dtype, array.shape, array.strides


def _sharing(written: int, *arrays: Any) -> tuple[tuple[int, int, bool], ...]:
    """Each pair that shares memory and has a written array, and whether the two are one view."""
    return tuple(
        (i, j, view_of(a) == view_of(b))
        for i, a in enumerate(arrays[:written])
        for j, b in enumerate(arrays[i + 1 :], i + 1)
        if not _native.are_apart(1, a, b) and _share(descriptor(a), descriptor(b))
    )


def _share(a: Any, b: Any) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class Overlap:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.buffers: list[Buffer] = []
        self._guarded = 0, 0

    def use_again(self, since: int) -> None:
        """What has been used since then stands for many uses, of which some follow each write."""
        for buffer in (x for x in self.buffers if x.last_use > since):
            buffer.host_read = tick()

    def guard(self) -> bool:
        """Guards which of them share memory. Gives False if two that are one view must be one."""
        written = [x for x in self.buffers if x.first_write or x.is_written_by_host]
        if not written or len(self.buffers) < 2:
            return True
        buffers = list(dict.fromkeys([*written, *self.buffers]))
        registers = [x.register for x in buffers]
        arrays = [x.example for x in registers]
        are_apart = _native.are_apart(len(written), *arrays)
        if self._guarded != (counts := (len(written), len(buffers))):
            test, self._guarded = _native.are_apart if are_apart else _sharing, counts
            outcome = self._recorder.derive(test, len(written), *registers)
            self._recorder.guard_value(outcome, "which of its arrays share memory")
        for i, j, is_one_view in () if are_apart else _sharing(len(written), *arrays):
            a, b = buffers[i], buffers[j]
            is_stale = any(0 < x.first_write < y.last_use for x, y in ((a, b), (b, a)))
            if is_stale and (a.place is None or a.place is not b.place):
                if is_one_view:
                    return False
                raise _overlapping(a, b)
        return True


def _overlapping(a: Buffer, b: Buffer) -> TraceError:
    return TraceError(
        f"{a.source} and {b.source} overlap in memory, and one is used after the other is updated; "
        "take the view inside the function, from the whole array, or use a copy"
    )
