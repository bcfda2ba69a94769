"""Packages that register things through an `opc.plugins` entry point.

Finding them reads every installed package's metadata, so it waits until a look-up fails.
"""

import threading
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

from opc.runtime.errors import Error
from opc.runtime.system import forks

T = TypeVar("T")

_here = threading.local()
_calling = forks.Lock()
_called: set[str] = set()
_problems: list[str] | None = None
"""None until they have been loaded."""


def is_loading() -> bool:
    return getattr(_here, "is_loading", False)


def look_up(find: Callable[[], T | None]) -> T | None:
    """What `find` gives, with the plug-ins if need be. A broken one may be why that is nothing."""
    if (found := find()) is None:
        _load()
        if (found := find()) is None:
            load()
    return found


def load() -> None:
    """Loads them all, and then reports any that failed."""
    _load()
    if _problems:
        raise Error("\n".join(_problems))


def _load() -> None:
    global _problems
    if _problems is not None or is_loading():
        return
    with forks.importing("importlib.metadata"):
        from importlib.metadata import entry_points

    problems, _here.is_loading = [], True
    try:
        for entry in sorted(entry_points(group="opc.plugins"), key=lambda entry: entry.name):
            try:
                # Outside any lock of ours, since another thread may be importing it too.
                loaded = entry.load()
                with _calling:
                    if not isinstance(loaded, ModuleType) and entry.value not in _called:
                        loaded()
                        _called.add(entry.value)
            except Exception as error:
                package = entry.dist.name if entry.dist else entry.module
                problems.append(
                    f"the plug-in {entry.name} = {entry.value} failed to load; repair or uninstall "
                    f"the package {package}\n{type(error).__name__}: {error}"
                )
    finally:
        _here.is_loading = False
    _problems = problems
