"""How many threads the pool may use, which threadpoolctl can limit.

`native/machine.c` gives the default, as it does for an exported library.
"""

from __future__ import annotations

import os

from opc.runtime import _native
from opc.runtime.errors import Error
from opc.runtime.version import VERSION

_count = 0


def configure() -> int:
    """Tells the pool its size, once, and gives it."""
    if _count:
        return _count
    if not (count := _native.thread_count()):
        raise Error(
            f"OPC_NUM_THREADS is {os.environ.get('OPC_NUM_THREADS')!r}; "
            "set it to a positive whole number, or unset it"
        )
    limit(count)
    return count


def limit(count: int) -> None:
    """Gives the pool another size, for all threads' later calls."""
    global _count
    _count = max(count, 1)
    _native.set_threads(_count)


def available_cores() -> int:
    """The cores that this process may run on, or fewer if its cgroup cannot keep them busy."""
    return _native.within_quota(_native.allowed_cores(), "")


def register_with_threadpoolctl() -> None:
    """It has no entry point, and must know of opc before a limit is set."""
    try:
        from threadpoolctl import LibController, register
    except ImportError:  # It is not installed, or is older than 3.2.
        return

    class Controller(LibController):  # type: ignore[misc]
        user_api = internal_api = "opc"
        filename_prefixes, check_symbols = ("_native.",), ("opc_extension",)

        def get_num_threads(self) -> int:
            return configure()

        def set_num_threads(self, count: int) -> None:
            limit(count)

        def get_version(self) -> str:
            return VERSION

    register(Controller)
