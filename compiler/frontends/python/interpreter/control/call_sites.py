"""Lets a custom gradient's rule be traced as if in the body that called its function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from opc.compiler.frontends.python.interpreter.control.decisions import Site
from opc.compiler.frontends.python.interpreter.control.states import State, are_same, capture
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.scopes import Scope
from opc.runtime.errors import TraceError


@dataclass(frozen=True)
class CallSite:
    scope: Scope
    loops: Sequence[Site]
    """The compiled ones around it. If the rule cannot be part of a loop, they are unrolled."""

    @classmethod
    def here(cls) -> CallSite:
        return cls(session().trace.scope, tuple(session().control.active))

    @contextmanager
    def resumed(self, what: str) -> Iterator[None]:
        """For the block that the builder has been moved to, if any, which may run many times."""
        s, t = session(), session().trace
        if t.builder.block is t.scope.block:
            yield
            return
        before, active = capture(0), list(s.control.active)
        s.control.active += self.loops
        try:
            with t.inside(scope := t.continuation(self.scope)):
                yield
        finally:
            s.control.active[:] = active
        if _has_changed(before, scope):
            problem = (
                f"{what} has an effect or changes something outside it; in a compiled loop, a "
                "branch on an array's values or a checkpoint, it can only compute its result"
            )
            s.control.unroll(self.loops[-1:], problem)
            raise TraceError(problem)


def _has_changed(before: State, scope: Scope) -> bool:
    after = capture(0, before)
    kept = before.holders.keys() & after.holders.keys()
    return (
        list(map(id, before.deferred)) != list(map(id, after.deferred))
        or any(before.uses.get(k) != after.uses.get(k) for k in before.iterators)
        or not all(are_same(before.holders[k].items, after.holders[k].items) for k in kept)
        or any(
            place.born < scope.since and contents != before.contents(place)
            for place, contents in after.places.items()
        )
    )
