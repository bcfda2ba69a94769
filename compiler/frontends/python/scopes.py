"""The bodies of loops and branches while they are traced, and what is known in each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from xdsl.ir import Block, SSAValue

from opc.dialects.expr import EXTREMES, ZERO, Application, Condition, Expr, apply
from opc.dialects.facts import Facts
from opc.runtime.errors import TraceError

T = TypeVar("T")

tick = itertools.count(1).__next__
"""A clock, by which arrays, their reads and writes, and the starts of bodies are put in order."""

Test = SSAValue | Sequence[Condition]
"""What a `graph.if` tests."""

Source = SSAValue | str
"""A value or a name that something depends on."""


def sources_of(test: Test) -> list[Source]:
    return [test] if isinstance(test, SSAValue) else [x for each in test for x in each.slack.names]


@dataclass(frozen=True)
class Seal:
    """Around code that is traced once but stands for many runs, and so can have no effect."""

    what: str
    iterators: Container[int]
    """The ids of those from before it."""
    since: int = field(default_factory=tick)

    def refusal(self, effect: str) -> TraceError:
        return TraceError(
            f"{self.what} {effect}; there it can only compute its result. Do that outside, and "
            "pass values in as arguments and out as results"
        )


@dataclass(eq=False)
class Scope:
    """The function's own block, or a body. A body joins its parent only once it is finished."""

    block: Block
    facts: Facts
    parent: Scope | None = None
    learnt: int = 0
    """How many of the function's guards are among its facts."""
    index: str | None = None
    """The name of the iteration's number, if it is a loop's body."""
    test: Test | None = None
    """That of its branch, if it is an arm of one."""
    names: set[str] = field(default_factory=set)
    made: dict[Hashable, Any] = field(default_factory=dict)
    """What has been made of each run-time integer, so that equal lengths have one name."""
    masks: list[tuple[SSAValue, SSAValue]] = field(default_factory=list)
    """Each whose true indices have been found, with those."""
    since: int = field(default_factory=tick)

    def chain(self) -> Iterator[Scope]:
        """From this one out to the function's."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` has given for this key, here or around here."""
        for scope in self.chain():
            if key in scope.made:
                return scope.made[key]  # type: ignore[no-any-return]
        self.made[key] = found = make()
        return found


def lowest(expr: Expr, facts: Facts, inner: Container[str]) -> Expr | None:
    """A lower bound over all iterations, which uses none of the `inner` names; or None."""
    while varying := [name for name in expr.names if name in inner]:
        if (found := _without(expr, varying, facts, inner)) is None:
            return None
        expr = found
    return expr


def _without(expr: Expr, varying: list[str], facts: Facts, inner: Container[str]) -> Expr | None:
    """A lower bound with one call or one name less. The innermost name goes first."""
    if not facts.extents.keys() >= set(varying):
        return None
    calls = (f for f in expr.factors() if isinstance(f, Application))
    call = next((f for f in calls if not Expr.of(f).names.isdisjoint(varying)), None)
    factor = call or next(name for name in reversed(facts.extents) if name in varying)
    if (parts := expr.linear_in(factor)) is None:
        return None
    slope, rest = parts
    if call is None:
        return rest + facts.minimum(slope * (facts.extents[factor] - 1), ZERO)
    if not slope.is_constant:
        return None
    if call.function in EXTREMES:
        bounds = [lowest(rest + slope * arg, facts, inner) for arg in call.args]
        known = [bound for bound in bounds if bound is not None]
        if (slope.offset > 0) == (call.function == "max"):
            return apply("max", *known) if known else None
        return apply("min", *known) if len(known) == len(bounds) else None
    dividend, divisor = call.args
    if call.function != "floordiv" or not divisor.is_constant or divisor.offset < 1:
        return None
    sign = 1 if slope.offset > 0 else -1
    end = lowest(dividend * sign, facts, inner)
    return None if end is None else rest + slope * (end * sign // divisor)
