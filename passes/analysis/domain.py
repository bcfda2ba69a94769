"""Loop domains, and the two ways to refine one so that indices become plain.

*Factoring* turns a loop over `a*b` into two, which removes the divisions of a reshape.
*Cutting* splits a loop in two, so that each part stays within one piece of a concat.
Where neither works, loads are masked or go lane by lane.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from opc.dialects.builder import with_size
from opc.dialects.expr import ONE, ZERO, Expr, Index, Shape, apply, at_least, product, unravel
from opc.dialects.facts import Facts, lowest
from opc.dialects.reductions import ReduceOp
from opc.dialects.signature import fresh_name
from opc.passes.analysis import costs
from opc.runtime.system import forks

_LONGEST_BOUND = 100
"""In characters. Cuts whose order is unknown nest their clamps, and proofs then take very long."""

Axis = tuple[str, Expr]
"""A loop's variable and its extent."""


@dataclass(frozen=True)
class Domain:
    """A box of loop variables, outermost first. Domains with the same box are equal."""

    axes: tuple[tuple[str, Expr], ...]
    outside: Facts = field(compare=False)
    known: tuple[Expr, ...] = field(default=(), compare=False)
    """Expressions that cuts have made non-negative throughout the box."""
    pinned: frozenset[str] = field(default=frozenset(), compare=False)
    """Names on which it cannot be refined: loops that must stay whole, and indices from data."""

    @forks.cached_property
    def extents(self) -> dict[str, Expr]:
        return dict(self.axes)

    @forks.cached_property
    def facts(self) -> Facts:
        facts = self.outside.inside(self.extents)
        known = (*self.known, *map(facts.simplify, self.known))
        return facts.given(*(at_least(fact, 0) for fact in known)) if known else facts

    @property
    def is_empty(self) -> bool:
        return any(self.outside.nonnegative(-extent) for _, extent in self.axes)

    @property
    def size(self) -> Expr:
        return product(self.extents.values())

    def outer(self, depth: int) -> Domain:
        """Only the first loops."""
        if depth >= len(self.axes):
            return self
        gone = {name for name, _ in self.axes[depth:]}
        known = tuple(fact for fact in self.known if not fact.names & gone)
        return Domain(self.axes[:depth], self.outside, known, self.pinned)

    def shared_loops(self, other: Domain) -> int:
        """How many outer loops the two have in common."""
        pairs = list(zip(self.axes, other.axes, strict=False))
        return next((k for k, (a, b) in enumerate(pairs) if a != b), len(pairs))

    def around(self, name: str, extent: Expr) -> Domain:
        """With one more loop inside, which must stay whole."""
        return Domain((*self.axes, (name, extent)), self.outside, self.known, self.pinned | {name})


@dataclass(frozen=True)
class Point:
    """An index, in terms of a domain's variables."""

    domain: Domain
    index: Index

    @staticmethod
    def covering(shape: Shape, facts: Facts, taken: Container[str]) -> Point:
        """Each element of an array, once."""
        names = [fresh_name(f"i{axis}", taken) for axis in range(len(shape))]
        axes = tuple((name, size) for name, size in zip(names, shape, strict=True) if size != 1)
        index = (ZERO if size == 1 else Expr.of(n) for n, size in zip(names, shape, strict=True))
        return Point(Domain(axes, facts), tuple(index))

    def hoisted(self) -> Point:
        """Outside the loops that the index ignores. One that is data may change in any of them."""
        used = {name for i in self.index for name in i.names}
        if (used & self.domain.pinned) - self.domain.extents.keys():
            return self
        depths = [k for k, name in enumerate(self.domain.extents, 1) if name in used]
        return Point(self.domain.outer(max(depths, default=0)), self.index)

    def within(self, part: Part) -> Point:
        simplify = part.domain.facts.simplify
        return Point(part.domain, tuple(simplify(i.substitute(part.old)) for i in self.index))


