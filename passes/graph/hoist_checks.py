"""Makes a check once before a loop, if its first and last iterations decide it for all the others.

That goes for an index from data too, where the loop only adds to it: `values[start + j]`. A loop
that would fail must still run up to the failure, so a second copy of it keeps the checks.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.builder import Builder
from opc.dialects.control import BindOp, ControlOp, IfOp, LoopOp, is_check, make_if
from opc.dialects.elementwise import ElementwiseOp, WhereOp
from opc.dialects.expr import ONE, ZERO, Condition, Expr, apply, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, YieldOp
from opc.dialects.signature import claim_name
from opc.passes.analysis.bounds import Bounds, ranges_in
from opc.passes.analysis.integers import as_size, as_wrapped, compared_with_zero
from opc.passes.base import FunctionPass, map_expressions, move

_SUMS = {"add": Expr.__add__, "subtract": Expr.__sub__, "multiply": Expr.__mul__}
_DEEPEST = 8
_MODERATE = 1 << 40
_MOST_SCALE = 1 << 16
"""Names and their factors below these cannot make a sum wrap round."""


@dataclass(frozen=True)
class HoistChecks(FunctionPass):
    """Gives a loop a version without its checks on indices, for when none of them can fail."""

    name = "hoist-checks"

    def run(self, func: FuncOp) -> None:
        if len(func.blocks()) == 1:
            return
        pending, taken, facts = [func.block], set(func.likely_values()), func.facts()
        while pending:
            for op in [op for op in pending.pop().ops if isinstance(op, ControlOp)]:
                if isinstance(op, LoopOp) and not op.counted and any(_checks(op)):
                    (versions := _Versions(op, facts, taken)).make()
                    facts = versions.facts
                pending += op.bodies


def _checks(loop: LoopOp) -> Iterator[tuple[IfOp, list[str]]]:
    """Those that every iteration makes, each with the indices of the loops around it."""
    for op in loop.block.ops:
        if isinstance(op, LoopOp):
            yield from ((check, [loop.index.data, *names]) for check, names in _checks(op))
        elif isinstance(op, IfOp) and op.that and is_check(op):
            yield op, [loop.index.data]


class _Versions:
    def __init__(self, loop: LoopOp, facts: Facts, taken: set[str]) -> None:
        self.loop, self.facts, self.taken, self.inner = loop, facts, taken, ranges_in(loop)
        self.names: dict[SSAValue, str] = {}
        """For the integers from around the loop that its indices are made of."""

    def make(self) -> None:
        """A check goes together with the binding in front of it, if that is needed to see it."""
        dropped: list[Operation] = []
        values: dict[str, Expr] = {}
        needed: dict[Condition, None] = {}
        for check, indices in _checks(self.loop):
            for own, conditions in self._readings(check):
                substitute = partial(Expr.substitute, values=values | own)
                if (
                    found := self._for_all([c.map(substitute) for c in conditions], indices)
                ) is not None:
                    values |= {name: expr.substitute(values) for name, expr in own.items()}
                    dropped += [check, check.prev_op] if own and check.prev_op else [check]
                    needed |= dict.fromkeys(found)
                    break
        used = {name for x in (*values.values(), *(c.slack for c in needed)) for name in x.names}
        for value, name in self.names.items():
            if name in used:
                Builder.replacing(self.loop).insert(
                    BindOp.make([value], at=self.loop.location, named=name)
                )
        if needed:
            self._choose(needed, used)
        for op in dropped:
            Rewriter.erase_op(op)
        for inner in self.loop.block.ops if values else ():
            map_expressions(inner, lambda expr: expr.substitute(values))

    def _readings(self, check: IfOp) -> Iterator[tuple[dict[str, Expr], list[Condition]]]:
        """Ways to spell the index that it checks, best first, and what each needs to be right."""
        bind, conditions = check.prev_op, list(check.that.data if check.that else ())
        if not isinstance(bind, BindOp) or bind.clamp:
            yield {}, conditions
            return
        name, assumed = bind.named.data, list[Condition]()
        if (expr := self._expression(bind.value, assumed)) is not None:
            yield {name: expr}, [*conditions, *assumed]
        # As in `u[i - 1]` for `i` from 0, where counting from the end is meant.
        if (wrapped := as_wrapped(bind.value)) and (
            expr := self._expression(wrapped[0], assumed := [])
        ) is not None:
            length = wrapped[1]
            if [(c.slack, c.relation) for c in conditions] == [
                (Expr.of(name), ">="),
                (length - 1 - Expr.of(name), ">="),
            ]:
                is_negative = apply("min", apply("max", -expr, ZERO), ONE)
                yield (
                    {name: expr + length * is_negative},
                    [at_least(expr + length, 0), at_least(length - 1, expr), *assumed],
                )

    def _expression(self, value: SSAValue, assumed: list[Condition], depth: int = 0) -> Expr | None:
        """What an integer is, if nothing that it compares with 0 is negative. `assumed` says so."""
        op = value.owner
        if (size := as_size(value)) is not None:
            return size
        if not self.loop.is_ancestor(op):
            if value not in self.names:
                self.names[value] = claim_name("k", self.taken)
                self.facts = Facts(
                    self.facts.signed | {self.names[value]}, self.facts.known, self.facts.extents
                )
            return Expr.of(self.names[value])
        if depth < _DEEPEST and isinstance(op, ElementwiseOp) and op.row.name in _SUMS:
            a, b = (self._expression(x, assumed, depth + 1) for x in op.operands)
            return None if a is None or b is None else _SUMS[op.row.name](a, b)
        if (
            depth < _DEEPEST
            and isinstance(op, WhereOp)
            and (tested := compared_with_zero(op.args[0]))
        ):
            if (expr := self._expression(tested, assumed, depth + 1)) is not None:
                assumed.append(at_least(expr, 0))
                return self._expression(op.args[2], assumed, depth + 1)
        return None

    def _for_all(
        self, conditions: Iterable[Condition], indices: list[str]
    ) -> list[Condition] | None:
        """What makes these hold in every iteration, in the names from around the loop."""
        bounds, found = Bounds({name: self.inner[name] for name in indices}, self.facts), []
        for condition in conditions:
            for sign in (1, -1) if condition.relation == "==" else (1,):
                worst = bounds.upper(-sign * condition.slack)
                if worst is None or not worst.names.isdisjoint(self.inner) or self._may_wrap(worst):
                    return None
                found.append(at_least(-worst, 0))
        outcomes = [self.facts.decide(condition) for condition in found]
        return (
            None
            if False in outcomes
            else [c for c, known in zip(found, outcomes, strict=True) if not known]
        )

    def _may_wrap(self, expr: Expr) -> bool:
        wild = [
            (m, scale)
            for m, scale in expr.terms
            if any(Expr.of(f).names & self.facts.signed for f in m)
        ]
        return any(len(monomial) > 1 or abs(scale) > _MOST_SCALE for monomial, scale in wild)

    def _choose(self, needed: Iterable[Condition], names: set[str]) -> None:
        """Puts the loop, and a copy of it, on the two sides of a branch."""
        loop, builder = self.loop, Builder.replacing(self.loop)
        wild = map(Expr.of, sorted(names & self.facts.signed))
        moderate = [at_least(*sides) for x in wild for sides in ((x, -_MODERATE), (_MODERATE, x))]
        checked = loop.clone()
        bodies = (
            Block([end := YieldOp.make(loop.results)]),
            Block([checked, YieldOp.make(checked.results)]),
        )
        builder.insert(choice := make_if([*moderate, *needed], *bodies, at=loop.location))
        for old, new in zip(loop.results, choice.results, strict=True):
            old.replace_uses_with_if(new, lambda use: use.operation is not end)
        move(loop, InsertPoint.before(end))
