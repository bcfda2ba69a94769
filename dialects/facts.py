"""What is known about names, and what follows from it.

The prover is sound and incomplete: "cannot tell" costs a run-time check or a missed
simplification, and never a wrong result.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping

from opc.dialects.expr import (
    EXTREMES,
    ZERO,
    Application,
    Condition,
    Expr,
    Function,
    apply,
    at_least,
)

_STEPS = 400
"""How many sub-goals one proof may try. Nested `min` and `max` branch exponentially."""


class Facts:
    """Names are non-negative unless `signed`, and a loop variable is below its extent."""

    def __init__(
        self,
        signed: Iterable[str] = (),
        known: Iterable[Expr] = (),
        extents: Mapping[str, Expr] | None = None,
    ) -> None:
        self.signed = frozenset(signed)
        self.known = _strongest(known)
        """Expressions that are at least 0."""
        self.extents = dict(extents or {})
        self._proved: dict[Expr, bool] = {}
        self._simplified: dict[Expr, Expr] = {}
        self._by_name: dict[str, list[Expr]] | None = None
        self._steps = 0
        self._floors: dict[str, int] = {}
        for fact in self.known:
            match fact.terms[bool(fact.offset) :]:
                case (((name,), scale),) if scale > 0:
                    self._floors[name] = max(self._floors.get(name, 0), -(fact.offset // scale))

    def given(self, *conditions: Condition) -> Facts:
        known = [condition.slack for condition in conditions]
        known += [-condition.slack for condition in conditions if condition.relation == "=="]
        known += [part - 1 for fact in known for part in self._positive_parts(fact + 1)]
        return Facts(self.signed, (*self.known, *known), self.extents)

    def inside(self, extents: Mapping[str, Expr]) -> Facts:
        """The facts in the body of these loops, where no extent is 0."""
        known = [positive - 1 for e in extents.values() for positive in self._positive_parts(e)]
        return Facts(self.signed, (*self.known, *known), self.extents | dict(extents))

    def _positive_parts(self, positive: Expr) -> Iterator[Expr]:
        """Expressions that must be positive, given that this one is."""
        if positive.is_constant:
            return
        yield positive
        factor = positive.factor
        if isinstance(factor, Application) and factor.function in EXTREMES:
            candidates = [arg for arg in factor.args if not self.nonnegative(-arg)]
            if factor.function == "min" or len(candidates) == 1:
                for arg in candidates:
                    yield from self._positive_parts(arg)
        elif factor is None and len(positive.terms) == 1:
            parts = [Expr.of(part) for part in positive.factors()]
            if all(map(self.nonnegative, parts)):
                for part in parts:
                    yield from self._positive_parts(part)

    def decide(self, condition: Condition) -> bool | None:
        """Whether the condition always holds or never does; None if that cannot be told."""
        slack = condition.slack
        if self.nonnegative(slack) and (condition.relation == ">=" or self.nonnegative(-slack)):
            return True
        if self.nonnegative(-slack - 1):
            return False
        if condition.relation == "==" and self.nonnegative(slack - 1):
            return False
        return None

    def nonnegative(self, expr: Expr) -> bool:
        if expr.is_constant:
            return expr.offset >= 0
        if (found := self._proved.get(expr)) is None:
            least = lowest(expr, self.extents) if self.signed.isdisjoint(expr.names) else None
            if least is not None and (least >= 0 or not self._related(expr)):
                found = least >= 0
            else:
                self._steps = _STEPS
                found = self._prove(expr) or self._prove_by_cases(expr.factor)
            self._proved[expr] = found
        return found

    def _related(self, goal: Expr) -> list[Expr]:
        """The facts that have no other names. A long program has many that do."""
        if self._by_name is None:
            self._by_name = {}
            for fact in self.known:
                self._by_name.setdefault(max(fact.names, default=""), []).append(fact)
        names, by_name = goal.names, self._by_name
        return [x for name in ("", *names) for x in by_name.get(name, ()) if x.names <= names]

    def _prove_by_cases(self, goal: str | None) -> bool:
        """`max(a, b) >= 0` says "a or b", which holds if either does whenever the other fails."""
        if not isinstance(goal, Application) or goal.function != "max" or len(goal.args) != 2:
            return False
        for one, other in (goal.args, goal.args[::-1]):
            case = self.given(at_least(-one, 1))
            if case.nonnegative(case.simplify(other)):
                return True
        return False

    def _prove(self, goal: Expr) -> bool:
        if self._is_plain(goal) or any(self._is_plain(goal - f) for f in self._related(goal)):
            return True
        self._steps -= 1
        if goal.is_constant or self._steps < 0:
            return False
        # Calls go first, the longest being the outermost, then loops from the innermost.
        calls = [factor for factor in goal.factors() if isinstance(factor, Application)]
        loops = filter(goal.names.__contains__, reversed(self.extents))
        factor = max(calls, key=len) if calls else next(loops, None)
        if factor is None or (parts := goal.linear_in(factor)) is None:
            return False
        slope, rest = parts
        rising = self._prove(slope)
        if not rising and not self._prove(-slope):
            return False
        if not isinstance(factor, Application):
            return self._prove(rest if rising else rest + slope * (self.extents[factor] - 1))
        if factor.function == "floordiv":
            return self._prove_quotient(factor, slope, rest, rising)
        if factor.function == "mod":
            most = factor.args[1] - 1
            return self._prove(most) and self._prove(rest if rising else rest + slope * most)
        combine = any if rising == (factor.function == "max") else all
        return combine(self._prove(rest + slope * arg) for arg in factor.args)

    def _prove_quotient(self, quotient: Application, slope: Expr, rest: Expr, rising: bool) -> bool:
        a, b = quotient.args
        if rising and self._prove(a) and self._prove(b) and self._prove(rest):
            return True
        if not self._prove(b - 1):
            return False
        multiple = a - b + 1 if rising else a  # The bound on b*(a // b) that matters.
        scale, remainder = slope.split_multiples(b)
        if remainder == 0:
            return self._prove(rest + scale * multiple)
        # An integer is at least 0 as soon as it is above -1.
        return self._prove(rest * b + slope * multiple + b - 1)

    def _is_plain(self, expr: Expr) -> bool:
        """Whether every term is non-negative, once names are measured from their floors."""
        if expr.is_constant:
            return expr.offset >= 0
        if expr.has_calls or not self.signed.isdisjoint(expr.names):
            return False
        if not self._floors.keys().isdisjoint(expr.names):
            floors = {n: Expr.of(n) + self._floors[n] for n in expr.names if n in self._floors}
            expr = expr.substitute(floors)
        return all(coefficient > 0 for _, coefficient in expr.terms)

    def simplify(self, expr: Expr) -> Expr:
        if not expr.has_calls:
            return expr
        if expr not in self._simplified:
            self._simplified[expr] = expr.rebuild(Expr.of, self._apply)
        return self._simplified[expr]

    def _apply(self, function: Function, *args: Expr) -> Expr:
        if function in EXTREMES:
            return self._extreme(function, args)
        return self.floordiv(*args) if function == "floordiv" else apply(function, *args)

    def minimum(self, *args: Expr | int) -> Expr:
        return self._extreme("min", map(Expr.of, args))

    def maximum(self, *args: Expr | int) -> Expr:
        return self._extreme("max", map(Expr.of, args))

    def _extreme(self, function: Function, args: Iterable[Expr]) -> Expr:
        sign, args = 1 if function == "max" else -1, list(args)
        if all(arg.is_constant for arg in args):
            return max(args, key=lambda arg: sign * arg.offset)
        kept: list[Expr] = []
        for candidate in (part for arg in args for part in _alternatives(function, arg)):
            if not any(self.nonnegative((other - candidate) * sign) for other in kept):
                kept = [other for other in kept if not self.nonnegative((candidate - other) * sign)]
                kept.append(candidate)
        return apply(function, *kept)

    def floordiv(self, a: Expr, b: Expr | int) -> Expr:
        b = Expr.of(b)
        if (a.is_constant and b.is_constant) or not self.nonnegative(b - 1):
            return a // b
        quotient, rest = a.split_multiples(b)
        # A reversed index leaves a remainder just below 0, and a shifted one a few divisors above.
        nearby = rest.offset // b.offset if b.is_constant else 0
        for whole in (nearby, nearby - 1):
            remainder = rest - b * whole
            if self.nonnegative(remainder) and self.nonnegative(b - 1 - remainder):
                return quotient + whole
        if len(b.terms) > 1 and len(rest.terms) >= len(a.terms):
            return a // b
        return quotient + self._without_small_part(rest, b)

    def _without_small_part(self, a: Expr, b: Expr) -> Expr:
        """`(c*x + y) // (c*z)` is `x // z` when `y` is in `[0, c)`."""
        for monomial, coefficient in a.terms:
            common = Expr({tuple(f for f in monomial if f not in self.extents): abs(coefficient)})
            z, leftover = b.split_multiples(common)
            if common != 1 and leftover == 0 and z != 1:
                x, y = a.split_multiples(common)
                if self.nonnegative(y) and self.nonnegative(common - 1 - y):
                    return self.floordiv(x, z)
        return a // b if a != 0 else ZERO

    def mod(self, a: Expr, b: Expr | int) -> Expr:
        return a - self.floordiv(a, b) * b


def lowest(expr: Expr, extents: Mapping[str, Expr]) -> int | None:
    """The least value of an expression that is linear in loops of constant extent, if it is."""
    least = expr.offset
    for monomial, scale in expr.terms[bool(least) :]:
        extent = extents.get(monomial[0]) if len(monomial) == 1 else None
        if extent is None or not extent.is_constant or extent.offset < 1:
            return None
        least += min(scale * (extent.offset - 1), 0)
    return least


def _alternatives(function: Function, expr: Expr) -> list[Expr]:
    """`max(a, b) + c` is the larger of `a + c` and `b + c`, and `c - min(a, b)` is alike."""
    for monomial, coefficient in expr.terms:
        match monomial:
            case (Application() as call,) if call.function in EXTREMES:
                if (call.function == function) == (coefficient > 0):
                    rest = expr - Expr.of(call) * coefficient
                    return [rest + arg * coefficient for arg in call.args]
    return [expr]


def _strongest(facts: Iterable[Expr]) -> tuple[Expr, ...]:
    """Of those that differ by a constant. An unrolled loop bounds one size in each iteration."""
    found: dict[Hashable, Expr] = {}
    for fact in facts:
        varying = fact.terms[bool(fact.offset) :]
        if fact.offset < found.setdefault(varying, fact).offset:
            found[varying] = fact
    return tuple(found.values())
