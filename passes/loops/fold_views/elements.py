"""A fusion, seen one element at a time.

A value is evaluated at an index, and memoised on the pair. A view changes the index. A concat picks
the piece that the index is in; if that cannot be told, all of them are evaluated and one is
selected. A reduction or a matmul opens a loop, and a gather names an index that is data.

Each element belongs to the innermost loop that its index uses. Loops form a tree: those with the
same parent and extent share a variable, so a value that two sweeps need is one element. It is
computed even if the loops inside that one are empty, so its index must not rest on their facts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

from xdsl.ir import SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.builder import with_size
from opc.dialects.complex_parts import ComplexOp, PartOp
from opc.dialects.elementwise import broadcast_index
from opc.dialects.expr import Condition, Expr, Index, Shape, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import FusionOp
from opc.dialects.indexed import GatherOp, IndexedOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.signature import fresh_name
from opc.dialects.views import ConcatOp, ViewOp, WindowOp
from opc.passes.analysis.domain import Domain, Part, cut, factor, locate, reduced_range


@dataclass(frozen=True)
class Element:
    value: SSAValue
    index: Index
    speculative: bool = False
    """Whether the index may be out of range, in which case the element will not be selected."""
    bound: Expr | None = None
    """If set, this stands for the element's use as an index on an axis of that length."""
    part: int = 0
    """Of a complex value: 0 for the real part, and 1 for the imaginary."""


