"""Which loops are compiled, and what the trace tries next when that fails.

A loop is compiled unless it is short. If its body, or what follows it, turns out to need a Python
value, the trace starts again and unrolls it.
"""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.dialects.builtin import FileLineColLoc

from opc.compiler.frontends.python.interpreter.control.iterators import Iterators
from opc.compiler.frontends.python.interpreter.values import Retry, session
from opc.compiler.frontends.python.locations import user_location
from opc.compiler.frontends.python.scopes import Source, Test, sources_of, tick
from opc.dialects.control import WhileOp
from opc.runtime.errors import TraceError

if TYPE_CHECKING:
    from opc.compiler.frontends.python.interpreter.control.witnesses import Witness
    from opc.compiler.frontends.python.interpreter.effects import Setting
    from opc.compiler.frontends.python.memory import Place

_MOST_PEELED = 2

LONGEST_EXACT = 1024
"""Up to this many iterations are unrolled so that a Python integer may pass 64 bits."""


class Site(NamedTuple):
    """A loop or a branch, as it is reached by one chain of calls."""

    positions: tuple[tuple[int, int], ...]
    where: str
    is_loop: bool


def site_at(position: int, at: FileLineColLoc | None, *, is_loop: bool) -> Site:
    *callers, frame = session().frames
    positions = (*((id(x.code), x.at) for x in callers), (id(frame.code), position))
    return Site(positions, _spelled(at), is_loop)


def _spelled(at: FileLineColLoc | None) -> str:
    return f"{os.path.basename(at.filename.data)}:{at.line.data}" if at else "the call"


class Aliasing(IntEnum):
    """What is done about arrays that share memory on only some paths. Each costs more."""

    WATCHED = 0
    """An update of one leaves the other unusable."""
    TRACKED = 1
    """The program notes which arrays are one, and an update reaches the other."""
    SPLIT = 2
    """As well, what uses a variable that may be a view is traced once for each view."""


@dataclass
class LoopChoices:
    rolled: set[Hashable] = field(default_factory=set)
    """Those to compile, though they seemed short."""
    unrolled: dict[Hashable, str] = field(default_factory=dict)
    """Each with the reason."""
    endless: set[Hashable] = field(default_factory=set)
    """Those that were unrolled, and did not come to an end."""
    peeled: Counter[Hashable] = field(default_factory=Counter)
    """How many first iterations run by themselves, since a variable's type is not yet steady."""
    hoisted: set[Hashable] = field(default_factory=set)
    """Each loop that stands outside the branches that lead to it, and so may not run."""
    problems: dict[Hashable, str] = field(default_factory=dict)
    steady: set[Hashable] = field(default_factory=set)
    """Where a list that is indexed by a loop was taken to grow with it, and does not."""
    keeping: set[Hashable] = field(default_factory=set)
    """The keys of `Control.kept`, whose lists must be there before any body is."""
    careful: set[Hashable] = field(default_factory=set)
    """Those that keep what leads to a `break` inside them, and are guarded to run at least once."""


class _Guess(NamedTuple):
    items: list[Any]
    site: Hashable
    time: int


