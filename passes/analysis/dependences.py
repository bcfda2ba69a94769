"""Whether two indices into one array can name the same element."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from opc.dialects.expr import ZERO, Expr, Index
from opc.dialects.facts import Facts

Loops = Mapping[str, Expr | None]
"""The variables that an index may use, each below its extent. One with none may be any number."""


def _within(
    facts: Facts, loops: Loops, mark: str, values: Mapping[str, Expr]
) -> tuple[Facts, dict[str, Expr]]:
    """The facts in a copy of the loops, and each name there. `values` replaces others."""
    names = {name: Expr.of(name + mark) for name in loops} | dict(values)
    extents = {name + mark: e.substitute(names) for name, e in loops.items() if e is not None}
    signed = facts.signed.union(name + mark for name, extent in loops.items() if extent is None)
    return Facts(signed, facts.known, facts.extents).inside(extents), names


def _differ(a: Index, b: Index, facts: Facts) -> bool:
    def is_never_zero(gap: Expr) -> bool:
        period = math.gcd(*(scale for monomial, scale in gap.terms if monomial))
        if gap.offset % period if period else gap.offset:
            return True
        return facts.nonnegative(gap - 1) or facts.nonnegative(-gap - 1)

    return any(is_never_zero(i - j) for i, j in zip(a, b, strict=True))


def _renamed(index: Index, names: Mapping[str, Expr]) -> Index:
    return tuple(i.substitute(names) for i in index)


def never_meet(a: Index, a_loops: Loops, b: Index, b_loops: Loops, facts: Facts) -> bool:
    """In any iterations of their loops."""
    facts, first = _within(facts, a_loops, "'", {})
    facts, second = _within(facts, b_loops, '"', {})
    return _differ(_renamed(a, first), _renamed(b, second), facts)


def meet_only_in_step(a: Index, b: Index, variables: Collection[str]) -> bool:
    """For a store at `a` that moves with each of its loops: whether `b` finds only that of its own
    iteration. Two rows that may or may not be the same one are like that."""
    return all(
        i == j or (i.names | j.names).isdisjoint(variables) for i, j in zip(a, b, strict=True)
    )


def apart_across(
    variable: str, count: Expr, a: Index, a_loops: Loops, b: Index, b_loops: Loops, facts: Facts
) -> bool:
    """Whether they never meet in two different iterations of a loop that is around both."""
    for i, j in zip(a, b, strict=True):
        slope = (i.linear_in(variable) or (ZERO,))[0]
        if i == j and slope.is_constant and slope != 0 and i.names.isdisjoint({*a_loops, *b_loops}):
            return True
    early, gap = Expr.of(variable), f"{variable}<gap>"
    late = early + 1 + Expr.of(gap)
    facts = facts.inside({variable: count, gap: count - early - 1})

    def in_order(first: Index, first_loops: Loops, second: Index, second_loops: Loops) -> bool:
        known, before = _within(facts, first_loops, "'", {})
        known, after = _within(known, second_loops, '"', {variable: late})
        return _differ(_renamed(first, before), _renamed(second, after), known)

    return in_order(a, a_loops, b, b_loops) and in_order(b, b_loops, a, a_loops)
