"""Splits a kernel's domain until its indices are plain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from opc.dialects.expr import EXTREMES, Condition, Expr, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import FusionOp
from opc.dialects.views import ConcatOp, SliceOp
from opc.passes.analysis import costs
from opc.passes.analysis.domain import Domain, Point
from opc.passes.loops.fold_views.elements import Element, Elements, Refine, bounds_given

_WIDEST_BORDER = 32
"""The furthest from an axis's end that a cut counts as a stencil's border."""


def parts(
    fusion: FusionOp,
    whole: Point,
    roots: Callable[[Point], list[Element]],
    taken: set[str],
    rows: int | None,
    budget: int | None,
) -> list[list[Point]]:
    """The parts, in groups that can share their loops. `budget` limits the refinements."""
    if budget is None:
        # Pieces need their own code anyway. The rest bounds the parts that their bounds cross to.
        budget = 2 * sum(len(op.pieces) for op in fusion.block.ops if isinstance(op, ConcatOp))
        budget += 4 * costs.KERNEL_SIZE // len(fusion.block.ops)
    alike: dict[Domain, list[Point]] = defaultdict(list)
    pending, bounds = [whole], bounds_given(whole.domain.outside)
    while pending:
        point = pending.pop()
        parallel = point.domain if rows is None else point.domain.outer(rows)
        elements = Elements(fusion, parallel, taken, bounds)
        elements.add_loops(point.domain, shared=False)
        elements.may_refine = point.domain if budget > 0 else None
        try:
            elements.walk(roots(point))
        except Refine as refinement:
            budget -= 1
            pending += [point.within(part) for part in reversed(refinement.parts)]
        else:
            alike[point.domain].append(point)

    groups = []
    step = max(costs.KERNEL_STORES // len(roots(whole)), 1)
    for points in alike.values():
        for group in (points[start : start + step] for start in range(0, len(points), step)):
            known = tuple(fact for point in group for fact in point.domain.known)
            groups.append([Point(replace(p.domain, known=known), p.index) for p in group])
    return groups


def long_enough(fusion: FusionOp, facts: Facts) -> tuple[Condition, ...] | None:
    """Conditions under which cuts from the two ends of an axis cannot cross, if there are any."""
    bounds = [b for op in fusion.block.ops if isinstance(op, ConcatOp) for b in op.bounds()]
    starts = [s for op in fusion.block.ops if isinstance(op, SliceOp) for s in op.start.data]
    border = max(map(_largest_offset, (*bounds, *starts)), default=0)
    sizes = sorted({name for bound in bounds for name in bound.names} - facts.signed)
    conditions = (at_least(Expr.of(name), 2 * border + 2) for name in sizes)
    needed = tuple(condition for condition in conditions if not facts.decide(condition))
    return needed if needed and 0 < border <= _WIDEST_BORDER else None


def _largest_offset(expr: Expr) -> int:
    inner = (
        abs(arg.offset)
        for call in expr.calls()
        for arg in call.args
        if call.function in EXTREMES or arg is call.args[0]
    )
    return max((abs(expr.offset), *inner))