@dataclass(frozen=True)
class Part:
    """Some of a domain, with the old variables in terms of the new."""

    domain: Domain
    old: Mapping[str, Expr]


def _part(
    whole: Domain, name: str, axes: Mapping[str, Expr], value: Expr, known: Iterable[Expr] = ()
) -> Part:
    """`whole` with the loop `name` replaced by `axes`, over which it takes `value`."""
    old = {name: value.substitute({new: 0 for new, extent in axes.items() if extent == 1})}
    kept = [axis for axis in axes.items() if axis[1] != 1]
    box = tuple(new for axis in whole.axes for new in (kept if axis[0] == name else [axis]))
    facts = (fact.substitute(old) for fact in (*whole.known, *known))
    # Every proof would have to try those that the box itself implies.
    telling = tuple(f for f in facts if (least := lowest(f, dict(box))) is None or least < 0)
    return Part(Domain(box, whole.outside, telling, whole.pinned), old)


def factor(domain: Domain, index: Index, taken: Container[str]) -> Part | None:
    """The whole domain, with a loop split in two where `index` divides its variable."""
    for call in (call for i in index for call in i.calls() if call.function == "floordiv"):
        dividend, divisor = call.args
        if divisor.names & domain.extents.keys():
            continue
        for name, extent in (axis for axis in domain.axes if axis[0] not in domain.pinned):
            slope = (dividend.linear_in(name) or (ZERO,))[0]
            if slope.is_constant:
                slope = Expr.of(abs(slope.offset))
            inner, uneven = divisor.split_multiples(slope)
            outer, leftover = domain.facts.simplify(extent).split_multiples(inner)
            if uneven != 0 or leftover != 0 or 1 in (inner, outer):
                continue
            # The split must hold for an empty loop too, where the loop's own facts do not.
            if outer * inner != extent or not domain.outside.nonnegative(inner):
                continue
            new = next(
                n
                for k in range(99)
                if (n := f"{name}x{k}") not in taken and n not in domain.extents
            )
            return _part(
                domain, name, {name: outer, new: inner}, Expr.of(name) * inner + Expr.of(new)
            )
    return None


def factorise(
    axis: Axis, exprs: Iterable[Expr], facts: Facts, taken: Container[str]
) -> tuple[dict[str, Expr], Expr]:
    """The axis as loops, whose variables these divide no more; and its own in terms of those."""
    own = (expr for expr in exprs if axis[0] in expr.names)
    point = Point(Domain((axis,), facts), (Expr.of(axis[0]), *own))
    while part := factor(point.domain, point.index, taken):
        point = point.within(part)
    return dict(point.domain.axes), point.index[0]


def locate(domain: Domain, index: Expr, bounds: list[Expr]) -> range:
    """The pieces that `index` may fall in, where piece `k` is `bounds[k]` to `bounds[k + 1]`."""
    nonnegative = domain.facts.nonnegative
    low, high = 0, len(bounds) - 1
    # A bisection that skips a bound it could have proved only leaves a wider range.
    while high - low > 1:
        middle = (low + high) // 2
        if nonnegative(index - bounds[middle]):
            low = middle
        elif nonnegative(bounds[middle] - 1 - index):
            high = middle
        else:
            break
    return range(low, high)


