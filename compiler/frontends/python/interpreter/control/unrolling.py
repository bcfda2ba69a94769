"""At the start of each iteration, chooses between running it and compiling the rest of the loop."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from xdsl.dialects.builtin import FileLineColLoc

from opc.compiler.frontends.python import computed
from opc.compiler.frontends.python.interpreter.control import decisions
from opc.compiler.frontends.python.interpreter.control.decisions import Site
from opc.compiler.frontends.python.interpreter.cursors import Cursor
from opc.compiler.frontends.python.interpreter.flow import Loop
from opc.compiler.frontends.python.interpreter.frames import Frame
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.locations import location, user_location
from opc.compiler.frontends.python.scopes import tick
from opc.dialects.expr import at_least
from opc.runtime import limits
from opc.runtime.errors import LimitError, TraceError

SHORT = 8
"""A loop of up to this many iterations is unrolled, so that they fuse."""

_MOST_COPIES = 32
"""Of the body of short loops that are nested."""

_MOST_TESTS = 256
"""A `while` that is unrolled though values decide its end must end by itself within this."""


class Way(Enum):
    UNROLL = auto()
    PEEL = auto()
    """One iteration of a `for`, if there is one."""
    COMPILE = auto()


@dataclass
class Visit:
    """From the entry to a loop until its end."""

    site: Site
    location: FileLineColLoc | None
    since: int = field(default_factory=tick)
    iterations: int = 0
    guards: int = 0
    """How many the trace had when the last iteration began."""
    effects: int = field(default_factory=lambda: session().recorder.effects)
    statements: int = field(default_factory=lambda: session().control.statements)
    copies: int = 0
    """How many iterations it is expected to have, if it is unrolled only because it is short."""
    is_unrolled: bool = False
    is_while: bool = False

    @property
    def can_roll(self) -> bool:
        """Once it has had an effect, another attempt must have that effect too."""
        return self.effects == session().recorder.effects


def arrive(frame: Frame, loop: Loop) -> Visit:
    if frame.at in loop.members:
        visit: Visit = frame.visits_to_loops[loop.header]
        visit.iterations += 1
        return visit
    at = location(frame.code.co_filename, loop.line) if frame.is_users else user_location()
    site = decisions.site_at(loop.header, at, is_loop=True)
    frame.visits_to_loops[loop.header] = visit = Visit(site, at)
    return visit


def _loops() -> Iterator[Visit]:
    """Those that the trace is in."""
    for frame in session().frames:
        for header, visit in frame.visits_to_loops.items():
            if frame.at in frame.flow.loops[header].members:
                yield visit


def _short_loops() -> Iterator[Visit]:
    return (visit for visit in _loops() if visit.copies)


def is_in_compiled_loop() -> bool:
    """Or in one of its first iterations, which have been peeled."""
    return any(not visit.is_unrolled for visit in _loops())


def roll(*, whiles_only: bool) -> None:
    """Starts again with the short loops around here compiled. Their bodies may then do more."""
    found = (x.site for x in _short_loops() if x.can_roll and (x.is_while or not whiles_only))
    session().choose(session().choices.loops.rolled, set(found))


def choose(frame: Frame, loop: Loop, visit: Visit, cursor: Cursor | None) -> Way:
    s, loops, site = session(), session().choices.loops, visit.site
    is_for = frame.flow.instructions[loop.header].op == "next_"
    if visit.is_unrolled:
        if not is_for:
            _watch_while(visit)
        _check_size(visit)
        return Way.UNROLL
    if why := _why_unrolled(frame, visit, cursor, is_for=is_for):
        visit.is_unrolled = True
        if frame.is_users:
            s.control.unrolled[site.where] = why
        return Way.UNROLL
    if visit.iterations < loops.peeled[site]:
        return Way.PEEL if is_for else Way.UNROLL
    s.choose(loops.rolled, {x.site for x in _short_loops() if x.copies > 2 and x.can_roll})
    return Way.COMPILE


def _why_unrolled(frame: Frame, visit: Visit, cursor: Cursor | None, *, is_for: bool) -> str:
    loops = session().choices.loops
    if visit.site in loops.unrolled:
        return loops.unrolled[visit.site]
    if is_for and cursor is None:
        return "because it is not over a range or an array"
    if not frame.can_compile_loops:
        return "because it is in a generator"
    if cursor is None:
        visit.copies, visit.is_while = int(visit.site not in loops.rolled), True
        return "because it is short" * visit.copies
    if not (count := cursor.remaining()).is_constant:
        return ""
    copies = count.offset * math.prod(x.copies for x in _short_loops())
    is_short = count.offset <= SHORT and copies <= _MOST_COPIES and visit.site not in loops.rolled
    if is_short or count.offset <= 1:
        visit.copies = max(count.offset, 1)
    return "because it is short" if visit.copies else ""


def _watch_while(visit: Visit) -> None:
    """Only running it shows how long it is, and whether run-time values decide that."""
    s, loops = session(), session().choices.loops
    is_traced, guards = s.trace.scope.since > visit.since, len(s.trace.assumptions)
    if visit.copies:
        is_guarded = visit.iterations > 1 and guards > visit.guards
        visit.guards, visit.copies = guards, visit.iterations + 1
        if visit.can_roll and (is_traced or is_guarded or visit.iterations >= SHORT):
            s.choose(loops.rolled, {visit.site})
        if is_traced and visit.iterations > _MOST_TESTS:
            s.trace.wanted = s.control.conditions()
            raise TraceError(
                "values decide when this loop ends, so it cannot be unrolled, and it has had an "
                "effect in Python, so it cannot be compiled; move that out of the loop"
            )
        return
    is_for_integers = loops.unrolled.get(visit.site, "").endswith(decisions.OVERFLOW)
    if (is_traced and visit.iterations > _MOST_TESTS) or (
        is_for_integers and visit.iterations > decisions.LONGEST_EXACT
    ):
        s.trace.wanted = s.control.conditions()
        s.escalate()
        s.control.give_up_unrolling([visit.site])


def _check_size(visit: Visit) -> None:
    """Each copy of a branch or of a compiled loop has kernels of its own, and is slow to build."""
    control = session().control
    if not visit.copies and control.statements - visit.statements > limits.UNROLLED_BRANCHES:
        why = control.unrolled.get(visit.site.where, "")
        raise LimitError(
            f"the loop at {visit.site.where} is unrolled{why and ' '}{why}. Its iterations may "
            f"hold {limits.UNROLLED_BRANCHES} compiled loops and branches on an array's values, "
            "and they have more; remove that cause, or jit only the loop's body"
        )


def has_item(cursor: Cursor) -> computed.Flag:
    t, condition = session().trace, at_least(cursor.remaining(), 1)
    if t.is_snapshot or t.varies(condition.slack):
        return t.promise(condition, "for a loop to run") or computed.holds(condition)
    return t.decide(condition, "for whether a loop runs")
