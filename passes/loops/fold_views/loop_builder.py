"""Writes a fusion's elements as loops and scalar operations.

Each element goes in the outermost loop that it can. When a later sweep over a row needs an element
that an earlier one computed, it is computed again if that is cheap, and otherwise kept in scratch.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array, Conditions, Number, array_of
from opc.dialects.builder import Builder, Value
from opc.dialects.complex_parts import ComplexOp, PartOp
from opc.dialects.custom import CustomOp, needs
from opc.dialects.expr import Expr, Index, at_least
from opc.dialects.indexed import GatherOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.sources import FullOp, IotaOp
from opc.dialects.views import ConcatOp, ViewOp
from opc.passes.analysis import costs
from opc.passes.analysis.domain import Domain
from opc.passes.analysis.layouts import padded_piece
from opc.passes.loops.buffers import Strides, offset_in
from opc.passes.loops.fold_views.elements import Element, Elements

LONGEST_KEPT = 16384
"""The longest row that scratch can hold. It is on the stack."""

_WORTH_KEEPING = 8
_MOST_KEPT = 4
_WIDEST_KEPT = 16


@dataclass
class Scope:
    """The body of one loop."""

    domain: Domain
    builder: Builder
    values: MutableMapping[Element, Value]
    """Those of the loops around it too."""
    parent: Scope | None = None
    costs: dict[Element, int] = field(default_factory=dict)
    earlier: dict[Element, Scope] = field(default_factory=dict)
    """For each costly element that a loop directly inside has computed, that loop."""
    kept: dict[Element, SSAValue] = field(default_factory=dict)


class LoopBuilder:
    def __init__(
        self,
        elements: Elements,
        strides: Strides,
        may_keep: Callable[[Expr], bool],
        *,
        keeps_indices: bool,
    ) -> None:
        self.elements = elements
        self.strides = strides
        self.may_keep = may_keep
        self.keeps_indices = keeps_indices
        self.kept: Counter[Expr] = Counter()
        """How many rows of each length are in scratch."""
        self._fills: dict[kernel.LoadOp, str] = {}

    def top(self, block: Block) -> Scope:
        return Scope(self.elements.base, Builder(block), {})

    def inside(self, outer: Scope, domain: Domain, block: Block) -> Scope:
        return Scope(domain, Builder(block), ChainMap({}, outer.values), outer)

    def loop(self, outer: Scope, domain: Domain) -> Scope:
        """Adds the plain loop that is the domain's innermost."""
        outer.builder.insert(loop := kernel.ForOp.make(body=(), over=domain.axes[-1:]))
        return self.inside(outer, domain, loop.block)

    def compute(self, scope: Scope, roots: Iterable[Element]) -> None:
        """Computes what the roots need at this depth. Loops further out have done their part."""
        depth, earlier = len(scope.domain.axes), scope.parent.earlier if scope.parent else {}
        reusable: dict[Element, bool] = {}

        def stop(element: Element) -> bool:
            if element in earlier and element not in reusable and element not in scope.values:
                reusable[element] = self._keep(element, scope)
            return element in scope.values or reusable.get(element, False)

        for element in self.elements.walk(roots, stop):
            if element in scope.values or len(self.elements.scope(element).axes) != depth:
                continue
            if reusable.get(element):
                assert scope.parent is not None
                scratch = scope.parent.kept[element]
                scope.values[element] = self.load(scope, scratch, _last_variable(scope.domain))
                continue
            scope.values[element] = self._compute(scope, element)
            self._note_cost(scope, element)

    def _note_cost(self, scope: Scope, element: Element) -> None:
        op = self.elements.producer(element)
        own = (
            costs.ACCESS
            if op is None
            else _WORTH_KEEPING + 1
            if isinstance(op, ReduceOp)
            else op.cost
        )
        operands = set(self.elements.operands(element))
        scope.costs[element] = cost = min(own + sum(scope.costs.get(x, 0) for x in operands), 99)
        if scope.parent and cost > _WORTH_KEEPING and element.bound is None:
            scope.parent.earlier.setdefault(element, scope)

    def _keep(self, element: Element, scope: Scope) -> bool:
        """Makes the loop that computed the element leave it in scratch, if there is room."""
        parent, length = scope.parent, scope.domain.axes[-1][1]
        assert parent is not None
        if element in parent.kept:
            return True
        source = parent.earlier[element]
        if (
            source.domain != scope.domain
            or self.kept.total() >= _MOST_KEPT
            or not self.may_keep(length)
            or array_of(element.value).dtype.size > _WIDEST_KEPT
        ):
            return False
        self.kept[length] += 1
        value = source.values[element]
        capacity = length if length.is_constant else Expr.of(LONGEST_KEPT)
        scratch = kernel.ScratchOp.make(results=[Array(value.dtype, (capacity,))])
        assert parent.builder.block.first_op is not None
        parent.builder.block.insert_op_before(scratch, parent.builder.block.first_op)
        parent.kept[element] = scratch.buffer
        self.store(source, scratch.buffer, _last_variable(source.domain), value)
        return True

    def _place(
        self, scope: Scope, buffer: SSAValue, index: Index, part: int
    ) -> tuple[Expr, Index | None]:
        simplify = scope.domain.facts.simplify
        offset = simplify(offset_in(buffer, index, self.strides, part))
        return offset, tuple(map(simplify, index)) if self.keeps_indices else None

    def load(
        self,
        scope: Scope,
        buffer: SSAValue,
        index: Index,
        mask: Sequence[object] = (),
        part: int = 0,
    ) -> Value:
        element = Array(array_of(buffer).dtype.real)
        offset, kept = self._place(scope, buffer, index, part)
        load = kernel.LoadOp.make(
            [buffer],
            [element],
            offset=offset,
            index=kept,
            imag=bool(part) or None,
            mask=tuple(mask) or None,
        )
        scope.builder.insert(load)
        return Value(scope.builder, load.result)

    def store(
        self, scope: Scope, buffer: SSAValue, index: Index, value: Value, part: int = 0
    ) -> None:
        (offset, kept), at = self._place(scope, buffer, index, part), scope.builder.location
        scope.builder.insert(
            kernel.StoreOp.make(
                [buffer, value.ssa], at=at, offset=offset, index=kept, imag=bool(part) or None
            )
        )

    def reduce(
        self, scope: Scope, domain: Domain, kind: str, source: Element, result: Array
    ) -> tuple[Value, Scope, Value]:
        """A reduction: its result, its body, and there its running value."""
        location, over = scope.builder.location, domain.axes[-1:]
        taps = over[0][0] in self.elements.taps or None
        loop = kernel.ReduceOp.make(results=[result], at=location, body=(), over=over, taps=taps)
        scope.builder.insert(loop)
        body = self.inside(scope, domain, loop.block)
        self.compute(body, [source])
        value = body.values[source]
        step = kernel.AccumulateOp.make([value.ssa], [Array(value.dtype)], at=location, kind=kind)
        body.builder.insert(step)
        return Value(scope.builder, loop.results[0]), body, Value(body.builder, step.running)

    def _matmul(self, scope: Scope, element: Element) -> Value:
        domain, result = self.elements.reductions[element], Array(array_of(element.value).dtype)
        location, factors = scope.builder.location, self.elements.operands(element)
        loop = kernel.ReduceOp.make(
            results=[result], at=location, body=(), over=domain.axes[-1:], matmul=True
        )
        scope.builder.insert(loop)
        body = self.inside(scope, domain, loop.block)
        self.compute(body, factors)
        body.builder.location = location
        left, right = body.builder.wrap(body.values[factor].ssa for factor in factors)
        term = (left * right).ssa
        body.builder.insert(kernel.AccumulateOp.make([term], [result], at=location, kind="sum"))
        return Value(scope.builder, loop.results[0])

    def _compute(self, scope: Scope, element: Element) -> Value:
        op, builder = self.elements.producer(element), scope.builder
        sources, shape = self.elements.operands(element), array_of(element.value).shape
        if element.bound is not None:
            index, name = scope.values[sources[0]], self.elements.data_indices[element]
            mask = self.elements.in_range(sources[0], shape) or None
            builder.insert(
                kernel.IndexOp.make(
                    [index.ssa],
                    at=self.elements.lookups[element].location,
                    named=name,
                    bound=element.bound,
                    mask=mask,
                )
            )
            return index
        if op is None:
            inside = self.elements.in_range(element, shape)
            return self.load(scope, element.value, element.index, inside, element.part)
        builder.location = op.location
        if isinstance(op, MatmulOp):
            return self._matmul(scope, element)
        if isinstance(op, ReduceOp):
            sweep = self.elements.reductions[element]
            return self.reduce(scope, sweep, op.kind.data, sources[0], Array(op.array.dtype))[0]
        values = [Value(builder, scope.values[source].ssa) for source in sources]
        if isinstance(op, IotaOp):
            return builder.size(element.index[op.axis.data])
        if isinstance(op, ViewOp | GatherOp | ComplexOp | PartOp):
            return values[-1]
        if isinstance(op, FullOp) and element.part:
            return builder.full(0, op.array.dtype.real)
        # A user's body may divide, so it must not run on the zeros of a masked load.
        if (key := needs(op)) and (mask := self.elements.in_range(element, shape)):
            return builder.make(
                CustomOp, values, Array(op.array.dtype), named=key.operator, mask=mask
            )
        if not isinstance(op, ConcatOp):
            return builder.remake(op, values, Array(op.array.dtype.real))
        if padded := self._padded_load(scope, op, sources, values):
            return padded
        chosen = values[0]
        for source, value in zip(sources[1:], values[1:], strict=True):
            has_begun = builder.size(source.index[op.axis.data]).apply("greater_equal", 0)
            chosen = has_begun.where(value, chosen)
        return chosen

    def _padded_load(
        self, scope: Scope, op: ConcatOp, sources: Sequence[Element], values: Sequence[Value]
    ) -> Value | None:
        """One load, whose mask takes the place of the choice between a piece and its padding."""
        if len(sources) == 1 or (piece := padded_piece(op)) is None:
            return None
        k = next((k for k, x in enumerate(sources) if x.value is op.operands[piece]), None)
        if k is None or not isinstance(load := values[k].ssa.owner, kernel.LoadOp):
            return None
        full, dtype, mask = sources[k - 1].value.owner, op.array.dtype, load.mask and load.mask.data
        assert isinstance(full, FullOp)
        fill = Number.spell(full.scalar().item()) if dtype.kind in "fiu" else None
        is_data = not load.offset.data.names.isdisjoint(self.elements.data_indices.values())
        if fill is None or is_data or self._fills.get(load, fill) != fill:
            return None
        index, length = sources[k].index[op.axis.data], op.inputs[piece].shape[op.axis.data]
        tests = (*(mask or ()), at_least(index, 0), at_least(length - 1, index))
        unsure = {test.slack: test for test in tests if not scope.domain.facts.decide(test)}
        padded = load.clone()
        if unsure:
            padded.mask = Conditions(tuple(unsure.values()))
            padded.fill = None if fill in ("0", "0.0") else Number(fill)
        self._fills[padded] = fill
        scope.builder.insert(padded)
        return Value(scope.builder, padded.result)


def _last_variable(domain: Domain) -> Index:
    return (Expr.of(domain.axes[-1][0]),)