class Refine(Exception):
    """The walk met an index that these parts of its domain would make plain."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts


Bounds = Callable[[ConcatOp], list[Expr]]


def bounds_given(facts: Facts) -> Bounds:
    """It remembers them, so that the many walks over a long concat can share one."""
    return cache(lambda op: list(map(facts.simplify, op.bounds())))


class Elements:
    def __init__(
        self, fusion: FusionOp, base: Domain, taken: Iterable[str], bounds: Bounds | None = None
    ) -> None:
        self.fusion = fusion
        self.base = base
        """The parallel loops."""
        self.data_indices: dict[Element, str] = {}
        """The name of each element that a gather or a scatter uses as an index."""
        self.lookups: dict[Element, IndexedOp] = {}
        """The operation that uses each of those."""
        self.reductions: dict[Element, Domain] = {}
        """The loop that each reduction or matmul opens."""
        self.taps: set[str] = set()
        """The variables that run along a sliding window."""
        self.may_refine: Domain | None = None
        """The domain that a walk should ask to refine, if any."""
        self._taken = {*taken, *base.extents}
        self._scopes: dict[str, Domain] = {}
        self._loops: dict[tuple[Domain, Expr], Domain] = {}
        self._operands: dict[Element, list[Element]] = {}
        self._bounds = bounds or bounds_given(base.outside)

    def producer(self, element: Element) -> ArrayOp | None:
        op = element.value.owner
        return op if isinstance(op, ArrayOp) and op.parent is self.fusion.block else None

    def fresh(self, wanted: str) -> str:
        self._taken.add(name := fresh_name(wanted, self._taken))
        return name

    def loop(self, parent: Domain, extent: Expr) -> Domain:
        """The loop of that extent directly inside `parent`."""
        if (parent, extent) not in self._loops:
            self.add_loops(parent.around(self.fresh("j"), extent))
        return self._loops[parent, extent]

    def add_loops(self, domain: Domain, *, shared: bool = True) -> None:
        """Makes a domain's loops known. Sweeps may use those that are `shared`."""
        for depth, (name, extent) in enumerate(domain.axes, 1):
            if depth > len(self.base.axes) and name not in self._scopes:
                self._taken.add(name)
                self._scopes[name] = domain.outer(depth)
                if shared:
                    self._loops[domain.outer(depth - 1), extent] = self._scopes[name]

    def scope(self, element: Element) -> Domain:
        return self._scope_of(*element.index)

    def _scope_of(self, *index: Expr) -> Domain:
        found = (self._scopes[n] for i in index for n in i.names if n in self._scopes)
        return max(found, key=lambda domain: len(domain.axes), default=self.base)

    def in_range(self, element: Element, shape: Shape) -> tuple[Condition, ...]:
        """What must be checked before the element is touched."""
        names = {name for i in element.index for name in i.names}
        if not element.speculative and names.isdisjoint(self.data_indices.values()):
            return ()
        facts, axes = self.scope(element).facts, zip(element.index, shape, strict=True)
        bounds = (c for i, size in axes for c in (at_least(i, 0), at_least(size - 1, i)))
        unsure = tuple(bound for bound in bounds if not facts.decide(bound))
        if element.speculative or all(self.taps.isdisjoint(c.slack.names) for c in unsure):
            return unsure
        # A window that is in range has all of its taps so, and one test serves a vector of them.
        looked_up = ((x.bound, name) for x, name in self.data_indices.items() if name in names)
        return tuple(at_least(n - 1, Expr.of(name)) for n, name in looked_up if n is not None)

    def walk(
        self, roots: Iterable[Element], stop: Callable[[Element], bool] = lambda _: False
    ) -> list[Element]:
        """All that the roots need, operands first, without going into those that `stop` picks."""
        done: dict[Element, None] = {}
        stack = [(root, False) for root in reversed(list(roots))]
        while stack:
            element, is_ready = stack.pop()
            if is_ready or (element not in done and stop(element)):
                done[element] = None
            elif element not in done:
                stack.append((element, True))
                stack += [(operand, False) for operand in reversed(self.operands(element))]
        return list(done)

    def operands(self, element: Element) -> list[Element]:
        if element not in self._operands:
            self._operands[element] = self._with_parts(element, self._find_operands(element))
        return self._operands[element]

    def _with_parts(self, element: Element, operands: list[Element]) -> list[Element]:
        op = self.producer(element) if element.bound is None else None
        if isinstance(op, ComplexOp):
            return [operands[element.part]]
        if not (op.PART if isinstance(op, PartOp) else element.part):
            return operands
        return [replace(x, part=1) if array_of(x.value).dtype.is_complex else x for x in operands]

    def _find_operands(self, element: Element) -> list[Element]:
        if element.bound is not None:
            return [replace(element, bound=None)]
        index, speculative, domain = element.index, element.speculative, self.scope(element)
        if (refines := domain == self.may_refine) and self.data_indices:
            domain = replace(domain, pinned=domain.pinned.union(self.data_indices.values()))
        match op := self.producer(element):
            case ViewOp():
                self.taps.update(index[-1].names if isinstance(op, WindowOp) else ())
                index = op.source_index(index, domain.facts)
                if refines and (part := factor(domain, index, self._taken)):
                    raise Refine([part])
                return [Element(op.source, index, speculative or self._strays(op, element, index))]
            case ConcatOp():
                axis, bounds = op.axis.data, self._bounds(op)
                found = locate(own := self._scope_of(index[axis]), index[axis], bounds)
                if len(found) > 1 and refines:
                    if (parts := cut(domain, index[axis], bounds, found)) is not None:
                        raise Refine(parts)
                starts = {k: own.facts.simplify(index[axis] - bounds[k]) for k in found}
                speculative |= len(found) > 1
                return [
                    Element(op.operands[k], with_size(index, axis, start), speculative)
                    for k, start in starts.items()
                ]
            case ReduceOp():
                start, length = reduced_range(op, index)
                loop = self.reductions[element] = self.loop(domain, domain.facts.simplify(length))
                along = start + Expr.of(loop.axes[-1][0])
                return [Element(op.source, with_size(index, op.axes.data[0], along), speculative)]
            case MatmulOp():
                loop = self.reductions[element] = self.loop(domain, domain.facts.simplify(op.depth))
                *batch, row, column = index
                k = Expr.of(loop.axes[-1][0])
                return [
                    Element(x, (*broadcast_index((*batch,), given.shape[:-2]), *at), speculative)
                    for x, given, at in zip(
                        op.operands, op.inputs, ((row, k), (k, column)), strict=True
                    )
                ]
            case GatherOp():
                indices, index = self.looked_up(op, index, speculative)
                return [*indices, Element(op.operands[0], index, speculative)]
        operands = op.operands if op else ()
        return [
            Element(x, broadcast_index(index, array_of(x).shape), speculative) for x in operands
        ]

    def _strays(self, view: ViewOp, element: Element, source: Index) -> bool:
        """Whether an inner loop's facts have given the source an index that needs them.

        For `j < min(3, 4*n)`, `j // 4` is 0. But before that loop, `n` may be 0.
        """
        if (inner := self.scope(element)) is self.base:
            return False
        plain = view.source_index(element.index, self.base.facts)
        for index, general, size in zip(source, plain, view.inputs[0].shape, strict=True):
            if index != general and (outer := self._scope_of(index)) != inner:
                between = inner.axes[len(outer.axes) :]
                holds = outer.facts.nonnegative
                may_be_empty = not all(holds(extent - 1) for _, extent in between)
                if may_be_empty and not (holds(index) and holds(size - 1 - index)):
                    return True
        return False

    def looked_up(
        self, op: IndexedOp, index: Index, speculative: bool = False
    ) -> tuple[list[Element], Index]:
        """The elements of `op.indices` at `index`, and the index into the table that they give."""
        table = op.inputs[0].shape
        found, indices = list(broadcast_index(index, table)), []
        for axis, value in zip(op.axes.data, op.indices, strict=True):
            at = broadcast_index(index, array_of(value).shape)
            indices.append(element := Element(value, at, speculative, table[axis]))
            if element not in self.data_indices:
                self.data_indices[element] = name = self.fresh("at")
                self._scopes[name] = self.scope(element)
                self.lookups[element] = op
            found[axis] = Expr.of(self.data_indices[element])
        return indices, tuple(found)