def cut(domain: Domain, index: Expr, bounds: list[Expr], pieces: range) -> list[Part] | None:
    """The domain in two parts, either side of the bound that `locate` could not decide."""
    slack = index - bounds[(pieces.start + pieces.stop) // 2]
    if slack.names & domain.pinned:
        return None
    slopes: dict[str, int] = {}
    for name in (name for name in domain.extents if name in slack.names):
        parts = slack.linear_in(name)
        if parts is None or not parts[0].is_constant:
            return None
        slopes[name] = parts[0].offset
    if not slopes:
        return None
    name = max(slopes, key=lambda name: abs(slopes[name]))
    rising = slack if slopes[name] > 0 else -slack - 1
    facts = domain.outside
    extent, variable = facts.simplify(domain.extents[name]), Expr.of(name)
    first = facts.maximum(
        -facts.floordiv(rising.substitute(dict.fromkeys(slopes, 0)), abs(slopes[name])), 0
    )
    if len(str(first)) + len(str(extent)) > _LONGEST_BOUND:
        return None
    before, after = {name: facts.minimum(first, extent)}, {name: facts.maximum(extent - first, 0)}
    sides = ((before, variable, -rising - 1), (after, variable + first, rising))
    if len(slopes) > 1:
        # The other variables move the bound too, so the cut is clean only if that can be shown.
        for axes, value, side in sides:
            part = _part(domain, name, axes, value)
            if not part.domain.facts.nonnegative(side.substitute(part.old)):
                return None
    halves = [_part(domain, name, axes, value, [side]) for axes, value, side in sides]
    return [half for half in halves if not half.domain.is_empty]


def matmul_order(point: Point, shape: Shape) -> tuple[tuple[str, ...], ...] | None:
    """For each axis of a matmul, the loops that count along it, outermost first.

    It is None unless the point visits each element once, and its last loop is all of the rows or
    all of the columns. Only then can tiles of the matmul take the place of those loops.
    """
    extents, groups = point.domain.extents, []
    for index, size in zip(point.index, shape, strict=True):
        group, stride = [], ONE
        while index != 0:
            # Beyond an empty loop the stride is 0, which would match any loop that is not there.
            left = (name for name in extents if name in index.names)
            steps = (name for name in left if (index.linear_in(name) or (None,))[0] == stride)
            if (name := next(steps, None)) is None:
                return None
            group.append(name)
            index, stride = index - Expr.of(name) * stride, stride * extents[name]
        if stride != size:
            return None
        groups.append(tuple(reversed(group)))
    is_whole = sorted(name for group in groups for name in group) == sorted(extents)
    return tuple(groups) if extents and is_whole and (*extents,)[-1:] in groups[-2:] else None


def in_matmul_order(point: Point, groups: tuple[tuple[str, ...], ...], unit: str) -> Point:
    """The same point with one loop for each group. `unit` names a matrix's axis that has none."""
    domain, axes = point.domain, []
    old: dict[str, Expr] = {}
    *batch, rows, columns = groups
    if columns != (domain.axes[-1][0],):
        rows, columns = columns, rows
    for group in (*filter(None, batch), rows, columns):
        name, shape = group[-1] if group else unit, tuple(domain.extents[n] for n in group)
        axes.append((name, product(shape)))
        old |= dict(zip(group, unravel(Expr.of(name), shape), strict=True))
    return point.within(Part(Domain(tuple(axes), domain.outside), old))


def spread(indices: Iterable[Expr], shape: Shape) -> Index:
    """An index of that shape, which takes these in turn on its axes that are not of size 1."""
    remaining = iter(indices)
    return tuple(ZERO if size == 1 else next(remaining) for size in shape)


def sections(shape: Shape, section: Shape) -> list[Index]:
    """Where each section starts, if several of that shape along one axis make up `shape`."""
    if len(shape) != len(section):
        return []
    unlike = [axis for axis, size in enumerate(shape) if size != section[axis]]
    if len(unlike) != 1 or (length := section[unlike[0]]) in (0, 1):
        return []
    count, rest = shape[unlike[0]].split_multiples(length)
    if rest != 0 or not count.is_constant or not 1 < count.offset <= costs.KERNEL_STORES:
        return []
    return [with_size((ZERO,) * len(shape), unlike[0], length * k) for k in range(count.offset)]


def reduced_range(op: ReduceOp, index: Index) -> tuple[Expr, Expr]:
    """Where on its axis a reduction starts for the element at `index`, and how far it goes."""
    (axis,) = op.axes.data
    length = op.inputs[0].shape[axis]
    if op.run is None:
        return ZERO, length
    start = index[axis] * op.run
    return start, apply("min", length - start, Expr.of(op.run))
