"""How many threads the pool may use. `native/machine.c` decides, as for an exported library."""

from __future__ import annotations

import os
from functools import cache

from opc.runtime import _native
from opc.runtime.errors import Error


@cache
def configure() -> int:
    """Tells the pool its size, once, and gives it."""
    if not (count := _native.thread_count()):
        raise Error(
            f"OPC_NUM_THREADS is {os.environ.get('OPC_NUM_THREADS')!r}; "
            "set it to a positive whole number, or unset it"
        )
    _native.set_threads(count)
    return count


def available_cores() -> int:
    """The cores that this process may run on, or fewer if its cgroup cannot keep them busy."""
    return _native.within_quota(_native.allowed_cores(), "")