class Control:
    """One attempt's loops and branches."""

    def __init__(self, choices: LoopChoices) -> None:
        self.active: list[Site] = []
        """The compiled loops that the trace is in."""
        self.counts: dict[Hashable, int | None] = {}
        """Each compiled loop that could be unrolled, with its iterations in this call if known."""
        self.repeating: list[Hashable] = []
        """Those whose effects wait for the program."""
        self.tests: dict[Hashable, Test] = {}
        self.unrolled: dict[str, str] = {}
        """For `explain`: why each loop was, by its line."""
        self.settings: list[Setting] = []
        self.iterators = Iterators()
        self.kept: dict[Hashable, list[Any]] = {key: [] for key in choices.keeping}
        """What each call in a body has put in a container from outside. See `lists.keep`."""
        self.copies: list[Witness] = []
        """For the containers that were read back from rows, and so must not be changed."""
        self._rebuilt: dict[int, tuple[Any, Hashable]] = {}
        """By its id, each value that may be a copy of another, with the site that made it."""
        self._guesses: list[_Guess] = []
        self.written: dict[Hashable, Sequence[Place]] = {}
        """The arrays that each loop wrote when it was last traced."""
        self.errstates: dict[int, Any] = {}
        """What was in force before each `np.errstate`, by its id."""
        self.moved_calls: list[tuple[int, int]] = []
        """A deferred call's time before a merge and after it. Its results may outlive the merge."""
        self.statements = 0
        """How many branches and compiled loops the graph has."""
        self.has_clashed = False
        """Whether a variable that has no one form has been used."""
        self.calls = 0
        """How many deferred calls in compiled loops have been given a key."""
        self.may_raise = False
        """Whether the program has a `graph.raise`."""

    def settle(self) -> None:
        """Once there is one path again, outside all bodies."""
        self.settings = []
        self.iterators.settle()
        session().trace.overwritten.clear()
        session().failures.settle()

    def check_copies(self) -> None:
        for witness in self.copies:
            witness.check_containers()

    def note_rebuilt(self, value: Any, site: Hashable) -> None:
        self._rebuilt[id(value)] = value, site

    def require_identity(self, *values: Any) -> None:
        """For code that asks which object each is."""
        if sites := [self._rebuilt[id(x)][1] for x in values if id(x) in self._rebuilt]:
            reason = "the identity of a value is needed, and a loop or a branch has copied it"
            self.unroll(sites, reason)
            raise TraceError(f"{reason}; compare indices or values instead")

    def is_testing(self) -> bool:
        """Whether it is in a body, or at the test of a `while` that may be compiled."""
        s = session()
        if s.trace.is_in_body or not s.frames:
            return s.trace.is_in_body
        frame, where = s.frames[-1], _spelled(user_location())
        is_unrolled = any(
            isinstance(x, Site) and x.where == where for x in s.choices.loops.unrolled
        )
        return frame.line in frame.flow.while_lines and not is_unrolled

    def guess_growth(self, items: list[Any]) -> bool:
        """Whether a list may be taken to grow, in the first pass through a loop that shows it."""
        s = session()
        may_grow = self.active and "append" in s.frames[-1].code.co_names
        if not may_grow or s.site in s.choices.loops.steady:
            return False
        self._guesses.append(_Guess(items, s.site, tick()))
        return True

    def confirm_guesses(self, growing: Container[int], since: int) -> None:
        """For the lists that grow in a loop which began at that time."""
        self._guesses = [x for x in self._guesses if x.time < since or id(x.items) not in growing]
        if len(self.active) == 1:
            self.drop_guesses()

    def drop_guesses(self) -> None:
        session().choose(session().choices.loops.steady, {x.site for x in self._guesses})

    def sites(self) -> list[Hashable]:
        return list(self.counts)

    def unroll(
        self, sites: Iterable[Hashable], reason: str = "", at: FileLineColLoc | None = None
    ) -> None:
        """Starts again, if any of these is a loop that can be unrolled."""
        s, loops = session(), session().choices.loops
        found = [x for x in sites if x in self.counts and x not in loops.endless]
        if found and s.refusal is None:
            cause = re.split(r";|\n|\. ", reason)[0] or "it needs a Python value"
            loops.unrolled |= dict.fromkeys(
                found, f"because of {_spelled(at or user_location())}, where {cause}"
            )
            raise Retry

    def give_up_unrolling(self, sites: Iterable[Hashable]) -> None:
        """The refusal that led to it then comes again, and stands."""
        loops = session().choices.loops
        if found := [x for x in sites if loops.unrolled.pop(x, None)]:
            loops.endless.update(found)
            raise Retry

    def peel(self, site: Hashable, most: int = _MOST_PEELED) -> None:
        """Starts again with one more of its iterations run first, unless there are enough."""
        s = session()
        if s.choices.loops.peeled[site] < most and s.refusal is None:
            s.choices.loops.peeled[site] += 1
            raise Retry

    def prefer_numpy(self, site: Hashable) -> None:
        """For a branch that promotes a variable, which it need not if NumPy can decide it."""
        s = session()
        sites = s.parameters.sites_behind(*self.tested(site))
        if not self.active and not any(isinstance(x, Site) for x in sites):
            s.choose(s.choices.hosted, sites - s.choices.settled)

    def conditions(self) -> list[Source]:
        """What decides whether the present path is taken."""
        tests = (x.test for x in session().trace.scope.chain() if x.test is not None)
        return [source for test in tests for source in sources_of(test)]

    def first_problem(self, site: Hashable, name: str, problem: str) -> str:
        """That of a loop's variable before any iteration was peeled, as the user can follow it."""
        return session().choices.loops.problems.setdefault((site, name), problem)

    def reshape(self, site: Hashable, reason: str) -> None:
        """For a variable that has no one form. Starts again, if there is another way to try."""
        s, self.has_clashed = session(), True
        if isinstance(site, Site) and site.is_loop and s.refusal is None:
            s.choose(s.choices.loops.careful, {site})
            self.peel(site)
            self.unroll([site], reason)
        s.trace.wanted = self.tested(site)

    def track_aliases(self) -> None:
        s = session()
        if s.choices.aliasing < Aliasing.TRACKED and s.refusal is None:
            s.choices.aliasing = Aliasing.TRACKED
            raise Retry

    def place_views(self) -> None:
        """For a result that may share memory with an input or another result."""
        s = session()
        if not s.choices.places_views and s.refusal is None:
            s.choices.aliasing = max(s.choices.aliasing, Aliasing.TRACKED)
            s.choices.places_views = True
            raise Retry

    def untangle(self, site: Hashable) -> None:
        """For an array that may have been updated through another."""
        s = session()
        s.trace.blamed = None
        if isinstance(site, Site) and site.is_loop:
            s.choose(s.choices.loops.careful, {site})
        if s.choices.aliasing < Aliasing.SPLIT and s.refusal is None:
            s.choices.aliasing = Aliasing(s.choices.aliasing + 1)
            raise Retry
        self.unroll([site], "an array is updated under one of two names")
        s.trace.wanted = self.tested(site)

    def tested(self, site: Hashable) -> list[Source]:
        return sources_of(self.tests[site]) if site in self.tests else []

    def keep_integers_exact(self) -> None:
        """Python's own arithmetic is left to loops that are not long, and need no array for it."""
        s = session()
        pending, s.trace.may_overflow = s.trace.may_overflow, []
        for value in pending:
            sites = [x for x in s.parameters.sites_behind(value) if isinstance(x, Site)]
            if not isinstance(value.owner, WhileOp) and None in (self.counts.get(x) for x in sites):
                continue  # A `while` is unrolled only for what it carries.
            if math.prod(self.counts.get(x) or 1 for x in sites) <= LONGEST_EXACT:
                self.unroll(sites, OVERFLOW)

    def describe(self) -> list[str]:
        return [f"unrolls the loop at {where} {why}" for where, why in self.unrolled.items()]


OVERFLOW = "a Python integer may pass 64 bits"
