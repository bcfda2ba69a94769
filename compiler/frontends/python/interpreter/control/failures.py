"""What a call has done by the time that its program raises.

`graph.raise` is cheap, but ends the program with no results, and so loses the writes and the output
that wait for them. Such a call is put back to its start, and **rerun** from a trace in which each
check is a branch. Its failing path leaves the function as a `raise` does. Other calls pay
only for a copy of the small arrays that they update.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from opc.compiler.frontends.python.interpreter.frames import Frame
from opc.compiler.frontends.python.interpreter.results import certainty_of
from opc.compiler.frontends.python.interpreter.values import Restart, has_type, session
from opc.compiler.frontends.python.scopes import Scope, Test, tick
from opc.runtime.calls import script
from opc.runtime.calls.script import Certainty

_PASSED = "the checks that the next instruction has passed"


@dataclass
class _Start:
    """Of the present instruction."""

    frame: Frame
    stack: list[Any]
    scope: Scope
    passed: frozenset[Hashable]
    flags: int = 0
    """How many checks of a `bool[]` it has come to. Each time that it runs, it makes new ones."""


class Interruption(Restart):
    """Abandons an instruction at a check, so that the machine can fork there."""

    def __init__(self, test: Test, error: Exception, passed: frozenset[Hashable]) -> None:
        self.test, self.error, self._passed = test, error, passed

    def repeat(self) -> None:
        """On the path that passes the check."""
        s = session()
        s.frames[-1].next, s.trace.scope.made[_PASSED] = s.frames[-1].at, self._passed


class Failures:
    def __init__(self, *, is_rerun: bool) -> None:
        self.is_rerun = is_rerun
        self.can_fork = False
        """Whether the running machine is the function's own, and so has a script to leave to."""
        self._start: _Start | None = None
        self._until: float = 0
        """An effect from before this time may come before the program's error."""
        self._loses_effects = self._has_indices = False
        self.never_returns = False
        """Each path of the rerun ends in an error."""

    # The first run

    def note(self) -> None:
        """For a `graph.raise`. In a loop, all of the body comes before it."""
        if self.can_fork:
            self._until = math.inf if session().trace.is_in_body else tick()

    def note_indices(self) -> None:
        """For an array of them. A kernel may have updated arrays before it finds a bad one."""
        self.note()
        self._has_indices |= self.can_fork

    def settle(self) -> None:
        """Once the trace has left all bodies."""
        self._until = min(self._until, tick())

    def find_losses(self) -> None:
        earlier = (x for x in session().heap.deferred if x.is_effect and x.time < self._until)
        self._loses_effects = any(Certainty.OF_PROGRAM not in certainty_of(x) for x in earlier)

    def backup(self, *, has_guessed: bool, has_out: bool) -> Any:
        """The script's operand that puts a call back to its start; or None, for no rerun."""
        s = session()
        if s.attempts.record.has_failed:
            return ()
        if has_out and (has_guessed or self._has_indices):
            return None  # Past a bad index, it has written `out=`, which it may have read.
        lasting = (x for x in s.parameters.bindings if not (x.is_private or x.is_fresh))
        updated = [x.register for x in lasting if x.is_updated]
        if not (self._loses_effects or has_guessed or (self._has_indices and updated)):
            return None
        return s.recorder.derive(script.back_up, *updated) if updated else ()

    # The rerun

    def begin(self, frame: Frame) -> None:
        """Before each instruction."""
        scope = session().trace.scope
        passed = scope.made.pop(_PASSED, frozenset())
        self._start = _Start(frame, list(frame.stack), scope, passed) if self.can_fork else None

    @property
    def forks_at_checks(self) -> bool:
        return self._start is not None

    def end(self) -> None:
        self._start = None

    def interrupt(self, test: Test, error: type[Exception], message: str) -> None:
        """At a check, unless it has been passed or the instruction could not be run again."""
        if (start := self._start) is None or start.scope is not session().trace.scope:
            return
        start.flags += isinstance(test, SSAValue)
        key = start.flags if isinstance(test, SSAValue) else tuple(test)
        frame, operands = start.frame, start.stack[len(start.frame.stack) :]
        is_repeatable = frame.instruction.op in ("apply", "sink", "call", "delete") and not any(
            has_type(x, Iterator) for x in operands
        )
        if is_repeatable and key not in start.passed:
            frame.stack = start.stack
            raise Interruption(test, error(message), start.passed | {key})
