"""`opc.on_launch`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opc.runtime.errors import DTypeError
from opc.runtime.observe.calls import Launch, Tool

Hook = Callable[[Launch], object]


class Hooks(Tool):
    """Attached until `.remove()`, or until the end of a `with`."""

    def __init__(self, before: Hook | None, after: Hook | None) -> None:
        self._before, self._after = before, after
        super().__init__()

    @contextmanager
    def _around_launch(self, launch: Launch) -> Iterator[None]:
        if self._before is not None:
            self._before(launch)
        yield
        if self._after is not None:
            self._after(launch)


def on_launch(before: Hook | None = None, after: Hook | None = None) -> Hooks:
    """Calls `before(launch)` and `after(launch)` around each kernel, on the thread that launches.

    They are attached at once, for every thread, until the handle's `.remove()` or the end of a
    `with`. An exception from one ends that call, and reaches its caller.
    """
    if before is None and after is None:
        raise DTypeError("on_launch needs a function for before=, for after=, or for both")
    for hook in (before, after):
        if hook is not None and not callable(hook):
            raise DTypeError(f"a hook is a function of one launch, not a {type(hook).__name__}")
    return Hooks(before, after)
