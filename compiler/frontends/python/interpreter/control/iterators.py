"""Nothing can put an iterator back, so no path may see what another has done to one."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from opc.compiler.frontends.python.interpreter.values import is_own_iterator, session
from opc.runtime.errors import TraceError

if TYPE_CHECKING:
    from opc.compiler.frontends.python.interpreter.frames import Frame


class Iterators:
    """It goes by their ids, since a generator is closed when the function lets go of it."""

    def __init__(self) -> None:
        self.uses: dict[int, int] = {}
        """How often the present path has used each, inside bodies."""
        self._all_uses: dict[int, tuple[Any, int]] = {}
        self._sources: dict[int, list[int]] = {}
        """Those from which one such as a `map` takes its items."""
        self.frames = weakref.WeakKeyDictionary[Any, "Frame"]()
        """That of each generator."""
        self._held: list[Any] = []

    @property
    def is_watching(self) -> bool:
        return bool(self._all_uses) or session().trace.is_in_body or bool(session().trace.seal)

    def settle(self) -> None:
        """Once there is one path again. What only some paths have used stays unusable."""
        self._all_uses = {k: x for k, x in self._all_uses.items() if self.uses.get(k, 0) != x[1]}
        self.uses = {}

    def note_made(self, iterator: Any, args: Iterable[Any]) -> None:
        given = (x for x in args if is_own_iterator(x) and x is not iterator)
        self._sources[id(iterator)] = self._with_sources(map(id, given))

    def _with_sources(self, keys: Iterable[int]) -> list[int]:
        return [x for key in keys for x in (key, *self._sources.get(key, ()))]

    def use(self, iterator: Any) -> None:
        if not self.is_watching or not is_own_iterator(iterator):
            return
        for key in self._with_sources([id(iterator)]):
            if (seal := session().trace.seal) and key in seal.iterators:
                raise seal.refusal("takes an item from an iterator that is not its own")
            count = self._all_uses.get(key, (None, 0))[1]
            if self.uses.get(key, 0) != count:
                raise TraceError(
                    "an iterator is used on a path that depends on an array's values, and then "
                    "again; make a list or an array of its items first"
                )
            if session().trace.is_in_body:
                self.uses[key], self._all_uses[key] = count + 1, (iterator, count + 1)

    def hold(self, keys: Iterable[int]) -> None:
        """Where paths part. Their states keep a generator alive after the function has left it."""
        live = set(self._with_sources(keys))
        found = (x for x, frame in self.frames.items() if id(x) in live and _cleans_up(x, frame))
        self._held += [x for x in found if x not in self._held]

    def finish(self) -> None:
        if any(id(x) in self._all_uses or _cleans_up(x, self.frames[x]) for x in self._held):
            raise TraceError(
                "a generator is left inside a `try` or a `with`, after a loop or a branch of the "
                "program, so opc cannot tell when it is closed; run it to its end"
            )


def _cleans_up(generator: Any, frame: Frame) -> bool:
    return generator.gi_suspended and any(frame.handlers())
